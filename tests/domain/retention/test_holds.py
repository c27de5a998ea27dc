"""No limit takes a block whose events are still to be made, and a hold is never silent."""

import psycopg
import pytest

from prism_core.pb.pipeline_pb2 import ORIGIN_IMPORT, ORIGIN_INGEST
from prism_decode.rules import Rules
from prism_dev.simulator.build import make_block, memo
from prism_domain.retention import drop, holds
from prism_domain.retention.limits import retain
from prism_runtime.postgres.connection import connect
from tests.domain.events.test_events import add_to_list, pay, payments
from tests.support import evm_blocks as evm
from tests.support.serving import get
from tests.support.storing import decoded, records_of, through

LIMITS = [{"retention_slots": 1}, {"retention_days": 1e-12}, {"retention_gb": 1e-9}]


def lowest_after(till, limit=LIMITS[0], chain_id=0):
    retain(till.store, till.stack.settings.model_copy(update=limit))
    return till.stack.value("SELECT min(height) FROM block_checks WHERE chain_id = %s", chain_id)


def problems_after(till, seconds):
    earlier = f"jsonb_build_object('since', (retention_hold->>'since')::float8 - {seconds})"
    till.stack.query(f"UPDATE chains SET retention_hold = retention_hold || {earlier}")
    return [p for p in get(till.http, "/api/status")["problems"] if p.startswith("retention")]


@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_with_no_webhook_a_block_waits_for_the_notifier_and_the_status_says_so(till, limit):
    till.block(pay(till, 1))
    till.settle(till.block(slot=125))
    assert lowest_after(till, limit) == 100
    assert problems_after(till, 0) == []
    (problem,) = problems_after(till, 61)
    assert "`prism notifier`" in problem
    assert payments(till) == [("confirmed", 1), ("finalized", 1)]
    assert (lowest_after(till, limit), problems_after(till, 61)) == (125, [])


@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_a_confirmed_payment_stays_until_it_is_finalized(till, limit):
    till.block(pay(till, 1))
    last = till.block(slot=125)
    till.announce()
    assert lowest_after(till, limit) == 100
    assert "not final" in problems_after(till, 25 * 3600)[0]
    till.settle(last)
    assert lowest_after(till, limit) == 100
    assert payments(till) == [("confirmed", 1), ("finalized", 1)]
    assert lowest_after(till, limit) == 125


def test_a_hold_that_one_round_saw_is_no_problem_however_long_retention_then_rests(till):
    till.block()
    till.block(slot=125)
    lowest_after(till)
    long_ago = """'{"since": 1, "seen": 1}'"""
    till.stack.query(f"UPDATE chains SET retention_hold = retention_hold || {long_ago}")
    assert problems_after(till, 0) == []
    lowest_after(till)
    assert problems_after(till, 0)


def test_a_block_of_nobodys_stays_until_the_nodes_finality_has_passed_it(till):
    till.block()
    till.block(slot=125)
    till.announce()
    till.stack.query("UPDATE chains SET finalized = 90")
    assert lowest_after(till) == 100
    till.stack.query("UPDATE chains SET finalized = 110")
    assert lowest_after(till) == 125


def test_a_block_that_lacks_rows_stays_until_its_gap_is_accepted(till):
    till.block(pay(till, 1, memo("lost")))
    till.stack.query("DELETE FROM memos")
    till.settle(till.block(slot=125))
    till.announce()
    assert lowest_after(till) == 100
    assert "block 100 is incomplete" in problems_after(till, 61)[0]
    till.stack.query("INSERT INTO accepted_gaps VALUES (0, 100, 100, 'no node has it', now())")
    assert lowest_after(till) == 125


def test_an_import_needs_no_notifier_to_expire(till):
    old = records_of(
        till.stack, make_block(50, [pay(till, 1)]), 0, till.rules, origin=ORIGIN_IMPORT
    )
    till.block(slot=125)
    through(till.stack, till.store, old)
    assert lowest_after(till) == 125


