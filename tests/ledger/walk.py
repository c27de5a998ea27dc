"""Moves money at random on a real EVM node, and holds Prism's books to that node's own figures."""

from collections import Counter
from functools import partial
from pathlib import Path

from tests.support.anvil import ETHER
from tests.support.serving import get
from tests.support.solidity import calldata, compiled
from tests.support.waiting import wait_for, wait_until_equal

NATIVE = "native"
REAL, SPAM = ("Plain", "Taxed", "Rebasing", "Wrapped"), ("Spam", "Mute", "Greedy")


class Walk:
    """`node.send` mines one transaction. `hot` can send too, and `cold` only receives."""

    def __init__(self, node, api, payer, hot):
        self.node, self.api, self.payer, self.hot = node, api, payer, hot
        self.cold = "0x" + "c0" * 20
        self.wallets, self._code = (hot, self.cold), compiled(Path(__file__).with_name("Money.sol"))
        self.at = {
            name: self.send(payer, data=self._code[name]["code"])["contractAddress"]
            for name in (*REAL, *SPAM, "Safe")
        }
        for name in REAL[:3]:
            self.call(payer, name, "mint", payer, 10**30)
        self.assets = [NATIVE, *(self.at[name] for name in REAL)]
        self.first = None
        """The first block that is watched."""

    def send(self, sender, value=0, **call):
        return self.node.send(
            **{"from": sender, "value": hex(value), "gas": hex(2 * 10**6)}, **call
        )

    def call(self, sender, name, function, *arguments, value=0):
        data = calldata(self._code[name], function, *arguments)
        return self.send(sender, value, to=self.at[name], data=data)

    def balance(self, wallet, asset, height="latest"):
        block = height if isinstance(height, str) else hex(height)
        if asset == NATIVE:
            return int(self.node.call("eth_getBalance", wallet, block), 16)
        call = {"to": asset, "data": calldata(self._code["Plain"], "balanceOf", wallet)}
        return int(self.node.call("eth_call", call, block), 16)

    def moves(self, random):
        """Each kind, by name."""
        payer, hot, to = self.payer, self.hot, random.choice(self.wallets)
        amount = random.randrange(ETHER // 100, ETHER)

        def sweep_token():
            name = random.choice(REAL)
            self.call(hot, name, "transfer", self.cold, self.balance(hot, self.at[name]) // 2)

        def spam():
            ends = random.choice([(payer, to), (to, payer)])
            self.call(payer, random.choice(SPAM), "spoof", *ends, amount)

        wrapped = self.at["Wrapped"]
        return {
            "deposit": lambda: self.send(payer, amount, to=to),
            "sweep": lambda: self.send(hot, amount, to=self.cold),
            "token": lambda: self.call(payer, "Plain", "transfer", to, amount),
            "sweep of a token": sweep_token,
            "contract's payment": lambda: self.call(payer, "Safe", "pay", to, value=amount),
            "wrap": lambda: self.call(hot, "Wrapped", "deposit", value=amount),
            "unwrap": lambda: self.call(
                hot, "Wrapped", "withdraw", self.balance(hot, wrapped) // 2
            ),
            "taxed token": lambda: self.call(payer, "Taxed", "transfer", to, amount),
            "rebasing token": lambda: self.call(payer, "Rebasing", "transfer", to, amount),
            "rebase": lambda: self.call(payer, "Rebasing", "rebase", random.randrange(900, 1500)),
            "spam": spam,
            "failure": lambda: self.call(hot, "Safe", "refuse", value=amount),
            "creation": lambda: self.send(hot, amount, data="0x00"),
        }

    def route(self, wallet, what):
        return f"/api/evm/{self.node.chain_id}/addresses/{wallet}/{what}"

    def reconciled(self, wallet, asset=NATIVE):
        page = get(self.api, self.route(wallet, "balances"), token=asset)
        return page["reconciled_through"] or 0

    def statement(self, wallet, asset=NATIVE, **params):
        path, asked = self.route(wallet, "statement"), params | {"token": asset, "limit": 7}
        first = page = get(self.api, path, **asked)
        lines = list(page["data"])
        while cursor := page["next_cursor"]:
            lines += (page := get(self.api, path, **asked, cursor=cursor))["data"]
        return first | {"data": lines}

    def entries(self, wallet, **params):
        asked = {"wallet": wallet, "chain": self.node.chain_id, "limit": 500}
        return get(self.api, "/api/entries", **asked, **params)["data"]

    def check_statements(self, through, random):
        """The whole of each up to this final block, and a part of it."""
        for wallet in self.wallets:
            for asset in self.assets:
                wait_for(lambda w=wallet, a=asset: self.reconciled(w, a) >= through, asset, 180)
                inner = sorted(random.randint(self.first, through) for _ in range(2))
                for first, last in [(self.first, through), inner]:
                    found = self.statement(wallet, asset, from_block=first, to_block=last)
                    ends = [str(self.balance(wallet, asset, at)) for at in (first - 1, last)]
                    given = [found[name] for name in ("opening", "closing", "complete")]
                    assert given == [*ends, True], (ends, found)
                    moved = sum(int(line["change"]) for line in found["data"])
                    assert int(ends[0]) + moved == int(ends[1]), found
            self.wait_all_reconciled(wallet, through)

    def wait_all_reconciled(self, wallet, through):
        """Spam holds the range back only until the reconciler has found it to be spam."""
        page = partial(get, self.api, self.route(wallet, "balances"))
        wait_for(lambda: (page()["reconciled_through"] or 0) >= through, "every asset's range")

    def true_credits(self, through):
        """From the node alone. A block has one transaction, which pays a wallet at most once."""
        found = Counter()
        for height in range(self.first, through + 1):
            spent = Counter()
            for tx in self.node.call("eth_getBlockByNumber", hex(height), True)["transactions"]:
                receipt = self.node.call("eth_getTransactionReceipt", tx["hash"])
                fee = int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)
                spent[tx["from"], NATIVE] = fee + int(tx["value"], 16) * int(receipt["status"], 16)
            for holding in ((wallet, asset) for wallet in self.wallets for asset in self.assets):
                rise = self.balance(*holding, height) - self.balance(*holding, height - 1)
                if (credit := rise + spent[holding]) > 0:
                    found[height, *holding, credit] += 1
        return found

    def check_credits(self, receiver, through):
        """What a default webhook was told: each credit once, and nothing else but marked spam."""

        def told():
            rows = [event["data"] for event in receiver.events()]
            assert len({row["id"] for row in rows}) == len(rows)
            credits = Counter(
                (row["height"], row["wallet"], row["asset"], int(row["change"]))
                if "change" in row
                else (
                    row["block_number"],
                    row["receiver"],
                    row["token"] or NATIVE,
                    int(row["received"]),
                )
                for row in rows
                if row.get("verified", True) or not row["spam"]
            )
            return Counter({key: n for key, n in credits.items() if key[0] <= through})

        wait_until_equal(told, self.true_credits(through))
