"""Whatever happens to a chain, each claim is exactly what its blocks prove, taken one by one."""

from random import Random

import pytest
from psycopg.sql import SQL, Literal

from prism_domain.coverage import claims
from prism_domain.coverage.spans import spans_of
from tests.support.happenings import ASKED, WALLETS, Happenings


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.long
def test_claims_agree_with_the_blocks_over_reorgs_repairs_rules_history_and_retention(
    stack, store, seed
):
    chain = Happenings(stack, store, Random(seed))
    for step in range(70):
        happened = chain.step()
        for wallet in (None, *WALLETS):
            for names in ASKED:
                least, most = (chain.proven(wallet, names, at_most) for at_most in (False, True))
                claimed = chain.claimed(wallet, names)
                assert not (least - claimed) | (claimed - most), (step, happened, wallet, names)
    assert {"fold", "expire", "search"} <= set(chain.log)


def test_any_range_of_versions_is_put_together_from_its_runs(store):
    versions, pick = [*range(200), *range(4000, 4200), *range(5000, 20_000, 97)], Random(0)
    for size in 1, 64, 4096:
        store.connection.execute(
            SQL("""INSERT INTO coverage SELECT 0, {row}, 'ingest', range_agg(int8range(v, v + 1))
            FROM unnest(%s::int8[]) v GROUP BY 2""").format(
                row=claims.rules_row(SQL("v / {size} * {size}").format(size=Literal(size)), size)
            ),
            [versions],
        )
    edges = [0, 1, 63, 64, 65, 128, 4095, 4096, 4097, 8192, 2**31]
    for _ in range(200):
        first, end = sorted(pick.choice(pick.choice([edges, versions])) for _ in range(2))
        query = SQL("SELECT ") + claims.heights_under(0, first, end)
        found = spans_of(store.connection.execute(query).fetchone()[0])
        heights = [height for low, high in found for height in range(low, high + 1)]
        assert heights == [version for version in versions if first <= version < end]
