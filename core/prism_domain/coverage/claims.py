"""What can be claimed of some projections, for everyone or for a wallet.

Over the projections that are asked for, that is

    everyone + (the list * the heights at which the wallet was on it) + the wallet's own history

What retention has kept counts as the list's. Heights that were searched by address count only for
rows that move money, and only as far as they are reconciled.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, LiteralString, NamedTuple

from psycopg.sql import SQL, Composable, Composed
from psycopg.sql import Literal as Quoted

from prism_core import topics
from prism_core.chain import ALL, BY_ADDRESS, COUNTS, PARENT_LINKS, WATCHED
from prism_core.evm_coin import COIN_LOGS
from prism_core.family import EVM_FAMILY, SOLANA_FAMILY, family_of
from prism_core.pb.pipeline_pb2 import ControlRecord
from prism_decode.projections import balance_changes, evm_internal_transfers, large_transfers
from prism_domain.coverage.by_address import unreconciled
from prism_domain.coverage.grants import (
    CHAIN,
    CHECKED,
    FORGOTTEN,
    HISTORY,
    KEPT,
    ROWS,
    RULES,
    SEARCHED,
    THIS_CHAIN,
    UNPOSTED,
    Subject,
    grant,
    read,
)
from prism_domain.coverage.plans import planned_as
from prism_domain.coverage.spans import Span, inside, multirange, spans_of, united, without
from prism_domain.store.chain_tables import is_of_family
from prism_runtime.postgres.compose import Part, joined, sql
from prism_runtime.postgres.connection import Connection

Scope = Literal["all", "watched", "unknown"]
HistoryProof = Literal["raw blocks", "search by address"]
UNKNOWN = "unknown"
RAW_BLOCKS: HistoryProof = "raw blocks"
ADDRESS_SEARCH: HistoryProof = "search by address"

RAW_BATCH = -1
"""The batch of a segment that was read from raw blocks, for all of its request's wallets."""

_LARGE, _BALANCES = large_transfers.PROJECTION.name, balance_changes.PROJECTION.name
_THRESHOLD = {SOLANA_FAMILY: "large_transfer_lamports", EVM_FAMILY: "evm_large_transfer_wei"}
_LOOKBACK = "lookback"
# A missing row of these shows in a balance.
_MONEY = sql(
    "ARRAY[{names}]::text[]",
    names=joined(
        Quoted(topic.kind)
        for topic in (
            topics.ASSET_TRANSFER,
            topics.BALANCE_CHANGE,
            topics.EVM_TOKEN_TRANSFER,
            topics.EVM_INTERNAL_TRANSFER,
            topics.EVM_WITHDRAWAL,
        )
    ),
)

# Each height is granted to its version, and to the runs of 64 and of 4,096 that hold the version.
# So any range of versions is the union of a few rows, however often the list has changed.
_SIZES = (1, 64, 4096)
_NO_END = 2**31


class Blocks(NamedTuple):
    """Some that were decoded alike."""

    heights: Any
    rules_version: int
    projections: list[str]
    scope: str
    proof: str
    origin: str
    balance_changes: str | None
    threshold: str | None
    lookback: bytes | None
    """Its control record, if the version is one."""


