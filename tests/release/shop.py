"""All that a user can tell a home, through the commands of whichever release runs in it."""

import re

from prism_dev.simulator.chain import FIRST_SLOT
from prism_dev.simulator.evm import market as contract
from prism_dev.simulator.evm.chain import digest
from prism_dev.simulator.evm.node import CHAIN_ID
from prism_dev.simulator.solana import market as program
from tests.release import replies
from tests.release.chains import FIRST_BLOCK, WALLETS, A, B, C
from tests.support import decoders
from tests.support.receiver import LOOPBACK
from tests.support.waiting import wait_for, wait_until_equal

SETTINGS = {
    "WATCH_ADDRESSES": A,
    "WEBHOOK_PRIVATE_HOSTS": LOOPBACK,
    "RECONCILE_RATE": "200",
    "EVM_TRACES": "false",
}
"""With no traces, as the release had it, what contracts pay is unexplained and no payment."""
LABEL = 'till 7, "Zoë\'s" \\N'
EVM_WALLETS = [digest(f"wallet {number}", 40) for number in range(70, 130)]
"""Some send, and some are paid, in the blocks that `fill` leaves."""
LAST, LAST_BLOCK = 1012, 22
"""Where `fill` leaves the chains."""


class Shop:
    """A is from the environment, B has a label, and C comes later, with its history."""

    def __init__(self, home, chains, receiver):
        self.home, self.chains, self.receiver = home, chains, receiver

    def fill(self, api, prism):
        """Ends with blocks that are not final, and with events that the receiver has refused."""
        home, chains = self.home, self.chains

        def run(*args):
            return home.run(*args, program=prism)

        chains.wait_complete(home)
        run("watch", "add", B, *EVM_WALLETS, "--label", LABEL)
        run("decoder", "add", program.IDL_FILE, "--name", "market", "--index", "trader")
        run("decoder", "add", contract.ABI_FILE, "--name", "sales", "--address", contract.ADDRESS)
        added = run("webhook", "add", self.receiver.url(), "--events", "payment")
        self.receiver.secrets["/"] = re.search(r"whsec_\S+", added)[0]

        chains.fork(home)
        chains.advance(1008, 21)
        chains.finalize(1008, 21)
        self.wait_stored(api, (A, B))
        self.wait_told((A, B))
        run("watch", "add", C, "--from", FIRST_SLOT, "--wait")

        self.receiver.answer = 503
        chains.advance(LAST, LAST_BLOCK)
        chains.finalize(LAST - 2, LAST_BLOCK - 1)
        self.wait_stored(api)
        self.assert_whole(api)
        unsent = """SELECT 1 FROM events JOIN deliveries ON event = sequence
            WHERE state = 'pending' AND type = 'payment.finalized' AND height = %s"""
        wait_for(lambda: home.query(unsent, LAST - 2), "undelivered events")
        self.listed = self._listed(api)

    def wait_stored(self, api, wallets=WALLETS):
        self.chains.wait_complete(self.home)
        # The first slot was stored before B was watched, and C's history decodes it again.
        first = wallets if C in wallets else (A,)
        self.chains.assert_stored(self.home, lambda at: first if at == FIRST_SLOT else wallets)
        replies.wait_final(api, self.chains)

    def assert_whole(self, api):
        """Each wallet's range and each decoder's rows reach the chains' tips."""
        home, chains = self.home, self.chains
        tip, top = chains.node.tip, chains.evm_tip
        ranges = [(FIRST_SLOT, tip)] * 2
        wait_until_equal(lambda: [replies.claim(api, wallet) for wallet in (A, C)], ranges)
        for path, last in [("market/evt_order_filled", tip), ("sales/evt_item_sold", top)]:
            url = f"/api/decoded/{path}"
            wait_until_equal(lambda url=url: api.get(url).json()["complete_through"], last)
        slots = chains.solana.slots(FIRST_SLOT + 1, tip)
        decoders.assert_program_rows(home, "market", chains.solana, slots)
        decoders.assert_contract_rows(home, "sales", chains.evm, range(FIRST_BLOCK + 1, top + 1))

    def wait_healthy(self, api):
        self.chains.node.advance(self.chains.node.tip + 1)  # a chain that stands still is not
        wait_until_equal(lambda: api.get("/api/status").json()["problems"], [], timeout=25)

    def assert_same_wallets(self, api):
        assert self._listed(api) == self.listed

    def _listed(self, api):
        rows = api.get("/api/watch", params={"limit": 500}).json()["data"]
        assert len(rows) == len(WALLETS) + len(EVM_WALLETS)
        return {row["address"]: row["label"] for row in rows}

    def wait_told(self, wallets=WALLETS):
        """Until the receiver has accepted just the final payments, under its first secret."""

        def told():
            final = [e["data"] for e in self.receiver.events() if e["type"] == "payment.finalized"]
            return sorted(
                (row.get("slot") or row["block_number"], row["received"]) for row in final
            )

        wait_until_equal(told, sorted([*self._solana_payments(wallets), *self._evm_payments()]))
        assert not self.receiver.forged

    def _solana_payments(self, wallets):
        for slot in range(FIRST_SLOT + 1, self.chains.node.finalized + 1):
            live = {wallet for wallet in wallets if wallet != C or slot > 1008}
            for row in self.chains.solana.kept(slot, live)["asset_transfers"]:
                if row["destination_owner"] in live:
                    yield slot, str(row["received"])

    def _evm_payments(self):
        for number in range(FIRST_BLOCK + 1, self.chains.evm_final + 1):
            block, receipts = self.chains.evm.mined(number, False)
            paid = [(w["address"], int(w["amount"], 16) * 10**9) for w in block["withdrawals"]]
            for tx, receipt in zip(block["transactions"], receipts, strict=True):
                paid += [(tx["to"], int(tx["value"], 16))] * (receipt["status"] == "0x1")
                paid += [("0x" + g["topics"][2][-40:], int(g["data"], 16)) for g in receipt["logs"]]
            yield from ((number, str(wei)) for to, wei in paid if to in EVM_WALLETS and wei)

    def withdrawn(self):
        """By chain, the heights of which the receiver has heard a withdrawal."""
        rows = [e["data"] for e in self.receiver.events() if e["type"] == "payment.withdrawn"]
        return {
            0: {row["slot"] for row in rows if "slot" in row},
            CHAIN_ID: {row["block_number"] for row in rows if "block_number" in row},
        }
