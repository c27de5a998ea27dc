"""Holds each reading against the entries since the one before, and says what else to ask.

A difference is believed only once it is narrowed down, and its blocks have been fetched again.
"""

import time
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import msgspec
from psycopg.rows import class_row, dict_row
from psycopg.sql import Literal

from prism_core.chain import NATIVE
from prism_core.family import EVM_FAMILY, family_of
from prism_domain.coverage.claims import Claim
from prism_domain.coverage.grants import SEARCHED, THIS_CHAIN, read
from prism_domain.coverage.spans import Span
from prism_domain.ledger.claim import POSTED_CLAIM, asked_for
from prism_domain.ledger.entry import TOKEN_ACCOUNTS, Holding
from prism_domain.ledger.settlement import DIFFERENCES, IN_STRETCH
from prism_reconciler.limits import Limits
from prism_reconciler.readings import Reading, Readings, Track, Verdict
from prism_reconciler.stored import Block, block_by
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar

_KNOWN = sql(
    """
SELECT h.id, h.spam, last.height AS last, last.balance AS last_balance, last.repeats,
    first.height AS first, first.balance AS first_balance, first.block_hash AS first_hash,
    CASE WHEN h.moved >= 0 THEN (SELECT min(height) FROM entries WHERE holding = h.id)
        END AS first_moved,
    CASE WHEN last.height IS NULL AND a.asset <> 'native' THEN (
        SELECT max(height) FROM observations WHERE holding = (
            SELECT id FROM holdings WHERE (wallet, chain_id, asset, account) = (
                a.wallet, %(chain)s, {listing}, a.wallet))) END AS listed,
    %(chain)s > 0 AND EXISTS (TABLE history_wallets) AND coalesce((
        SELECT true FROM watched_addresses w JOIN history_wallets ON entry = w.id
        WHERE address = a.wallet AND removed IS NULL LIMIT 1), false) AS has_history,
    last.height IS NULL AND %(chain)s = 0 AND (NOT isempty({searched})
        OR (SELECT true FROM invoice_ways WHERE wallet = a.wallet LIMIT 1) IS TRUE) AS needs_opening
FROM unnest(%(wallets)s::text[], %(assets)s::text[], %(accounts)s::text[])
    WITH ORDINALITY a (wallet, asset, account, place)
LEFT JOIN LATERAL (
    SELECT * FROM holdings
    WHERE (wallet, chain_id, asset, account) = (a.wallet, %(chain)s, a.asset, a.account) OFFSET 0
) h ON true
LEFT JOIN LATERAL (
    SELECT * FROM observations WHERE holding = h.id ORDER BY height DESC LIMIT 1) last ON true
LEFT JOIN LATERAL (
    SELECT * FROM observations WHERE holding = h.id AND %(chain)s > 0
    ORDER BY height LIMIT 1) first ON true
ORDER BY place
""",
    listing=Literal(TOKEN_ACCOUNTS),
    searched=read(THIS_CHAIN, SEARCHED),
)
_COMPARE = """
SELECT EXISTS ({differences}) AS differs,
    ARRAY(SELECT DISTINCT height FROM entries WHERE {within} ORDER BY 1 LIMIT 50) AS moved,
    ARRAY(SELECT DISTINCT height FROM entries WHERE {within} AND stated IS NULL AND %(chain)s > 0
        ORDER BY 1 LIMIT 50) AS hinted,
    %(chain)s > 0 AND coalesce(
        (SELECT min(stated) >= 0 OR max(stated) <= 0 FROM entries WHERE {within}), false) AS one_way
FROM json_to_recordset(%(stretches)s::json) s (
    place int, holding int8, low int8, low_balance numeric, high int8, balance numeric)
ORDER BY place
"""
_FIRST_ENTRY = """
SELECT height, balance - change FROM entries
WHERE holding = %s AND height > %s AND kind <> 'unexplained'
ORDER BY height, tx_index, ordinal LIMIT 1
"""
# A wallet that one merchant removes while another has it never leaves the list.
_EVER_LEFT = """
SELECT count(*) FILTER (WHERE NOT upper_inf(part)) > 0 FROM unnest((
    SELECT range_agg(int4range(added, removed)) FROM watched_addresses
    WHERE address = %s AND chain_id IN (0, %s) AND (removed IS NULL OR removed IS NOT NULL))) part
"""
# Wallets that were on the list under the same rules, with the same history, have the same claim.
_PROFILES = """
SELECT wallet, ARRAY(
    SELECT concat_ws(' ', added, removed, request, batch)
    FROM watched_addresses w LEFT JOIN history_wallets ON entry = w.id
    WHERE address = wallet AND chain_id IN (0, %s) AND (removed IS NULL OR removed IS NOT NULL)
    ORDER BY 1)::text
FROM unnest(%s::text[]) wallet
"""