# The last block of a span may lie above it, where the span is only of skipped heights. A block that
# names a parent below a stored one speaks for nothing below that. One that was found by address
# speaks only for the wallets that were asked for.
_UNGRANTED = """
WITH alike AS (
    SELECT range_agg(span * int8range(least(first, height), height, '[]')) AS heights,
        least(CASE proof WHEN 'by address' THEN asked_version END, rules_version) AS rules_version,
        projections, scope, proof, origin
    FROM unnest({complete} + %(also)s::int8multirange - {checked}) span, LATERAL (
        SELECT *, greatest(parent, lag(height) OVER (ORDER BY height)) + 1 AS first
        FROM block_checks WHERE chain_id = {chain} AND height >= lower(span) AND height <= coalesce(
            (SELECT min(height) FROM block_checks
            WHERE chain_id = {chain} AND height >= upper(span) - 1), upper(span))) c
    WHERE whole GROUP BY 2, 3, 4, 5, 6
)
SELECT heights, rules_version, projections, scope, coalesce(nullif(proof, ''), (
        SELECT CASE WHEN uncounted THEN {parent_links} ELSE {counts} END
        FROM chains WHERE chain_id = {chain})) AS proof,
    origin, v.balance_changes, CASE WHEN v.lookback THEN v.record END AS lookback,
    coalesce(
        (SELECT {threshold} {configured} AND version <= v.version ORDER BY version DESC LIMIT 1),
        (SELECT {threshold} {configured} AND version > v.version ORDER BY version LIMIT 1)
    )::text AS threshold
FROM alike LEFT JOIN rule_versions v ON v.version = rules_version
"""
_CONFIGURED = SQL("FROM rule_versions WHERE large_transfer_lamports IS NOT NULL")
_UNGRANTED_OF = {
    family: sql(
        _UNGRANTED,
        chain=THIS_CHAIN,
        complete=read(THIS_CHAIN, CHAIN),
        checked=read(THIS_CHAIN, CHECKED),
        parent_links=Quoted(PARENT_LINKS),
        counts=Quoted(COUNTS),
        threshold=column,
        configured=_CONFIGURED,
    ).as_string()
    for family, column in _THRESHOLD.items()
}


def grant_blocks(connection: Connection, chain_id: int, also: Iterable[Span] = ()) -> list[Span]:
    """Grants the heights that the complete range has newly reached, and returns them."""
    asked = {"chain": chain_id, "also": multirange(also)}
    granted, family = defaultdict[Subject, list[Span]](list), family_of(chain_id)
    for blocks in planned_as(Blocks, connection, _UNGRANTED_OF[family], asked):
        if blocks.lookback is not None:  # it may have kept a stored block's own threshold
            own = ControlRecord.FromString(blocks.lookback).lookback.configuration
            blocks = blocks._replace(threshold=getattr(own, _THRESHOLD[family]))
        for subject in _subjects(blocks):
            granted[subject] += spans_of(blocks.heights)
    grant(connection, chain_id, granted)
    return united(granted[Subject(CHECKED, PARENT_LINKS)])


def rules_subjects(version: int) -> list[str]:
    return [f"{RULES} {size} {version // size * size:010}" for size in _SIZES]


def _subjects(blocks: Blocks) -> Iterator[Subject]:
    yield from (Subject(CHECKED, proof) for proof in {PARENT_LINKS, blocks.proof})
    if blocks.proof == BY_ADDRESS:
        yield Subject(SEARCHED, "")
    how = blocks.origin if blocks.lookback is None else _LOOKBACK
    yield from (Subject(name, how) for name in rules_subjects(blocks.rules_version))
    for projection in ("blocks", *blocks.projections):  # a manifest does not list itself
        scope, proof = blocks.scope or UNKNOWN, "manifest"
        if projection == _LARGE:
            if not (blocks.threshold and blocks.scope):
                continue
            proof = blocks.threshold  # it is complete for this threshold, and any higher
        elif projection == _BALANCES:
            if blocks.balance_changes not in (ALL, WATCHED):
                continue
            scope = blocks.balance_changes if scope == ALL else scope
        elif projection == COIN_LOGS:
            projection = evm_internal_transfers.PROJECTION.name
        yield Subject(f"{ROWS} {scope} {projection}", proof)


_RULES_ROW = "({rules} || ' ' || {size} || ' ' || lpad(({version})::text, 10, '0'))"
_ALIGNED = """int8multirange(int8range(
    least((low + {size} - 1) / {size}, high / {size}) * {size}, high / {size} * {size}))"""
_UNDER = """(
SELECT coalesce(range_agg(held.heights), int8multirange())
FROM (VALUES {versions}) asked (low, high, lookback),
    LATERAL (VALUES {levels}) level (size, versions), unnest(versions) part, LATERAL (
        SELECT heights FROM coverage WHERE chain_id = {chain} AND (proof = {lookback}) = lookback
            AND subject >= {first} AND subject < {beyond} OFFSET 0) held)"""


