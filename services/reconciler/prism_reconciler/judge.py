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
from prism_domain.coverage.spans import Span
from prism_domain.ledger.claim import POSTED_CLAIM, asked_for
from prism_domain.ledger.entry import TOKEN_ACCOUNTS, Holding
from prism_domain.ledger.settlement import DIFFERENCES, IN_STRETCH
from prism_reconciler.readings import Reading, Readings, Track, Verdict
from prism_reconciler.stored import Block
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

MOST_CALLS = 80
"""For one holding's differences. A balance that grows in every block would take them all."""

_REST_SECONDS = 600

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
        WHERE address = a.wallet AND removed IS NULL LIMIT 1), false) AS has_history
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
)
_COMPARE = """
SELECT EXISTS ({differences}) AS differs,
    ARRAY(SELECT DISTINCT height FROM entries WHERE {within} ORDER BY 1 LIMIT 50) AS moved,
    ARRAY(SELECT DISTINCT height FROM entries WHERE {within} AND stated IS NULL AND %(chain)s > 0
        ORDER BY 1 LIMIT 50) AS hinted
FROM json_to_recordset(%(stretches)s::json) s (
    place int, holding int8, low int8, low_balance numeric, high int8, balance numeric)
ORDER BY place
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


class Stretch(NamedTuple):
    track: Track
    known: _Known
    low: Reading
    high: Reading

    @property
    def is_one_block(self) -> bool:
        return self.low.height >= self.high.block.parent


class Probe(NamedTuple):
    """Ask for the holding's balance after this height; on Solana, for a final one from there on."""

    track: Track
    height: int


class Judge:
    def __init__(self, chain_id: int, readings: Readings) -> None:
        self._chain_id, self._readings = chain_id, readings
        self._evm = family_of(chain_id) is EVM_FAMILY
        differences = DIFFERENCES[family_of(chain_id)]
        self._compare = sql(_COMPARE, differences=differences, within=IN_STRETCH).as_string()
        self._resting: dict[Holding, float] = {}
        self._claims: dict[tuple[str, bool], Span | None] = {}
        self._profiles: dict[str, str] = {}
        self.floor = -1
        """No node has the state up to here."""

    def rest(self, holding: Holding) -> None:
        """For one whose differences have used calls up, and turned nothing up."""
        now = time.monotonic()
        self._resting = {each: at for each, at in self._resting.items() if at > now}
        self._resting[holding] = now + _REST_SECONDS

    def judge(self, connection: Connection, through: int) -> list[Probe | Stretch]:
        """Gives verdicts up to this height. Returns the probes and searches that others need."""
        if not (tracks := [track for track in self._readings if track.unjudged(through)]):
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
        wanted: list[Probe | Stretch] = []
        stretches: list[Stretch] = []
        for track, known in pairs:
            for found in self._stretches(connection, track, known, through):
                if isinstance(found, Probe):
                    wanted.append(found)
                else:
                    stretches.append(found)
        for stretch, outcome in zip(stretches, self._compared(connection, stretches), strict=True):
            if stretch.low.dropped or stretch.high.dropped:  # it is another stretch now
                continue
            if more := self._decide(connection, stretch, *outcome):
                stretch.track.disputed_at = stretch.track.disputed_at or time.monotonic()
                wanted.append(more)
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
            if probe := self._open(connection, track, known, through):
                yield probe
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
    ) -> Probe | None:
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
            floor = max(self.floor, track.floor)
            for height in (start, (known.first_moved or 0) - 1) if self._evm else ():
                if floor < height < readings[0].height and height >= start:
                    return Probe(track, height)
            if not readings[0].unfinalized:
                readings[0].verdict = Verdict()
            elif track.has_final_after(readings[0]):
                readings[0].make_anchor()
            else:
                return Probe(track, readings[0].height)
        return None

    def _reach_back(self, connection: Connection, holding: Holding, known: _Known) -> None:
        """History can take a wallet's range below its first observation."""
        if not known.has_history or known.first is None or self._readings.find(holding, past=True):
            return
        if (
            claim := self._claim(connection, holding)
        ) and self.floor < claim.first - 1 < known.first:
            block = Block(known.first, known.first_hash or "", known.first - 1)
            first = Reading(block, int(known.first_balance or 0))
            self._readings.track(holding, past=True).add(first)

    def _compared(
        self, connection: Connection, stretches: Sequence[Stretch]
    ) -> list[tuple[bool, list[int], list[int]]]:
        """Whether each differs, and the heights of its entries, and of those with no amount."""
        found: list[tuple[bool, list[int], list[int]]] = [
            (low.balance != high.balance, [], []) for _, _, low, high in stretches
        ]
        moving = [
            {"place": place, "holding": known.id, "low": low.height, "high": high.height}
            | {"low_balance": low.balance, "balance": high.balance}
            for place, (_, known, low, high) in enumerate(stretches)
            if known.first_moved is not None
        ]
        asked = {"chain": self._chain_id, "stretches": msgspec.json.encode(moving).decode()}
        rows = connection.execute(self._compare, asked, prepare=True) if moving else ()
        for each, row in zip(moving, rows, strict=True):
            found[each["place"] or 0] = row
        return found

    def _decide(
        self,
        connection: Connection,
        stretch: Stretch,
        differs: bool,
        moved: list[int],
        hinted: list[int],
    ) -> Probe | Stretch | None:
        track, known, low, high = stretch
        unchanged = low.balance == high.balance
        if not differs and (not hinted or stretch.is_one_block):
            self._accept(stretch, Verdict(), idle=not moved)
            return None
        claim = self._claim(connection, track.holding)
        floor = max(low.height, self.floor, track.floor)
        if not claim or claim.last < high.height:  # the wallet has left the list
            track.drop(high)
        elif high.unfinalized:  # it may be of another block, so only a final balance can differ
            if not track.has_final_after(high):
                return Probe(track, high.height)
            track.drop(high)
        elif low.height < claim.first - 1:
            if low.anchor_until:
                track.drop(low)
            elif self._evm and floor < claim.first - 1 < high.height:
                return Probe(track, claim.first - 1)
            else:  # it was not watched throughout, so a difference is no news
                self._accept(stretch, Verdict())
        elif known.spam and unchanged:
            self._accept(stretch, Verdict(differs, spam=True))
        else:
            return self._inquire(
                stretch, differs, moved if differs else hinted, bool(hinted), floor
            )
        return None

    def _inquire(
        self, stretch: Stretch, differs: bool, moved: list[int], hinted: bool, floor: int
    ) -> Probe | Stretch | None:
        track, known, low, high = stretch
        if track.calls - track.failures >= MOST_CALLS:
            self.rest(track.holding)
        resting = self._resting.get(track.holding, 0) > time.monotonic()
        is_token = self._evm and track.holding.asset != NATIVE
        if self._evm and not stretch.is_one_block:
            # A token's own logs are the likely cause, so their blocks are set apart first.
            around = [h for at in moved for h in (at - 1, at) if floor < h < high.height]
            if is_token and around:
                return Probe(track, around[(len(around) - 1) // 2])
            if differs and not resting and floor + 1 < high.height:
                return Probe(track, _roundest(floor + 1, high.height - 1))
        explained = hinted and stretch.is_one_block
        if differs and not (resting or explained) and high.suspects != []:
            return stretch
        was_empty = high.opened and not low.balance
        if differs and low.anchor_until and not (self._evm or was_empty):
            track.drop(low)  # the listing may have been wrong
            return None
        never_moved = known.first_balance in (None, high.balance) and low.balance == high.balance
        self._accept(stretch, Verdict(differs, is_token and stretch.is_one_block and never_moved))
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
