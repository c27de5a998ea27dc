"""Holds what the API says against the ground truth: `finalized`, and a wallet's complete range."""

from collections import Counter

from prism_core.chain import SOLANA
from prism_dev.simulator.solana.traffic import MERCHANTS

_PAGE = 500
_WINDOW = 20  # slots; their payments to one merchant fit on a page


class Replies:
    """Each check returns its problems. Any call may raise httpx.HTTPError."""

    def __init__(self, solana, evm, shops):
        self._solana, self._evm, self._shops = solana, evm, shops
        self.seen = Counter()
        """How many flags were true, how many false, and how many payments a range claimed."""
        lists = ("blocks", "transactions", "transfers")
        self.lists = {f"/api/{name}": solana for name in (*lists, "memos")}
        base = f"/api/evm/{evm.layout.chain_id}"
        tables = ("tables/evm_internal_transfers", "tables/evm_withdrawals")
        self.lists |= {f"{base}/{name}": evm for name in (*lists, "token-transfers", *tables)}

    def sample(self, http, random):
        """The newest blocks, a list where finality stands, a wallet's pages, and statements."""
        problems = []
        for path, truth in self.lists.items():
            if path.endswith("/blocks"):
                problems += self._flags(path, truth, _get(http, path, limit=30))
        path, truth = random.choice(list(self.lists.items()))
        end = "to_slot" if truth is self._solana else "to_block"
        near = {end: max(truth.finalized() + random.randrange(-3, 3), 0)}
        problems += self._flags(path, truth, _get(http, path, **near))
        wallet, first = random.choice(MERCHANTS), random.choice(list(self._solana.blocks))
        problems += self.payments(http, wallet) + self.payments(http, wallet, first)
        return problems + random.choice(self._shops).sample(http, random)

    def check_everything(self, http):
        """For a pipeline at rest."""
        problems = [problem for path in self.lists for problem in self.flags(http, path)]
        for wallet in MERCHANTS:
            for first in list(self._solana.blocks)[::_WINDOW]:
                problems += self.payments(http, wallet, first, at_rest=True)
        return problems + [flaw for shop in self._shops for flaw in shop.check_statements(http)]

    def flags(self, http, path):
        """Every row of a list, at rest."""
        problems, cursor = [], {}
        while True:
            page = _get(http, path, limit=_PAGE, **cursor)
            problems += self._flags(path, self.lists[path], page, at_rest=True)
            if not page["next_cursor"]:
                return problems
            cursor = {"cursor": page["next_cursor"]}

    def payments(self, http, wallet, first=None, at_rest=False):
        """One page: the newest, or that of a window of slots."""
        asked = {} if first is None else {"from_slot": first, "to_slot": first + _WINDOW - 1}
        page = _get(http, "/api/payments", to=wallet, limit=_PAGE, **asked)
        problems = self._flags("/api/payments", self._solana, page, at_rest)
        if page["complete_through"] is None:
            return problems
        low = max(page["complete_from"], asked.get("from_slot", 0))
        high = min(page["complete_through"], asked.get("to_slot", page["complete_through"]))
        if page["next_cursor"]:
            low = max(low, page["data"][-1]["slot"] + 1)
        listed = {(wallet, row["signature"], row["amount"]) for row in page["data"]}

        def missing(block):
            return {payment for payment in {*block.payments} - listed if payment[0] == wallet}

        for slot in range(low, high + 1):
            block, orphan = self._solana.blocks[slot], self._solana.orphans.get(slot)
            self.seen["payments"] += sum(payment[0] == wallet for payment in block.payments)
            # An orphan may stand in for the chain's block until it is withdrawn.
            if missing(block) and (at_rest or not orphan or missing(orphan)):
                stated = f"{page['complete_from']} to {page['complete_through']}"
                problems.append(f"/api/payments claims {stated}, and {slot} lacks {missing(block)}")
        return problems

    def _flags(self, path, truth, page, at_rest=False):
        problems = []
        for row in page["data"]:
            flag, final = row["finalized"], _is_final(truth, row)
            self.seen[flag] += 1
            if flag != final and (flag or at_rest):
                problems.append(f"{path} has finalized={flag} in {row}")
        return problems


def _get(http, path, **params):
    return http.get(path, params=params).raise_for_status().json()


def _is_final(truth, row):
    layout = truth.layout
    height = row[layout.height]
    if layout.chain_id == SOLANA and "signature" in row:  # such a row does not name its block
        block = truth.blocks[height]
        return hash(row["signature"]) in block.signatures and truth.is_final(height, block.hash)
    return truth.is_final(height, row[layout.hash])
