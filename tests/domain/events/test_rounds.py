"""How much one transaction of the notifier takes, in what order, and who waits for whom."""

import json
from datetime import UTC, datetime
from itertools import groupby

import pytest

from prism_dev.simulator.build import address, memo
from prism_domain.events import announce as announcing
from prism_domain.events import replay
from prism_domain.events.announce import announce
from prism_domain.events.rounds import ROWS_AT_ONCE
from prism_domain.events.webhooks import requests
from prism_domain.ledger import outbox
from prism_runtime.postgres.connection import connect
from tests.domain.events.test_events import ANN, BOB, pay, payments, queued
from tests.support.storing import through, withdrawal

EVE = address("eve")
LARGE = ROWS_AT_ONCE + 1


def paid(till, count, to=ANN):
    return till.block(*(pay(till, amount, to=to) for amount in range(1, count + 1)))


def rounds(till):
    """The blocks of each transaction that made events, by their steps."""
    found, after, more = [], 0, True
    while more:
        more = announce(till.store.connection)
        made = till.stack.query("SELECT * FROM events WHERE sequence > %s ORDER BY sequence", after)
        if made:
            after = made[-1]["sequence"]
            steps = ((row["height"], row["type"].partition(".")[2]) for row in made)
            found.append([step for step, _ in groupby(steps)])
    return found


def confirmed(*blocks):
    return [(block.slot, "confirmed") for block in blocks]


def test_a_round_takes_as_many_blocks_as_its_rows_allow(till):
    first, _, second, third = (paid(till, ROWS_AT_ONCE // 2 * n) for n in (1, 0, 1, 1))
    assert rounds(till) == [confirmed(first, second), confirmed(third)]


def test_a_block_that_is_larger_than_a_round_has_one_to_itself(till):
    small, large = paid(till, 1), paid(till, LARGE)
    till.settle(large)
    assert [steps for each in rounds(till) for steps in each if large.slot in dict(each)] == [
        (large.slot, "confirmed"),
        (large.slot, "finalized"),
    ]
    told = till.stack.query(
        "SELECT body FROM events WHERE height > %s ORDER BY sequence", small.slot
    )
    events = [json.loads(row["body"]) for row in told]
    assert [event["type"] for event in events] == [
        f"{prefix}.{step}"
        for step in ("confirmed", "finalized")
        for prefix in ("payment", "balance_change", "entry")
        for _ in range(LARGE)
    ]
    assert [int(event["data"]["received"]) for event in events[:LARGE]] == [*range(1, LARGE + 1)]


def test_a_crash_in_the_middle_of_a_block_leaves_none_of_its_events(till, receiver, monkeypatch):
    receiver.subscribe(till.stack, "payment.confirmed")
    paid(till, LARGE)
    connection, event_of = till.store.connection, announcing.event_of

    def failing(*arguments):
        if connection.execute("SELECT FROM events LIMIT 1").rowcount:
            raise MemoryError
        return event_of(*arguments)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(announcing, "event_of", failing)
        till.announce()
    assert (till.stack.count("events"), queued(till)) == (0, [])
    till.announce()
    assert queued(till) == [("confirmed", amount) for amount in range(1, LARGE + 1)]


def test_a_small_block_passes_a_large_one_but_no_block_of_its_own_wallets(till):
    till.watch(ANN, BOB, EVE)
    large, lone = paid(till, LARGE), paid(till, 1, BOB)
    shared, behind = till.block(pay(till, 1), pay(till, 1, to=EVE)), paid(till, 1, EVE)
    assert rounds(till) == [confirmed(lone), confirmed(large), confirmed(shared, behind)]
    assert till.stack.value("SELECT read_ahead FROM notifier") == []


def test_a_block_that_has_passed_is_still_withdrawn_and_none_passes_a_withdrawal(till):
    till.watch(ANN, BOB)
    large, orphan = paid(till, LARGE), till.block(moved := pay(till, 7, to=BOB))
    announce(till.store.connection)
    through(till.stack, till.store, withdrawal(till.stack, orphan, 1))
    till.slot = large.slot
    till.block(moved, slot=orphan.slot + 1)
    assert payments(till, to=BOB) == [("confirmed", 7), ("withdrawn", 7), ("confirmed", 7)]


def test_a_memo_that_looks_like_an_id_leaves_its_payment_confirmed_once(till):
    block = till.block(pay(till, 7, memo('","id":"1')))
    till.announce()
    till.settle(block)
    assert [event["type"].partition(".")[2] for event in till.feed()] == [
        *["confirmed"] * 3,
        *["finalized"] * 3,
    ]


def test_payments_do_not_wait_for_a_replay(till, receiver, monkeypatch):
    webhook = receiver.subscribe(till.stack, "payment.finalized")
    till.settle(paid(till, 1))
    till.announce()
    till.block(pay(till, 2))
    read_facts, meanwhile = replay.read_facts, []

    def held(*arguments):
        with connect(till.stack.settings) as other:
            other.execute("SET lock_timeout = '5s'")
            announce(other)
        meanwhile.append(till.stack.count("events WHERE type = 'payment.confirmed'"))
        return read_facts(*arguments)

    monkeypatch.setattr(replay, "read_facts", held)
    requests.replay(till.store.connection, webhook, datetime(2000, 1, 1, tzinfo=UTC))
    while replay.replay_some(till.store.connection):
        pass
    assert (meanwhile, queued(till)) == ([2], [("finalized", 1)])


def test_only_a_block_that_may_give_events_wakes_the_notifier(till):
    with connect(till.stack.settings) as listener:
        listener.execute("LISTEN prism_block_events")

        def woken():
            listener.execute("NOTIFY prism_block_events, 'last'")
            return next(listener.notifies(timeout=30, stop_after=1)).payload != "last"

        till.settle(paid(till, 1, BOB))
        assert not woken()
        paid(till, 1)
        assert woken()


def test_the_ledgers_topics_get_whole_blocks_until_a_round_is_full(till, monkeypatch):
    monkeypatch.setattr(outbox, "_CHANGES_AT_ONCE", 5)
    blocks = [paid(till, 3) for _ in range(3)]
    till.settle(blocks[-1])
    due = outbox.due_blocks(till.store.connection)
    assert outbox.is_full(due)
    assert len(list(outbox.due_entries(till.store.connection, due))) == 6
