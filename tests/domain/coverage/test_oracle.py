"""The queries that `coverage` replaces claim the same blocks as it does."""

from random import Random

import psycopg
import pytest
from psycopg.sql import SQL

from tests.domain.coverage.oracle.history import CLAIMS_SQL
from tests.domain.coverage.oracle.ranges import covered_range
from tests.support.happenings import ASKED, WALLETS, Happenings

# What their triggers and columns held.
_AS_THEY_WERE = """
CREATE SCHEMA oracle;
CREATE VIEW oracle.chains AS SELECT * FROM chains JOIN watermarks USING (chain_id);
CREATE VIEW oracle.block_checks AS
SELECT c.*, coalesce(v.lookback, false) AS lookback,
    coalesce(v.balance_changes, '') AS balance_changes,
    (rules_version, projections, scope, proof) IS DISTINCT FROM (lag(rules_version) OVER below,
        lag(projections) OVER below, lag(scope) OVER below, lag(proof) OVER below) AS edge
FROM block_checks c LEFT JOIN rule_versions v ON version = rules_version
WINDOW below AS (PARTITION BY chain_id ORDER BY height);
CREATE VIEW oracle.history_segments AS
SELECT *, (SELECT retained_from FROM chains) AS kept_from FROM history_segments;
CREATE VIEW oracle.history_blocks AS
SELECT b.*, coalesce(whole AND scope <> '' AND rules_version >= request
    AND c.projections @> s.projections, false) AS met
FROM history_blocks b JOIN history_segments s ON s.id = segment
LEFT JOIN block_checks c ON (c.chain_id, c.height) = (b.chain_id, b.height);
SET search_path = oracle, public; SET jit = off
"""
_COVERED = covered_range(
    chain=SQL("0"),
    projections=SQL("%(projections)s::text[]"),
    wallet=SQL("%(wallet)s::text"),
    upto=SQL("%(upto)s::bigint"),
)


def as_before(old, wallet, names):
    asked, heights, upto = {"chain": 0, "wallet": wallet, "projections": names}, set(), None
    while (row := old.execute(_COVERED, asked | {"upto": upto}).fetchone()) and row[
        0
    ] not in heights:
        heights.update(range(row[0], row[1] + 1))
        upto = row[0] - 1
    for first, _, _, last in old.execute(CLAIMS_SQL, asked):
        heights.update(range(first, last + 1))
    return heights


@pytest.mark.parametrize("seed", range(10))
def test_both_agree(stack, store, seed):
    """Skipped slots went with the block before them, and now go with the block after."""
    chain = Happenings(stack, store, Random(seed), folding=False)
    with psycopg.connect(stack.settings.database, autocommit=True) as old:
        old.execute(_AS_THEY_WERE)
        for step in range(60):
            happened = chain.step()
            for wallet in (None, *WALLETS):
                for names in ASKED[:2]:
                    differing = chain.claimed(wallet, names) ^ as_before(old, wallet, names)
                    assert not differing & chain.blocks.keys(), (step, happened, wallet, names)