def rules_row(version: Composable, size: Part = 1) -> Composed:
    return sql(_RULES_ROW, rules=Quoted(RULES), size=size, version=version)


def heights_under(
    chain: Part, first: Part, end: Part = _NO_END, lookbacks: bool = True
) -> Composed:
    """SQL for the heights that were decoded under the versions from `first` until before `end`.

    With `lookbacks`, also under any lookback from `first` on, since those keep former wallets.
    """
    aligned = [*(sql(_ALIGNED, size=size) for size in _SIZES), SQL("int8multirange()")]
    row = "({first}::int8, coalesce({end}::int8, {no_end}), {lookback})"
    ends = {False: end, True: _NO_END} if lookbacks else {False: end}
    return sql(
        _UNDER,
        chain=chain,
        lookback=Quoted(_LOOKBACK),
        versions=joined(
            sql(row, first=first, end=high, no_end=_NO_END, lookback=lookback)
            for lookback, high in ends.items()
        ),
        levels=joined(
            sql("({size}, {own} - {larger})", size=size, own=own, larger=larger)
            for size, own, larger in zip(_SIZES, aligned, aligned[1:], strict=False)
        ),
        first=rules_row(SQL("lower(part)"), "size"),
        beyond=rules_row(SQL("upper(part)"), "size"),
    )


_EVERY_VERSION = {"lowest": rules_row(Quoted(0)), "beyond": rules_row(Quoted(_NO_END))}

# Each branch of the last condition has a partial index.
_ENTRIES = """watched_addresses w WHERE w.address IN ({wallets}) AND w.chain_id IN (0, {chain})
    AND (w.removed IS NULL OR w.removed IS NOT NULL)"""


def watched_heights(chain: Part, wallets: Composable) -> Composed:
    """SQL for the heights at which any of the wallets was on the list."""
    return sql(
        "(SELECT coalesce(range_agg({under}), int8multirange()) FROM {entries})",
        under=heights_under(chain, SQL("w.added"), SQL("w.removed")),
        entries=sql(_ENTRIES, chain=chain, wallets=wallets),
    )


SEGMENT_OF_ENTRY = sql(
    """s.request = h.request AND s.batch IN ({raw}, h.batch)
    AND (w.removed IS NULL OR s.listed_at < w.removed)""",
    raw=RAW_BATCH,
)
SEGMENT_HEIGHTS = read(SQL("s.chain_id"), sql("{history} || ' ' || s.id", history=Quoted(HISTORY)))
SEGMENT_FROM = sql(
    """coalesce((SELECT lower(part) FROM unnest({heights} - {forgotten}) part
    WHERE part @> s.last), s.last + 1)""",
    heights=SEGMENT_HEIGHTS,
    forgotten=read(SQL("s.chain_id"), FORGOTTEN),
)
"""The segment `s` counts from its top down to the first block that the tables do not hold whole."""

# A block that ingest replaced after the wallet was removed has not been looked at for it.
_OWN_HISTORY = """
SELECT s.batch = {raw} AS raw, s.final,
    int8multirange(int8range({segment_from}, s.last + 1)) * int8multirange(int8range(0, {end}))
        - CASE WHEN w.removed IS NULL OR s.final THEN int8multirange() ELSE {since_removal} END
        AS heights
FROM history_wallets h, history_segments s, {entries}
    AND h.entry = w.id AND {of_entry} AND s.chain_id = {chain} AND s.projections @> {projections}
"""


def own_history(chain: Part, wallets: Composable, projections: Composable) -> Composed:
    """A query for the `heights` of each of the wallets' segments, and if it is `raw` or `final`."""
    return sql(
        _OWN_HISTORY,
        raw=RAW_BATCH,
        segment_from=SEGMENT_FROM,
        end=sql("coalesce(upper({a} + {b}), 0)", a=read(chain, CHAIN), b=read(chain, KEPT)),
        since_removal=heights_under(chain, SQL("w.removed"), lookbacks=False),
        entries=sql(_ENTRIES, chain=chain, wallets=wallets),
        of_entry=SEGMENT_OF_ENTRY,
        chain=chain,
        projections=projections,
    )


