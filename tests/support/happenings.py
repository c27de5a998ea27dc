"""A chain to which random things happen, and what a reader of every block could claim of it."""

from dataclasses import dataclass, replace
from functools import cache

from psycopg.rows import dict_row
from psycopg.sql import SQL

from prism_core.pb.pipeline_pb2 import (
    ORIGIN_FETCH,
    ORIGIN_INGEST,
    ControlRecord,
    HistorySegment,
    Lookback,
    WatchChange,
)
from prism_decode.rulebook import Rulebook
from prism_decode.rules import Rules
from prism_dev.simulator.build import SOL, address, make_block, memo, sol_transfer, transaction
from prism_domain.coverage.claims import RAW_BATCH, claim_query
from prism_domain.coverage.folding import Folder
from prism_domain.coverage.history import write_segment
from prism_domain.retention.drop import drop_range
from prism_domain.store.partitions import Range
from prism_domain.watchlist.rule_rows import write_rule
from tests.support.storing import begin, finalize, records_of, through, withdrawal
from tests.support.tables import status

WALLETS = [address(name) for name in ("ann", "bob", "eve")]
ASKED = (["asset-transfer", "memo"], ["balance-change"], ["transfer"])
START = 100

_PARTS = SQL("0"), SQL("%(names)s::text[]"), SQL("%(upto)s::int8")
_QUERIES = claim_query(*_PARTS), claim_query(*_PARTS, SQL("%(wallet)s::text"))


@cache
def _block(slot, parent, to):
    paid = [transaction(sol_transfer(address("payer"), to, 2 * SOL), memo("hi"))] if to else []
    return make_block(slot, paid, parent)


@dataclass
class Stored:
    parent: int
    to: str | None
    rules: Rules
    revision: int = 0
    whole: bool = True


@dataclass
class Searched:
    wallet: str
    first: int
    last: int
    needed: list[int]
    version: int


@dataclass
class Expired:
    heights: range
    rules: Rules
    complete: bool