class _Known(NamedTuple):
    """What the tables have of a holding. Its first observation is read only on an EVM chain."""

    id: int | None
    spam: bool | None
    last: int | None
    last_balance: Decimal | None
    repeats: int | None
    first: int | None
    first_balance: Decimal | None
    first_hash: str | None
    first_moved: int | None
    listed: int | None
    """Where the node last listed the wallet's token accounts, without this one."""
    has_history: bool
    needs_opening: bool
    """A Solana wallet with no balance yet, that has invoices or is followed by address."""


class Stretch(NamedTuple):
    track: Track
    known: _Known
    low: Reading
    high: Reading

    @property
    def is_one_block(self) -> bool:
        return self.low.height >= self.high.block.parent


class Opening(Stretch):
    """From where a Solana wallet's range starts to its first balance. No difference can show
    what a provider left out there, so its signatures are searched."""


class Probe(NamedTuple):
    """Ask for the holding's balance after this height; on Solana, for a final one from there on."""

    track: Track
    height: int


class Recheck(NamedTuple):
    """Ask every EVM provider for this balance again."""

    track: Track
    reading: Reading


Wanted = Probe | Recheck | Stretch
"""For a stretch, its blocks are to be fetched again."""


class _Compared(NamedTuple):
    differs: bool
    moved: Sequence[int] = ()
    """The heights of its entries."""
    hinted: Sequence[int] = ()
    """Those of the entries that state no amount."""
    one_way: bool = False
    """All of them are credits, or all are debits."""