def rows_of(
    chain: Part, scope: str, projection: Composable, proof: LiteralString = "true"
) -> Composed:
    """SQL for the complete heights in which a projection ran with this scope."""
    subject = sql("{rows} || {projection}", rows=Quoted(f"{ROWS} {scope} "), projection=projection)
    return sql("({held} * {chain})", held=read(chain, subject, proof), chain=read(chain, CHAIN))


def _kept_rows_of(chain: Part, projection: Composable) -> Composed:
    """Where blocks are stored again, their own grants speak: they may be of other rules."""
    subject = sql("{kept} || {projection}", kept=Quoted(f"{KEPT} "), projection=projection)
    return sql(
        "({held} - {checked} * {chain})",
        held=read(chain, subject, _LOW_ENOUGH),
        checked=read(chain, CHECKED),
        chain=read(chain, CHAIN),
    )


# OFFSET 0 makes each step run once, however often later ones use it. A block that history has
# published again is live by itself, and no reason to cut a part of that history in two.
_CLAIM = """
SELECT lower(span) AS first, upper(span) - 1 AS last, listed && span AS listed,
    unknown && span AS unknown, (
        SELECT range_agg(part) FROM unnest(live * int8multirange(span)) part
        WHERE upper(part) = upper(span) OR NOT part <@ own) AS live,
    raw * int8multirange(span) AS raw, own * int8multirange(span) AS own,
    (coalesce(final, int8multirange()) + {kept_final}) * int8multirange(span) AS final,
    searched * int8multirange(span) AS searched,
    lower({unreconciled} * int8multirange(span)) AS unreconciled
FROM (
    SELECT {threshold} AS threshold, {watched} AS watched, {searched} AS searched OFFSET 0) asked,
    LATERAL (
        SELECT range_intersect_agg(everyone + listed + unknown) - CASE
            WHEN {of_money} THEN int8multirange() ELSE searched END AS live,
            range_agg(listed) AS listed, range_agg(unknown) AS unknown
        FROM unnest({projections}) projection, LATERAL (
            SELECT {everyone} AS everyone, ({listed} + {kept}) * watched AS listed,
                {unknown} AS unknown OFFSET 0) scopes) stored,
    LATERAL (
        SELECT coalesce(range_agg(heights), int8multirange()) AS own,
            range_agg(heights) FILTER (WHERE raw) AS raw,
            range_agg(heights) FILTER (WHERE final) AS final
        FROM ({history}) segments) history,
    unnest(live + own - {unposted}) span
ORDER BY (lower(span) <= {upto}) IS TRUE DESC, span DESC LIMIT 1
"""
_LOW_ENOUGH = (
    "CASE WHEN held.proof ~ '^[0-9]+$' THEN held.proof::numeric <= threshold ELSE true END"
)
_NO_HISTORY = SQL("SELECT true AS raw, true AS final, int8multirange() AS heights WHERE false")


def claim_query(
    chain: Composable,
    projections: Composable,
    upto: Composable,
    wallet: Composable | None = None,
    posted: bool = False,
) -> Composed:
    """For the newest unbroken range, or the newest that starts at or before `upto`.

    It gives no row if nothing is covered, and else one for `Claim.of`. With `posted`, it is
    for the wallet's entries, which only the blocks that were decoded with it on the list have.
    """
    projection, nothing = SQL("projection"), SQL("int8multirange()")
    unposted = sql("({a} + {b})", a=read(chain, UNPOSTED), b=read(chain, FORGOTTEN))
    everyone = rows_of(chain, ALL, projection, _LOW_ENOUGH)
    return sql(
        _CLAIM,
        threshold=_threshold_now(chain),
        watched=watched_heights(chain, wallet) if wallet else SQL("'{[0,)}'::int8multirange"),
        projections=projections,
        everyone=sql("{all} * watched", all=everyone) if posted else everyone,
        unposted=unposted if posted else nothing,
        searched=read(chain, SEARCHED),
        of_money=Quoted(True) if posted else sql("{p} && {money}", p=projections, money=_MONEY),
        unreconciled=unreconciled(chain, wallet),
        kept=_kept_rows_of(chain, projection) if wallet else nothing,
        kept_final=read(chain, KEPT) if wallet else nothing,
        listed=rows_of(chain, WATCHED, projection, _LOW_ENOUGH),
        unknown=nothing if wallet else rows_of(chain, UNKNOWN, projection),
        history=own_history(chain, wallet, projections) if wallet else _NO_HISTORY,
        upto=upto,
    )


