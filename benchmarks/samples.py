"""Recorded mainnet blocks of several sizes, and the rows that each must give."""

from functools import cache
from typing import NamedTuple

from prism_dev.simulator.recorded import load_block
from tests.support.recorded import DATA, expected_rows

_TABLES = ("transactions", "failed_transactions", "memos", "large_transfers", "asset_transfers")


class Sample(NamedTuple):
    """A block's first `size` transactions that are not votes, with the votes among them."""

    slot: int
    size: int

    @property
    def path(self):
        return DATA / f"solana/blocks/{self.slot}.base64.json.gz"

    def transactions(self):
        recorded = _recorded(self.path)
        ends = [*(i for i, tx in enumerate(recorded) if not tx.is_vote), len(recorded)]
        return recorded[: ends[self.size]]

    def own(self):
        """Without the votes."""
        return [tx for tx in self.transactions() if not tx.is_vote]

    def rows(self):
        """How many each table gets, by the separate decoder whose rows come with the recording."""
        expected, kept = _expected(self.slot), {tx.signature for tx in self.own()}
        counts = {name: sum(row["signature"] in kept for row in expected[name]) for name in _TABLES}
        return counts | {"blocks": 1}


@cache
def _recorded(path):
    return load_block(path).transactions


@cache
def _expected(slot):
    return expected_rows(DATA, slot)


LARGE = Sample(361_774_429, 755)
SAMPLES = (LARGE, Sample(254_170_887, 444), Sample(254_170_887, 150))
