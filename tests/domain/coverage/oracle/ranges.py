"""The part of a chain's complete range in which some projections, and a wallet, were looked for.

Blocks form runs of equal rules version, projections, scope and proof, and each run starts at an
`edge`. Runs can be many, but they are of few kinds, a kind being those values less the version.
So each kind takes a few index probes. Where its cover depends on the version, as for a listed
wallet or a lowered threshold, the kind is split into buckets of versions: each takes one probe, and
only one in which the cover changes is walked.
"""

from typing import LiteralString

from psycopg.sql import SQL, Composable, Composed, Literal

from prism_core.chain import ALL, NONE, SOLANA, WATCHED
from prism_decode.projections import balance_changes, large_transfers
from prism_runtime.postgres.compose import sql

VERSIONS_A_BUCKET = 2048
"""An index of block_checks has this number in it."""

# One index has `height + 0` and the other `height - 0`, so the planner cannot search the wrong
# one, or the primary key, for a rare kind.
_EDGES = """
FROM block_checks b WHERE b.chain_id = {chain} AND b.edge
    AND (b.projections, b.scope, b.proof) = (k.projections, k.scope, k.proof)"""
_OF_PART = "{edges} AND (b.lookback, b.balance_changes) = (k.lookback, k.balance_changes)"
_OF_BUCKET = "{of_part} AND b.rules_version / {size} = k.bucket"

# The first release stated no scope, and never filtered an EVM block.
_SCOPE = "CASE WHEN scope = '' AND {chain} > 0 THEN {all} ELSE scope END"

# `covers` is null for a kind, or a bucket, whose runs differ by their version.
_SEEK = """(
SELECT {end}(height) FROM (
    SELECT (SELECT {end}(b.height + 0) {edges} AND b.height + 0 BETWEEN {low} AND {high})
    FROM kinds k WHERE k.covers = {covered}
    UNION ALL
    SELECT (SELECT {end}(b.height - 0) {of_bucket} AND b.height - 0 BETWEEN {low} AND {high}
        AND coalesce(k.covers, k.versions @> b.rules_version) = {covered})
    FROM buckets k WHERE k.by_version AND k.covers IS DISTINCT FROM NOT {covered}
) nearest (height))"""

# The version since which the threshold was never higher than it is, or null if it never was.
_LOWERED = """
WITH thresholds AS (
    SELECT version, CASE WHEN {chain} = {solana}
        THEN large_transfer_lamports ELSE evm_large_transfer_wei END AS amount
    FROM rule_versions WHERE large_transfer_lamports IS NOT NULL AND {of_large})
SELECT min(version) AS lowered FROM thresholds WHERE version > (
    SELECT max(version) FROM thresholds
    WHERE amount > (SELECT amount FROM thresholds ORDER BY version DESC LIMIT 1))"""