class Happenings:
    def __init__(self, stack, store, pick):
        self.stack, self.store, self.pick = stack, store, pick
        self.book, self.blocks, self.searched, self.log = Rulebook(), {}, [], []
        self.expired, self.spoken = {}, []
        self.listed, self.ever = {0: set()}, {0: set()}
        self.tip, self.final, self.retained, self.revision = START - 1, START, START, 0
        self.weights = {self.grow: 8, self.change_list: 3, self.configure: 2, self.reorg: 1}
        self.weights |= {self.repair: 2, self.decode_again: 2, self.lose_a_row: 1, self.search: 2}
        self.weights |= {self.expire: 1, self.fold: 3}
        begin(store, START, 999)
        self.configure()
        self.grow()

    def step(self):
        (happen,) = self.pick.choices(list(self.weights), list(self.weights.values()))
        if happen() is not False:
            self.log.append(happen.__name__)
        through(self.stack, self.store)
        self.status = status(self.stack)
        return happen.__name__

    def _append(self, record, listed=None):
        before = len(self.book)
        self.book.add(record)
        write_rule(self.store.connection, before + 1, record)
        self.listed[before + 1] = self.listed[before] if listed is None else listed
        self.ever[before + 1] = self.ever[before] | self.listed[before + 1]
        return self.book.at(before + 1)

    def _store(self, slot, rules, **header):
        own = self.blocks[slot]
        own.rules, own.whole = rules, True
        header = {"origin": ORIGIN_INGEST} | header
        block = _block(slot, own.parent, own.to)
        through(
            self.stack, self.store, records_of(self.stack, block, own.revision, rules, **header)
        )

    def _widened(self, rules, slot):
        """As the commands do it: a block that was stored whole stays so."""
        if not self.blocks[slot].rules.filters(0):
            rules = replace(rules, index_scope="all")
        return self._append(ControlRecord(lookback=Lookback(configuration=rules.configuration)))

    def _some_slot(self):
        return self.pick.choice(list(self.blocks))

    def configure(self):
        rules = Rules(
            large_transfer_lamports=self.pick.choice([SOL, SOL, 3 * SOL]),
            index_scope=self.pick.choice(["all", "watched", "watched"]),
            balance_changes=self.pick.choice(["all", "watched", "watched", "none"]),
        )
        self._append(ControlRecord(configuration=rules.configuration))

    def change_list(self):
        wallet, listed = self.pick.choice(WALLETS), self.listed[len(self.book)]
        change = WatchChange(addresses=[wallet], remove=wallet in listed, parts=1)
        self._append(ControlRecord(watch=change), listed ^ {wallet})

    def grow(self):
        for _ in range(self.pick.randint(1, 3)):
            parent, self.tip = self.tip, self.tip + self.pick.choice([1, 1, 1, 3])
            to = self.pick.choice([*WALLETS, None, None, None])
            self.blocks[self.tip] = Stored(parent, to, None, self.revision)
            self._store(self.tip, self.book.in_force)

    def reorg(self):
        if self.tip <= self.final or len(self.blocks) < 2 or not self.blocks[self.tip].whole:
            return False
        if any(self.tip <= each.last for each in self.searched):
            return False
        own, self.revision = self.blocks.pop(self.tip), self.revision + 2
        block = _block(self.tip, own.parent, own.to)
        through(self.stack, self.store, withdrawal(self.stack, block, self.revision - 1))
        self.tip = own.parent

    def repair(self):
        slot = next((s for s, own in self.blocks.items() if not own.whole), self._some_slot())
        self.blocks[slot].revision = self.revision = self.revision + 2
        self._store(slot, self.blocks[slot].rules)

    def decode_again(self):
        first = self._some_slot()
        for slot in [s for s, own in self.blocks.items() if first <= s < first + 5 and own.whole]:
            self._store(slot, self._widened(self.book.in_force, slot), origin=ORIGIN_FETCH)

    def lose_a_row(self):
        slot = self._some_slot()
        table = self.pick.choice(["blocks", "memos"])
        lost = self.stack.query(f"DELETE FROM {table} WHERE slot = %s RETURNING 1", slot)
        counted = table == "blocks" or self._kept(self.blocks[slot].rules, self.blocks[slot].to)
        self.blocks[slot].whole &= not (lost and counted)

    def search(self):
        wallet, listed = self.pick.choice(WALLETS), self.listed[len(self.book)]
        if not all(own.whole for own in self.blocks.values()):
            return False
        first = max(self._some_slot() - 1, self.retained)
        change = WatchChange(addresses=[wallet], history_from=first, parts=1)
        version = self._append(ControlRecord(watch=change), listed | {wallet}).version
        needed = [slot for slot, own in self.blocks.items() if slot >= first and own.to == wallet]
        segment = HistorySegment(request=version, batch=RAW_BATCH, listed_at=version, final=True)
        segment.first, segment.last = first, self.tip
        segment.heights.extend(needed)
        segment.projections.extend(ASKED[0])
        write_segment(self.store.connection, segment)
        self.searched.append(Searched(wallet, first, self.tip, needed, version))
        for slot in needed[self.pick.random() < 0.3 :]:  # at times the lowest never comes
            self._store(slot, self._widened(self.blocks[slot].rules, slot))

    def expire(self):
        high = self.retained + 10
        if sum(slot >= high for slot in self.blocks) < 4:
            return False
        drop_range(self.store.connection, Range(0, self.retained, high))
        complete = self._complete()
        for slot, own in self.blocks.items():
            if own.whole:
                heights = range(max(own.parent + 1, self.retained), min(slot + 1, high))
                self.spoken.append(Expired(heights, own.rules, slot in complete))
        self.expired |= {slot: own for slot, own in self.blocks.items() if slot < high}
        self.blocks = {slot: own for slot, own in self.blocks.items() if slot >= high}
        self.retained = high

    def fold(self):
        self.final = max(self.final, sorted(self.blocks)[-2:][0])
        own = self.blocks.get(self.final)
        if not own:
            return False
        finalize(self.store, self.final, _block(self.final, own.parent, own.to).blockhash)
        through(self.stack, self.store)
        before, folder = self.stack.count("block_checks"), Folder(hours=1e-9)
        while folder.step(self.store.connection):
            pass
        return self.stack.count("block_checks") < before

    def _watches(self, rules, wallet):
        return wallet in (self.listed if rules.former is None else self.ever)[rules.version]

    def _kept(self, rules, wallet):
        return not rules.filters(0) or self._watches(rules, wallet)

    def _covers(self, rules, wallet, names):
        if names == ["transfer"]:
            kept = rules.large_transfer_lamports <= self.book.in_force.large_transfer_lamports
        elif names == ["balance-change"] and rules.balance_changes == "watched":
            kept = wallet is None or self._watches(rules, wallet)
        else:
            kept = names != ["balance-change"] or rules.balance_changes == "all"
        return kept and (wallet is None or self._kept(rules, wallet))

    def _complete(self):
        broken = min((slot for slot, own in self.blocks.items() if not own.whole), default=2**32)
        return {slot: own for slot, own in self.blocks.items() if slot < broken}

    def proven(self, wallet, names, at_most=False):
        """The heights, worked out without the tables.

        An expired block above a broken one counts only if finality had reached it. This does not
        follow finality, so it counts such blocks `at_most`.
        """
        complete = self._complete()
        heights = {
            height
            for slot, own in complete.items()
            if self._covers(own.rules, wallet, names)
            for height in range(max(own.parent + 1, self.retained), slot + 1)
        }
        for old in self.spoken:
            if self._watches(old.rules, wallet) and self._covers(old.rules, wallet, names):
                heights.update(old.heights if old.complete or at_most else ())
        top = max(complete, default=self.retained - 1 if at_most else 0)
        for each in self.searched if names == ASKED[0] else ():
            lacking = [
                slot
                for slot in each.needed
                if not (own := (self.expired | self.blocks).get(slot))
                or not own.whole
                or own.rules.version < each.version
            ]
            first = max([each.first, *(slot + 1 for slot in lacking)])
            if each.wallet == wallet:
                heights.update(range(first, min(each.last, top) + 1))
        return heights

    def claimed(self, wallet, names):
        """Each range that can be asked for, from the newest down."""
        cursor, heights, upto = self.store.connection.cursor(row_factory=dict_row), set(), None
        asked, query = {"wallet": wallet, "names": names}, _QUERIES[bool(wallet)]
        while row := cursor.execute(query, asked | {"upto": upto}, prepare=True).fetchone():
            if row["first"] in heights:
                break
            heights.update(range(row["first"], row["last"] + 1))
            upto = row["first"] - 1
        return heights
