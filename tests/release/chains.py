"""A Solana and an EVM chain that move and fork only when told to, and the rows that they give."""

from contextlib import contextmanager
from dataclasses import replace
from random import Random

from prism_dev.simulator.build import (
    DOLLAR,
    FAILURE,
    SOL,
    address,
    memo,
    sol_transfer,
    token_transfer,
)
from prism_dev.simulator.chain import FIRST_SLOT, SeededChain
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import CHAIN_ID, SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.solana.accounts import Account, dollar_account
from prism_dev.simulator.solana.addresses import token_account
from prism_dev.simulator.solana.market import market_call
from prism_dev.simulator.solana.traffic import Intent, rows_of
from tests.support.recorded import assert_tables_hold
from tests.support.tables import status
from tests.support.waiting import wait_for, wait_until_equal

A, B, C = WALLETS = tuple(address(f"shop {name}") for name in "ABC")
TRADERS = tuple(map(address, ("trader", "maker", "venue")))
FIRST_BLOCK = 15
_CUSTOMERS = [address(f"customer {n} of {wallet}") for wallet in WALLETS for n in range(12)]
_OTHERS = dict.fromkeys([*_CUSTOMERS, *TRADERS], Account(None))
_OTHERS |= {token_account(each, DOLLAR): dollar_account(each, None) for each in _CUSTOMERS}


class Shops(SeededChain):
    """Each block pays each wallet, and fills an order. Slots that end in 6 are skipped."""

    def __init__(self, seed):
        super().__init__(seed, 5)

    def has_block(self, slot):
        return slot >= self.first_slot and slot % 10 != 6

    def _plan(self, slot):
        random, intents = Random(f"shops {self.seed}/{slot}"), super()._plan(slot)
        for wallet in WALLETS:
            till, (lamports, dollars) = token_account(wallet, DOLLAR), self._held(slot - 1)
            # A few customers each, so that later blocks overwrite some balances.
            payer = address(f"customer {random.randrange(12)} of {wallet}")
            for calls, error, holding in [
                (
                    (memo(f"invoice {slot}"), token_transfer(payer, wallet, slot)),
                    None,
                    {till: dollars},
                ),
                ((sol_transfer(payer, wallet, 2 * SOL + slot),), None, {wallet: lamports}),
                (
                    (memo("refused"), sol_transfer(payer, wallet, 1)),
                    FAILURE,
                    {wallet: self._held(slot)[0]},
                ),
            ]:
                balance = 5 * SOL + random.getrandbits(30)
                intents.append(
                    Intent(
                        random.randbytes(64), payer, calls, error, balance=balance, holding=holding
                    )
                )
        order = market_call(bytes([0, 100, 200, 0, 1]) + random.randbytes(19), *TRADERS)
        return [*intents, Intent(random.randbytes(64), TRADERS[0], (order,), None, balance=SOL)]

    def _held(self, slot):
        """Each wallet's lamports and dollars."""
        paid = self.slots(self.first_slot, slot)
        return SOL + 2 * SOL * len(paid) + sum(paid), sum(paid)

    def account(self, key, slot):
        for wallet in WALLETS:
            if key == wallet:
                return Account(self._held(slot)[0])
            if key == token_account(wallet, DOLLAR):
                return dollar_account(wallet, self._held(slot)[1])
        return _OTHERS.get(key) or super().account(key, slot)

    def kept(self, slot, wallets):
        """The rows under a watch list. What is left out keeps its place, as a vote does."""

        def pays(intent):
            moves = [move for call in intent.calls for move in call.moves]
            return any((move.destination_owner or move.destination) in wallets for move in moves)

        intents = self._plan(slot) if self.has_block(slot) else []
        return rows_of([each if pays(each) else replace(each, calls=()) for each in intents])