# OFFSET 0 makes each step run once, however often later ones use it.
_RANGE = """
WITH RECURSIVE seen AS (
    (SELECT projections, scope, proof FROM block_checks WHERE chain_id = {chain} AND edge
    ORDER BY 1, 2, 3 LIMIT 1)
    UNION ALL
    SELECT later.* FROM seen, LATERAL (
        SELECT projections, scope, proof FROM block_checks WHERE chain_id = {chain} AND edge
            AND (projections, scope, proof) > (seen.projections, seen.scope, seen.proof)
        ORDER BY 1, 2, 3 LIMIT 1) later
), listed AS MATERIALIZED (
    SELECT range_agg(int4range(added, removed)) AS live, range_agg(int4range(added, NULL)) AS ever
    FROM watched_addresses WHERE address = {wallet} AND chain_id IN (0, {chain})
        AND (removed IS NULL OR removed IS NOT NULL)
), kinds AS MATERIALIZED (
    SELECT *, {scope} AS meant, CASE
        WHEN NOT projections @> {projections} OR {of_large} AND scope = '' THEN false
        WHEN {wallet} IS NULL OR {scope} = {all} AND NOT {of_balances}
            THEN CASE WHEN lowered IS NULL THEN true END
        WHEN scope <> {all} AND (scope <> {watched} OR ever IS NULL) THEN false END AS covers
    FROM seen, listed, ({lowered}) threshold
), parts AS MATERIALIZED (
    SELECT projections, scope, proof, lookback, balance_changes, covers IS NULL AS by_version, CASE
        WHEN {of_balances} AND balance_changes NOT IN ({all}, {watched}) THEN int4multirange()
        WHEN {wallet} IS NULL OR scope = {all} AND (balance_changes = {all} OR NOT {of_balances})
            THEN int4multirange(int4range(NULL, NULL))
        ELSE coalesce(CASE WHEN lookback THEN ever ELSE live END, int4multirange())
    END * int4multirange(int4range(lowered, NULL)) AS versions
    FROM kinds, unnest(ARRAY[false, true]) lookback,
        unnest(ARRAY['', {none}, {watched}, {all}]) balance_changes
    WHERE covers IS NULL OR covers AND {of_balances}
), buckets AS MATERIALIZED (
    SELECT k.*, bucket,
        CASE WHEN versions @> span THEN true WHEN NOT versions && span THEN false END AS covers
    FROM parts k,
        generate_series(
            (SELECT min(b.rules_version / {size}) {of_part}),
            (SELECT max(b.rules_version / {size}) {of_part})) bucket,
        int4range(bucket * {size}, (bucket + 1) * {size}) span
)
SELECT CASE WHEN opening = lowest THEN complete_from ELSE opening END AS complete_from,
    closing AS complete_through, scopes || CASE WHEN {of_balances} AND EXISTS (
        SELECT FROM buckets k WHERE k.balance_changes <> {all} AND (
            SELECT min(b.height - 0) {of_bucket} AND b.height - 0 >= opening) <= closing
    ) THEN ARRAY[{watched}] END AS scopes, proofs
FROM chains,
    LATERAL (
        SELECT max((SELECT max(b.height + 0) {edges} AND b.height + 0 <= (
            SELECT min(height) FROM block_checks
            WHERE chain_id = {chain} AND height >= complete_from))) AS lowest
        FROM kinds k) first_run,
    LATERAL (
        SELECT CASE WHEN {upto} >= complete_from
            THEN least(greatest({upto}, lowest), complete_through) END AS bound) asked,
    LATERAL (
        SELECT coalesce(CASE WHEN bound IS NOT NULL THEN {before_bound} END, {newest}) AS chosen
        OFFSET 0) chosen_run,
    LATERAL (
        SELECT {below} AS below, coalesce({above} - 1, complete_through) AS closing
        OFFSET 0) breaks,
    LATERAL (
        SELECT min((SELECT min(b.height + 0) {edges}
            AND b.height + 0 >= coalesce(below + 1, lowest))) AS opening
        FROM kinds k) opening_run,
    LATERAL (
        SELECT array_agg(meant) AS scopes, array_agg(proof) AS proofs FROM kinds k WHERE (
            SELECT min(b.height + 0) {edges} AND b.height + 0 >= opening) <= closing) held
WHERE chain_id = {chain} AND chosen IS NOT NULL
"""


def covered_range(
    *, chain: Composable, projections: Composable, wallet: Composable, upto: Composable
) -> Composed:
    """A query for the newest unbroken range, or the newest that starts at or before `upto`.

    Each argument is SQL; `wallet` and `upto` may be null. It gives no row if nothing is covered,
    else complete_from, complete_through, and the `scopes` and `proofs` that occur in the range.
    Balance changes that were kept for the list alone always have the scope `watched`.
    """
    edges = sql(_EDGES, chain=chain)
    of_part = sql(_OF_PART, edges=edges)
    of_bucket = sql(_OF_BUCKET, of_part=of_part, size=VERSIONS_A_BUCKET)
    large = Literal(large_transfers.PROJECTION.name)  # on both kinds of chain
    of_large = sql("({large} = ANY({projections}))", large=large, projections=projections)

    def seek(
        end: LiteralString, covered: bool, low: LiteralString, high: LiteralString
    ) -> Composed:
        ends = {"end": SQL(end), "low": SQL(low), "high": SQL(high)}
        return sql(_SEEK, edges=edges, of_bucket=of_bucket, covered=covered, **ends)

    name = Literal(balance_changes.PROJECTION.name)
    return sql(
        _RANGE,
        chain=chain,
        projections=projections,
        of_balances=sql("({name} = ANY({projections}))", name=name, projections=projections),
        of_large=of_large,
        lowered=sql(_LOWERED, chain=chain, solana=SOLANA, of_large=of_large),
        wallet=wallet,
        upto=upto,
        edges=edges,
        scope=sql(_SCOPE, chain=chain, all=Literal(ALL)),
        of_part=of_part,
        of_bucket=of_bucket,
        size=VERSIONS_A_BUCKET,
        **{value: Literal(value) for value in (ALL, WATCHED, NONE)},
        before_bound=seek("max", True, "lowest", "bound"),
        newest=seek("max", True, "lowest", "complete_through"),
        below=seek("max", False, "lowest", "chosen - 1"),
        above=seek("min", False, "chosen + 1", "complete_through"),
    )


def weakest_scope(scopes: list[str] | None) -> str:
    """A Solana block from before manifests stated their scope has an empty one."""
    if not scopes or not {ALL, WATCHED}.issuperset(scopes):
        return "unknown"
    return WATCHED if WATCHED in scopes else ALL
