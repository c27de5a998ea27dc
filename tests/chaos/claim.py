"""Holds the watermark's claim against the ground truth, while the pipeline is at work."""

from collections import Counter

from tests.chaos.checker import Difference, Stored
from tests.chaos.rules import WIDEST


class Claim(Stored):
    """A claimed block has exactly the rows of the rules that it is claimed for.

    One that a second version has reached has all of those, and none that no such version gives.
    """

    def __init__(self, connection, truth, versions):
        super().__init__(connection, truth, versions)
        # A folded block has its manifest alone.
        sql = """SELECT height, coalesce(c.hash, m.hash), coalesce(c.rules_version, m.rules_version)
            FROM manifests m FULL JOIN block_checks c USING (chain_id, height)
            WHERE chain_id = %s"""
        rows = connection.execute(sql, [truth.layout.chain_id]).fetchall()
        found = {height: version for height, _, version in rows}
        self._hashes = {height: block_hash for height, block_hash, _ in rows}
        self.checked = {height: found.get(height) for height in self.claimed}

    def check(self, proven):
        """Blocks that were compared before, under the version that `proven` gives, are counted."""
        truth, heights = self._truth, self.claimed
        if unborn := [height for height in heights if height not in truth.blocks]:
            return [Difference("coverage", unborn[0], len(unborn), 0)]
        orphans = truth.stand_ins
        fresh = {h for h in heights if h in orphans or proven.get(h, -1) != self.checked[h]}
        differences, reached = [], {height: set() for height in heights}
        for table in self._layout.columns:
            counts, doubtful = self._counts(table), set(fresh)
            for height in heights:
                reached[height].update(counts[height])
                wanted = truth.blocks[height].count(table, self._rules(height))
                if sum(counts[height].values()) != wanted:
                    doubtful.add(height)
            rows = self._rows(table, doubtful)
            for height in sorted(doubtful):
                others = [self._versions[version] for version in counts[height]]
                differences += self._compare(table, height, rows[height], others, orphans)
        return differences + list(self._check_accounts(fresh - orphans.keys(), reached))

    def _rules(self, height):
        return WIDEST if self.checked[height] is None else self._versions[self.checked[height]]

    def _compare(self, table, height, found, others, orphans):
        def surplus(block):
            allowed = Counter()
            for rules in others:
                allowed |= block.rows(table, rules)
            return found - allowed

        own, orphan = self._truth.blocks[height], orphans.get(height)
        missing, extra = own.rows(table, self._rules(height)) - found, surplus(own)
        if orphan:  # it was confirmed, so it may stand until it is withdrawn or repaired
            whole = not (orphan.rows(table, self._rules(height)) - found or surplus(orphan))
            if whole and self._hashes.get(height) == orphan.hash:
                return
            extra -= orphan.rows(table, WIDEST)
        if missing or extra:
            yield Difference(table, height, missing.total(), extra.total())

    def _check_accounts(self, heights, reached):
        stored = self._states() if heights else {}
        for account, wanted in self._truth.states(heights, lambda h: [self._rules(h)]).items():
            (height, _), found = wanted, stored.get(account, (-1, 0))
            if found == wanted or found[0] > height:  # a later state may be there already
                continue
            if found[0] == height and self.checked[height]:
                # Another version may have kept a later transaction of the same block.
                others = [self._versions[version] for version in reached[height]]
                others += self._versions.since(self.checked[height])
                block = self._truth.blocks[height]
                if any(block.states(rules).get(account) == found[1] for rules in others):
                    continue
            yield Difference(self._layout.accounts, height, 1, 0)