class Chains:
    def __init__(self):
        self.solana, self.evm = Shops(1), EvmChain(1, 6, 1_760_000_000, 12)
        self.evm_tip = self.evm_final = FIRST_BLOCK
        self.orphans = {0: [], CHAIN_ID: []}
        """By chain, the height and hash of each block that it has left out, or will."""

    @contextmanager
    def served(self):
        self.node = SimulatedNode(self.solana, finality_lag=10**6)
        self.evm_node = SimulatedEvmNode(self.evm, lambda: self.evm_tip)
        by_number = self.evm_node.methods["eth_getBlockByNumber"]
        self.evm_node.methods["eth_getBlockByNumber"] = lambda which, full: by_number(
            hex(self.evm_final) if which == "finalized" else which, full
        )
        with self.node, self.evm_node:
            self.node.finalize(FIRST_SLOT)
            yield self

    def env(self, mode):
        starts = {"START_SLOT": str(FIRST_SLOT), "EVM_START_BLOCK": str(FIRST_BLOCK)}
        return self.node.env(mode) | {"EVM_RPC_ENDPOINT": self.evm_node.url} | starts

    def advance(self, slot, block):
        self.node.advance(slot)
        self.evm_tip = block

    def finalize(self, slot, block):
        self.node.finalize(slot)
        self.evm_final = block

    def fork(self, stack):
        """Moves both chains to the next height at which they show an orphan, which is stored."""
        slot, number = (self.node.tip + 4) // 10 * 10 + 6, self.evm_tip // 20 * 20 + 20
        wait_for(lambda: self.node.subscribers, "a subscriber")
        self.advance(slot - 1, number)
        self.wait_complete(stack)
        orphan = replace(
            Shops(2).block(slot + 1),
            slot=slot,
            parent_slot=slot - 1,
            parent_blockhash=self.solana.block(slot - 1).blockhash,
        )
        self.node.announce(orphan)
        sql = "SELECT 1 FROM block_checks WHERE hash = %s AND whole"
        wait_for(lambda: stack.query(sql, orphan.blockhash), "the orphan's rows")
        self.orphans[0].append((slot, orphan.blockhash))
        self.orphans[CHAIN_ID].append((number, self.evm.hash_of(number, orphan=True)))

    def wait_complete(self, stack):
        """Until each watermark runs from its chain's first block to its tip, with no gap."""

        def ranges():
            found = [status(stack, chain_id) for chain_id in (0, CHAIN_ID)]
            return [(s.get("complete_from"), s["complete_through"], s["gaps"]) for s in found]

        wait_until_equal(ranges, [(FIRST_SLOT, self.node.tip, []), (FIRST_BLOCK, self.evm_tip, [])])

    def assert_stored(self, stack, wallets_at):
        """The tables hold both chains exactly, each slot under the list `wallets_at(slot)`."""
        slots = range(FIRST_SLOT, self.node.tip + 1)
        rows = {slot: self.solana.kept(slot, wallets_at(slot)) for slot in slots}
        assert_tables_hold(stack, rows, timeout=30)
        wait_until_equal(lambda: _evm_rows(stack), self._evm_truth(), timeout=30)
        for chain_id, orphans in self.orphans.items():
            sql = (
                "SELECT DISTINCT height, hash FROM withdrawn_blocks WHERE chain_id = %s ORDER BY 1"
            )
            assert [tuple(row.values()) for row in stack.query(sql, chain_id)] == orphans

    def _evm_truth(self):
        rows = {table: [] for table in _EVM_COLUMNS}
        for number in range(FIRST_BLOCK, self.evm_tip + 1):
            block, receipts = self.evm.at(number, self.evm_tip)
            rows["evm_blocks"].append((number, block["hash"]))
            for tx, receipt in zip(block["transactions"], receipts, strict=True):
                place, value = (number, block["hash"], tx["hash"]), int(tx["value"], 16)
                succeeded = receipt["status"] == "0x1"
                rows["evm_transactions"].append((*place, succeeded, value))
                rows["evm_large_transfers"] += [(*place, value)] * (succeeded and value > 10**18)
                rows["evm_token_transfers"] += [
                    (*place, int(g["data"], 16)) for g in receipt["logs"]
                ]
        return {table: sorted(found) for table, found in rows.items()}


_EVM_COLUMNS = {
    "evm_blocks": "block_number, block_hash",
    "evm_transactions": "block_number, block_hash, tx_hash, status, value",
    "evm_large_transfers": "block_number, block_hash, tx_hash, value",
    "evm_token_transfers": "block_number, block_hash, tx_hash, value",
}


def _evm_rows(stack):
    return {
        table: sorted(tuple(row.values()) for row in stack.query(f"SELECT {names} FROM {table}"))
        for table, names in _EVM_COLUMNS.items()
    }