def _threshold_now(chain: Composable) -> Composed:
    by_family = (
        sql("WHEN {is_its} THEN {column}", is_its=is_of_family(chain, family), column=column)
        for family, column in _THRESHOLD.items()
    )
    latest = "(SELECT CASE {by_family} END {configured} ORDER BY version DESC LIMIT 1)"
    return sql(latest, by_family=joined(by_family, " "), configured=_CONFIGURED)


def scope_of(row: Mapping[str, Any] | None) -> Scope:
    """The weakest in the range that `claim_query` gave."""
    return "unknown" if not row or row["unknown"] else "watched" if row["listed"] else "all"


class Claim(NamedTuple):
    span: Span
    scope: Scope = "all"
    history: Mapping[Span, HistoryProof] = {}
    """The parts that rest on a wallet's own history."""
    final: Sequence[Span] = ()
    """Parts that the node gave as final, though few of their blocks are stored."""
    covers: Sequence[str] = ()
    """The kinds of row that it holds for, where some are optional."""
    searched: Sequence[Span] = ()
    """The parts that ingest searched by address."""
    unreconciled: int | None = None
    """The first height of those that the balances have yet to bear out."""

    def granted(self) -> "Claim | None":
        """What a reader may be told."""
        first, last = self.span
        last = last if self.unreconciled is None else min(last, self.unreconciled - 1)
        return self._replace(span=Span(first, last), unreconciled=None) if first <= last else None

    def shared_with(self, later: "Claim | None") -> "Claim | None":
        if not (later and (spans := inside([self.span], later.span))):
            return None
        return later._replace(
            span=spans[0],
            scope=min(self.scope, later.scope, key=("unknown", "watched", "all").index),
            covers=[kind for kind in later.covers if kind in self.covers],
        )

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Claim":
        """Where two proofs overlap, the stronger is named."""
        span, own, raw = Span(row["first"], row["last"]), spans_of(row["own"]), spans_of(row["raw"])
        live = spans_of(row["live"])
        history = dict.fromkeys(without(raw, live), RAW_BLOCKS)
        history |= dict.fromkeys(without(own, [*live, *raw]), ADDRESS_SEARCH)
        scope = "watched" if history else scope_of(row)
        final, searched = spans_of(row["final"]), spans_of(row["searched"])
        return cls(span, scope, history, final, (), searched, row["unreconciled"])


# An old block that is fetched again gets today's rules, so the first must also lie past the last
# of earlier ones.
_WATCHED_FROM = """(
SELECT lower(heights - int8multirange(int8range(0, earlier)))
FROM coverage, (SELECT coalesce((
    SELECT upper(heights) FROM coverage WHERE chain_id = {chain} AND proof = 'ingest'
        AND subject >= {lowest} AND subject < {added} ORDER BY subject DESC LIMIT 1), 0)
    OFFSET 0) before (earlier)
WHERE chain_id = {chain} AND proof = 'ingest' AND subject >= {added} AND subject < {beyond}
    AND upper(heights) > earlier
ORDER BY subject LIMIT 1)"""


def watched_from(chain: Composable, added: Composable) -> Composed:
    """SQL for the first height that ingest brought under this version, or a later one."""
    return sql(_WATCHED_FROM, chain=chain, added=rules_row(added), **_EVERY_VERSION)