def test_a_gap_that_is_filled_after_retention_has_passed_it_gives_its_events(till):
    missed = make_block(105, [pay(till, 1)], 100)
    till.block()
    till.slot = 105
    till.settle(till.block(slot=125))
    till.announce()
    assert lowest_after(till) == 125
    late = records_of(till.stack, missed, 0, till.rules, origin=ORIGIN_INGEST, final=True)
    through(till.stack, till.store, late)
    assert lowest_after(till) == 105
    assert payments(till) == [("confirmed", 1), ("finalized", 1)]


def test_a_block_that_comes_between_the_look_and_the_drop_is_not_lost(till, monkeypatch):
    missed = make_block(105, [pay(till, 1)], 100)
    till.block()
    till.slot = 105
    till.settle(till.block(slot=125))
    till.announce()
    shut_out = drop.shut_out

    def after_the_count(connection, *rest):
        connection.execute(
            """INSERT INTO block_events (chain_id, height, kind, hash, origin)
            VALUES (0, 105, 'finalized', %s, 'ingest')""",
            [missed.blockhash],
        )
        shut_out(connection, *rest)

    monkeypatch.setattr(drop, "shut_out", after_the_count)
    assert lowest_after(till) == 100


def test_with_no_finalized_tag_a_payment_goes_once_no_reorg_and_no_webhook_needs_it(till, receiver):
    def grow(number, transactions=()):
        block = evm.block(7, number, list(transactions))
        block.header.origin = ORIGIN_INGEST
        through(till.stack, till.store, decoded(till.stack, block, Rules(version=2)))
        till.stack.query("UPDATE chains SET start = 5, head = %s WHERE chain_id = 7", number)
        till.announce()

    add_to_list(till, evm.SHOP, "shop")
    grow(5, [evm.sent("a", evm.SHOP, 1)])
    grow(25)
    assert lowest_after(till, chain_id=7) == 5
    cursor = get(till.http, "/api/events")["resume_cursor"]
    webhook = receiver.subscribe(till.stack, "payment.finalized")
    grow(5000)
    assert lowest_after(till, chain_id=7) == 5
    till.http.delete(f"/api/webhooks/{webhook}")
    assert lowest_after(till, chain_id=7) == 5000
    assert get(till.http, "/api/events", cursor=cursor)["expired"]


@pytest.fixture
def hopeless(till):
    """A cursor after a confirmed payment in block 100, which will never be final."""
    till.block(pay(till, 1))
    till.block(slot=125)
    till.announce()
    till.stack.query("UPDATE chains SET finalized = 125")
    till.stack.query("INSERT INTO accepted_gaps VALUES (0, 101, 101, '', now() - interval '2 h')")
    return get(till.http, "/api/events")["resume_cursor"]


def test_readers_are_told_even_if_the_writer_dies_as_the_drop_commits(till, hopeless, monkeypatch):
    def dying(*arguments):
        drop.drop_range(*arguments)
        raise SystemExit

    monkeypatch.setattr(holds, "drop_range", dying)
    with pytest.raises(SystemExit):
        holds.drop_unless_held(till.store.connection, drop.Range(0, 100, 110))
    assert till.stack.value("SELECT min(height) FROM block_checks") == 125
    assert get(till.http, "/api/events", cursor=hopeless)["expired"]


def test_no_turn_of_the_notifier_can_deadlock_with_telling_readers(till, hopeless, monkeypatch):
    shut_out = drop.shut_out

    def then_a_turn(*arguments):
        shut_out(*arguments)
        with (
            connect(till.stack.settings) as notifier,
            pytest.raises(psycopg.errors.LockNotAvailable),
            notifier.transaction(),
        ):
            notifier.execute("LOCK notifier IN EXCLUSIVE MODE NOWAIT")

    monkeypatch.setattr(drop, "shut_out", then_a_turn)
    assert lowest_after(till) == 125