class Judge:
    def __init__(self, chain_id: int, readings: Readings, limits: Limits) -> None:
        self._chain_id, self._readings, self._limits = chain_id, readings, limits
        self._evm = family_of(chain_id) is EVM_FAMILY
        differences = DIFFERENCES[family_of(chain_id)]
        self._compare = sql(_COMPARE, differences=differences, within=IN_STRETCH).as_string()
        self._claims: dict[tuple[str, bool], Span | None] = {}
        self._profiles: dict[str, str] = {}

    def judge(self, connection: Connection, through: int) -> list[Wanted]:
        """Gives verdicts up to this height. Returns the probes and searches that others need."""
        if not (tracks := [t for t in self._readings.reached(through) if t.unjudged(through)]):
            return []
        columns = map(list, zip(*(track.holding for track in tracks), strict=True))
        asked = dict(zip(("wallets", "assets", "accounts"), columns, strict=True))
        cursor = connection.cursor(row_factory=class_row(_Known))
        facts = cursor.execute(_KNOWN, asked | {"chain": self._chain_id}, prepare=True).fetchall()
        self._claims, self._profiles = {}, {}
        pairs = list(zip(tracks, facts, strict=True))
        opening = [
            t.holding.wallet for t, known in pairs if known.last is None or known.has_history
        ]
        self._read_profiles(connection, opening)
        wanted: list[Wanted] = []
        stretches: list[Stretch] = []
        for track, known in pairs:
            for found in self._stretches(connection, track, known, through):
                if isinstance(found, Probe | Opening):
                    wanted.append(found)
                else:
                    stretches.append(found)
        for stretch, outcome in zip(stretches, self._compared(connection, stretches), strict=True):
            if stretch.low.dropped or stretch.high.dropped:  # it is another stretch now
                continue
            if more := self._decide(connection, stretch, outcome):
                wanted.append(more)
        for each in wanted:
            each.track.disputed_at = each.track.disputed_at or time.monotonic()
        return wanted

    def _stretches(
        self, connection: Connection, track: Track, known: _Known, through: int
    ) -> Iterator[Probe | Stretch]:
        """Up to each reading that has no verdict. The first may need an opening balance."""
        for reading in track.unjudged(through):
            if reading.balance is None:
                reading.verdict = Verdict(spam=True)
            elif not track.past and reading.height < (known.last or 0):
                track.drop(reading)
        low: Reading | None = None
        if known.last is None or track.past:
            if wanted := self._open(connection, track, known, through):
                yield wanted
                return
        else:
            self._reach_back(connection, track.holding, known)
            balance = int(known.last_balance or 0)
            low = Reading(Block(known.last), balance, verdict=Verdict(repeats=known.repeats))
        for reading in [each for each in track.readings if each.balance is not None]:
            if low and not reading.verdict and reading.height <= through:
                yield Stretch(track, known, low, reading)
            low = reading

    def _open(
        self, connection: Connection, track: Track, known: _Known, through: int
    ) -> Probe | Opening | None:
        """Finds the balance that a holding's books start from: that before its range, if it can."""
        claim = self._claim(connection, track.holding)
        start = claim.first - 1 if claim else through + 1
        readings = [each for each in track.readings if each.balance is not None]
        early = [r for r in readings if r.height < start or (r.anchor_until and track.seeded)]
        for reading in readings[len(early) :]:
            reading.anchor_until = 0  # the range has come to include it
        if known.listed is not None and readings and not early and not track.seeded:
            track.seeded = True  # an account that a listing lacked was empty then
            if known.listed < min(readings[0].height, known.first_moved or through + 1):
                track.add(empty := Reading(Block(known.listed), 0))
                early = [empty]
        for reading in early[:-1]:
            track.drop(reading)
        if early:
            early[-1].make_anchor()
        elif readings and not readings[0].verdict and readings[0].height <= through:
            floor = max(self._limits.floor, track.floor)
            for height in (start, (known.first_moved or 0) - 1) if self._evm else ():
                if floor < height < readings[0].height and height >= start:
                    return Probe(track, height)
            if known.needs_opening and readings[0].balance and readings[0].suspects != []:
                return Opening(track, known, Reading(Block(start), None), readings[0])
            if self._add_stated(connection, track, known, start, readings[0].height):
                track.readings[0].verdict = Verdict()
            elif not readings[0].unfinalized:
                readings[0].verdict = Verdict()
            elif track.has_final_after(readings[0]):
                readings[0].make_anchor()
            else:
                return Probe(track, readings[0].height)
        return None

    def _add_stated(
        self, connection: Connection, track: Track, known: _Known, start: int, below: int
    ) -> bool:
        """The balance before a Solana holding's first entry after `start`, as its transaction
        states it. So what went unseen since then is looked into, and is news."""
        if self._evm or known.first_moved is None:
            return False
        for height, before in connection.execute(_FIRST_ENTRY, [known.id, start]).fetchall():
            block = block_by(connection, self._chain_id, height - 1)
            if block and start <= block.height < below:
                track.add(Reading(block, int(before)))
                return True
        return False

    def _reach_back(self, connection: Connection, holding: Holding, known: _Known) -> None:
        """History can take a wallet's range below its first observation."""
        if not known.has_history or known.first is None or self._readings.find(holding, past=True):
            return
        if (
            claim := self._claim(connection, holding)
        ) and self._limits.floor < claim.first - 1 < known.first:
            block = Block(known.first, known.first_hash or "", known.first - 1)
            first = Reading(block, int(known.first_balance or 0))
            self._readings.track(holding, past=True).add(first)

    def _compared(self, connection: Connection, stretches: Sequence[Stretch]) -> list[_Compared]:
        found = [_Compared(low.balance != high.balance) for _, _, low, high in stretches]
        moving = [
            {"place": place, "holding": known.id, "low": low.height, "high": high.height}
            | {"low_balance": low.balance, "balance": high.balance}
            for place, (_, known, low, high) in enumerate(stretches)
            if known.first_moved is not None
        ]
        asked = {"chain": self._chain_id, "stretches": msgspec.json.encode(moving).decode()}
        rows = connection.execute(self._compare, asked, prepare=True) if moving else ()
        for each, row in zip(moving, rows, strict=True):
            found[each["place"] or 0] = _Compared(*row)
        return found

    def _decide(self, connection: Connection, stretch: Stretch, found: _Compared) -> Wanted | None:
        track, known, low, high = stretch
        if not found.differs and (not found.hinted or stretch.is_one_block):
            self._accept(stretch, Verdict(), idle=not found.moved)
            return None
        claim = self._claim(connection, track.holding)
        floor = max(low.height, self._limits.floor, track.floor)
        if not claim or claim.last < high.height:  # the wallet has left the list
            track.drop(high)
        elif high.unfinalized:  # it may be of another block, so only a final balance can differ
            if not track.has_final_after(high):
                return Probe(track, high.height)
            track.drop(high)
        elif low.height < (start := claim.first - 1):
            if low.anchor_until:
                track.drop(low)
            elif self._evm and floor < start < high.height:
                return Probe(track, start)
            elif not self._add_stated(connection, track, known, start, high.height):
                # Blocks are missing. What came while the wallet was off the list is no news.
                left = scalar(connection, _EVER_LEFT, [track.holding.wallet, self._chain_id])
                self._accept(stretch, Verdict(found.differs and not left))
        elif known.spam and found.one_way and low.balance == high.balance:
            self._accept(stretch, Verdict(found.differs, spam=True))
        else:
            return self._narrow(stretch, found, floor) or self._conclude(stretch, found)
        return None

    def _narrow(self, stretch: Stretch, found: _Compared, floor: int) -> Probe | None:
        track, _, _, high = stretch
        if not self._evm or stretch.is_one_block:
            return None
        # A token's own logs are the likely cause, so their blocks are set apart first.
        moved = found.moved if found.differs else found.hinted
        around = [h for at in moved for h in (at - 1, at) if floor < h < high.height]
        if around and track.holding.asset != NATIVE:
            return Probe(track, around[(len(around) - 1) // 2])
        if found.differs and floor + 1 < high.height and not self._limits.is_resting(track.holding):
            return Probe(track, _roundest(floor + 1, high.height - 1))
        return None

    def _conclude(self, stretch: Stretch, found: _Compared) -> Wanted | None:
        """Of a stretch that cannot be made shorter."""
        track, known, low, high = stretch
        if found.differs and not self._limits.is_resting(track.holding):
            for end in (high, low) if self._evm else ():
                if not end.rechecked and end in track.readings:
                    return Recheck(track, end)
            if high.suspects != [] and not (found.hinted and stretch.is_one_block):
                return stretch
        was_empty = high.opened and not low.balance
        if found.differs and low.anchor_until and not (self._evm or was_empty):
            track.drop(low)  # the listing may have been wrong
            return None
        never_moved = known.first_balance in (None, high.balance) and low.balance == high.balance
        spam = never_moved and found.one_way and stretch.is_one_block
        self._accept(stretch, Verdict(found.differs, spam and track.holding.asset != NATIVE))
        return None

    def _accept(self, stretch: Stretch, verdict: Verdict, idle: bool = False) -> None:
        _, _, low, high = stretch
        if low.anchor_until:
            low.anchor_until, low.verdict = 0, Verdict()
        if idle and low.verdict and low.height < high.height:
            earlier = low.verdict.repeats
            verdict = verdict._replace(repeats=low.height if earlier is None else earlier)
        high.verdict = verdict

    def _read_profiles(self, connection: Connection, wallets: list[str]) -> None:
        if wallets:
            self._profiles |= connection.execute(_PROFILES, [self._chain_id, wallets]).fetchall()

    def _claim(self, connection: Connection, holding: Holding) -> Span | None:
        """The newest stretch in which every block gave the holding's entries."""
        wallet, asset, _ = holding
        if wallet not in self._profiles:
            self._read_profiles(connection, [wallet])
        if (key := (self._profiles[wallet], self._evm and asset == NATIVE)) not in self._claims:
            cursor = connection.cursor(row_factory=dict_row)
            asked = asked_for(self._chain_id, wallet, asset, None)
            row = cursor.execute(POSTED_CLAIM, asked, prepare=True).fetchone()
            self._claims[key] = Claim.of(row).span if row else None
        return self._claims[key]


def _roundest(first: int, last: int) -> int:
    """The height with the most trailing zero bits, so that many searches ask for the same."""
    shift = max(((first - 1) ^ last).bit_length() - 1, 0)
    return last >> shift << shift
