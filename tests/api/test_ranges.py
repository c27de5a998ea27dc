"""A stated range holds only blocks that were decoded with what is asked for."""

import psycopg
import pytest

from prism_ops.status import report_lines
from tests.support import api_rows as rows
from tests.support.api_rows import ALICE, BOB, DEX, LENDER
from tests.support.serving import get, serve

BOTH, NO_MEMOS = ["asset-transfer", "memo"], ["asset-transfer"]
BALANCES = ["balance-change"]
KEPT_BALANCES = {1: "watched", 2: "all", 3: "none", 4: "watched", 5: "all", 6: "watched", 7: None}
LISTED = [(ALICE, 1, None), (BOB, 3, None), (DEX, 1, 2), (DEX, 4, 5)]
LOOKBACK = 6
NOTHING = (None, None)


@pytest.fixture(scope="module")
def db(shared_stack):
    with psycopg.connect(shared_stack.settings.database, autocommit=True) as connection:
        connection.cursor().executemany("INSERT INTO watched_addresses VALUES (%s, %s, %s)", LISTED)
        connection.cursor().executemany(
            "INSERT INTO rule_versions (version, lookback, created_at, record, balance_changes)"
            " VALUES (%s, %s, now(), '', %s)",
            [(version, version == LOOKBACK, kept) for version, kept in KEPT_BALANCES.items()],
        )
        yield connection


@pytest.fixture(scope="module")
def api(shared_stack, db):
    with serve(shared_stack) as http:
        yield http


def run(version, scope="watched", projections=BOTH, proof="counts"):
    return {"rules_version": version, "scope": scope, "projections": projections, "proof": proof}


def store(db, blocks, first, last):
    db.execute("DELETE FROM block_checks")
    checks = [rows.CHECKS[0] | {"height": height} | made for height, made in blocks.items()]
    rows.insert(db, "block_checks", checks)
    rows.complete(db, first, last)


def store_runs(db, *runs):
    """Ten blocks each, from 100 on, and all complete."""
    blocks = {100 + 10 * n + i: made for n, made in enumerate(runs) for i in range(10)}
    store(db, blocks, 100, max(blocks))


def ends(found):
    return found["complete_from"], found["complete_through"]


def claimed(api, to, **filters):
    return ends(get(api, "/api/payments", to=to, **filters))


def test_a_wallet_is_proven_only_over_the_blocks_that_were_decoded_with_it(api, db):
    store_runs(db, run(1), run(2), run(3), run(4), run(5))
    assert claimed(api, ALICE) == (100, 149)
    assert claimed(api, BOB) == claimed(api, BOB, to_slot=110) == (120, 149)
    assert claimed(api, LENDER) == NOTHING
    assert claimed(api, DEX) == claimed(api, DEX, to_slot=130) == (130, 139)
    assert claimed(api, DEX, to_slot=129) == (100, 109)
    for wallet, expected in (BOB, (120, 149)), (LENDER, NOTHING):
        assert ends(get(api, "/api/tables/asset_transfers", destination_owner=wallet)) == expected


def test_a_lookback_covers_every_wallet_that_was_ever_listed(api, db):
    store_runs(db, run(LOOKBACK), run(4), run(7))
    assert [claimed(api, to) for to in (BOB, DEX, LENDER)] == [(100, 129), (100, 119), NOTHING]


def test_blocks_that_do_not_state_their_list_or_lack_a_table_prove_no_payment(api, db):
    store_runs(db, run(0, ""), run(1, "all"), run(1, "all", NO_MEMOS))
    assert claimed(api, ALICE) == claimed(api, LENDER) == (110, 119)
    store_runs(db, run(0, ""))
    assert claimed(api, ALICE) == NOTHING


def test_large_transfers_are_claimed_only_where_the_threshold_was_no_higher_than_now(api, db):
    def claimed_after(*thresholds):
        db.execute("UPDATE rule_versions SET large_transfer_lamports = NULL")
        change = "UPDATE rule_versions SET large_transfer_lamports = %s WHERE version = %s"
        for version, lamports in enumerate(thresholds, 1):
            db.execute(change, [lamports, version])
        rows.complete(db, 100, 149)
        tables = get(api, "/api/status")["tables"]
        assert ends(tables["memos"]) == (100, 149)
        assert ends(get(api, "/api/tables/large_transfers")) == ends(tables["large_transfers"])
        return ends(tables["large_transfers"])

    kept = ["memo", "transfer"]
    store_runs(db, run(0, "", kept), *(run(version, "all", kept) for version in (1, 2, 3, 4)))
    assert claimed_after(5) == claimed_after(5, 9) == (110, 149)
    assert claimed_after(9, None, 5) == claimed_after(5, 9, 2, 5) == (130, 149)
    assert claimed_after(9, None, None, None, 5) == NOTHING


def test_status_and_the_tables_state_each_tables_range_and_the_weakest_claims(api, db):
    store_runs(db, run(1, "watched", NO_MEMOS, "parent links"), run(2, "all"), run(3, "all"))
    status = get(api, "/api/status")
    assert (status["scope"], status["proof"]) == ("watched", "parent links")
    assert (ends(status), status["rules_version"]) == ((100, 129), 3)
    for table, expected in [
        ("asset_transfers", ((100, 129), "watched")),
        ("memos", ((110, 129), "all")),
        ("transactions", (NOTHING, "unknown")),
    ]:
        for found in status["tables"][table], get(api, f"/api/tables/{table}"):
            assert (ends(found), found["scope"]) == expected, table
    printed = {" ".join(line.split()) for line in report_lines(status | {"lag": {}})}
    assert printed >= {"scope watched", "rules_version 3", "table memos: complete from 110 to 129"}
    assert "table transactions: no complete range" in printed

    rows.complete(db, 110, 129)
    status = get(api, "/api/status")
    assert (status["scope"], status["proof"]) == ("all", "counts and parent links")


@pytest.mark.parametrize(
    ("uncounted", "proof"), [(True, "parent links"), (False, "counts and parent links")]
)
def test_a_block_that_states_no_proof_has_that_of_its_chain(api, db, uncounted, proof):
    db.execute("UPDATE chains SET uncounted = %s", [uncounted])
    store_runs(db, run(0, "", proof=""), run(1))
    status = get(api, "/api/status")
    assert (status["scope"], status["proof"]) == ("unknown", proof)


def test_balance_changes_are_claimed_only_for_whom_they_were_kept(api, db):
    def table(**filters):
        found = get(api, "/api/tables/balance_changes", **filters)
        return *ends(found), found["scope"]

    store_runs(db, *(run(version, "all", BALANCES) for version in (1, 2, 4, 5)))
    assert table() == table(owner=ALICE) == (100, 139, "watched")
    assert table(owner=BOB) == (110, 139, "watched")
    assert table(owner=LENDER) == (130, 139, "all")
    assert table(owner=LENDER, to_slot=125) == (110, 119, "all")
    assert get(api, "/api/status")["tables"]["balance_changes"]["scope"] == "watched"
