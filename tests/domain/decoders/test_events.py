"""No event of a user's table is lost or left unsettled, and none holds up another's."""

from collections import Counter

import psycopg
import pytest

from prism_domain.decoders.proving import tidy
from prism_domain.events import decoded as decoded_events
from prism_domain.events.announce import announce
from prism_domain.events.decoded import announce_decoded
from prism_domain.retention.holds import Held, drop_unless_held
from prism_domain.store.partitions import Range
from prism_runtime.clock import now_us
from prism_runtime.postgres.connection import connect
from tests.support.decoders import add, market_idl
from tests.support.receiver import Receiver
from tests.support.storing import finalize

TABLE = "evt_order_filled"


def subscribe(case, *names):
    case.stack.query("UPDATE notifier SET began_at = '2000-01-01'")
    while announce(case.store.connection):
        pass
    with Receiver() as receiver:
        for name in names:
            receiver.subscribe(case.stack, f"{name}.{TABLE}")


def ingest(case, slot, **header):
    return case.decode(case.chain.block(slot), origin="ORIGIN_INGEST", **header)


def make_final(case, slot):
    finalize(case.store, slot, case.chain.block(slot).blockhash)
    case.write()


def told(case, name):
    while announce(case.store.connection) | announce_decoded(case.store.connection):
        pass
    kinds = "SELECT split_part(type, '.', 3) AS step FROM events WHERE starts_with(type, %s)"
    return Counter(row["step"] for row in case.stack.query(kinds, f"{name}."))


def rows(case, name):
    count = case.stack.count(f"{name}.{TABLE}")
    assert count
    return count


@pytest.mark.parametrize("harm", ["LOCK {}", "ALTER TABLE {} ALTER price TYPE bytea USING 'x'"])
def test_a_table_that_cannot_be_read_delays_only_its_own_events(case, harm):
    add(case.stack, other := f"{case.name}_other")
    subscribe(case, case.name, other)
    for slot in range(case.first + 1, case.first + 13):
        case.write(*ingest(case, slot))
    with psycopg.connect(case.stack.env["DATABASE_URL"]) as user:
        user.execute(harm.format(f"{case.name}.{TABLE}"))
        if "LOCK" not in harm:
            user.commit()
        assert told(case, other) == {"confirmed": rows(case, other)}
        assert told(case, case.name) == {}
    if "LOCK" in harm:
        assert told(case, case.name) == {"confirmed": rows(case, other)}
    case.http.delete(f"/api/decoders/{other}?drop=true")


def test_a_row_that_a_later_edition_does_not_give_stays_and_is_finalized(case):
    subscribe(case, case.name)
    case.write(*ingest(case, slot := case.slots[0]))
    count = rows(case, case.name)
    assert told(case, case.name) == {"confirmed": count}
    idl = market_idl()
    next(e for e in idl["events"] if e["name"] == "OrderFilled")["discriminator"] = [9] * 8
    add(case.stack, case.name, idl)
    case.write(decoded=ingest(case, slot)[1])
    make_final(case, slot)
    assert told(case, case.name) == {"confirmed": count, "finalized": count}


def test_a_block_that_is_repaired_after_a_removal_is_still_settled(case):
    subscribe(case, case.name)
    case.write(*ingest(case, slot := case.slots[0]))
    count = told(case, case.name)["confirmed"]
    case.http.delete(f"/api/decoders/{case.name}")
    add(case.stack, other := f"{case.name}_other")  # which copies the rules
    case.write(*ingest(case, slot, revision=2))
    make_final(case, slot)
    assert count and told(case, case.name) == {"confirmed": count, "withdrawn": count}
    case.http.delete(f"/api/decoders/{other}?drop=true")


def test_events_wait_for_rows_whose_loss_is_not_noticed_yet(case):
    subscribe(case, case.name)
    case.write(*ingest(case, slot := case.slots[0]))
    count, name = rows(case, case.name), f"{case.name}.{TABLE}"
    partition = case.stack.value(f"SELECT tableoid::regclass::text FROM {name} LIMIT 1")
    case.stack.query(f"DROP TABLE {partition}")
    assert told(case, case.name) == {}
    tidy(case.store.connection)
    case.write(decoded=ingest(case, slot)[1])
    assert told(case, case.name) == {"confirmed": count}


def test_retention_waits_for_a_hole_to_be_filled(case):
    subscribe(case, case.name)
    connection, partition = case.store.connection, Range(0, case.first, case.first + 10)
    own, decoded = ingest(case, slot := case.slots[0])
    case.write(own)
    make_final(case, slot)
    assert told(case, case.name) == {}
    with pytest.raises(Held, match=f"the decoder {case.name}"):
        drop_unless_held(connection, partition)
    case.write(decoded=decoded)
    assert told(case, case.name)["finalized"] == rows(case, case.name)
    assert drop_unless_held(connection, partition)


def test_a_dropped_decoders_confirmed_rows_are_still_settled(case):
    subscribe(case, case.name)
    kept, gone = case.slots[:2]
    case.write(*ingest(case, kept))
    final = told(case, case.name)["confirmed"]
    case.write(*ingest(case, gone))
    count = told(case, case.name)["confirmed"]
    case.withdraw(case.chain.block(gone), 1)
    announce(case.store.connection)
    case.http.delete(f"/api/decoders/{case.name}?drop=true")
    add(case.stack, case.name)  # another, which has only the name in common
    make_final(case, kept)
    assert count > final > 0
    assert told(case, case.name) == {
        "confirmed": count,
        "finalized": final,
        "withdrawn": count - final,
    }


@pytest.mark.parametrize(
    ("asked", "step"), [("", "finalized"), ("", "withdrawn"), (".finalized", "finalized")]
)
def test_a_late_block_below_retention_is_settled_however_long_that_takes(case, asked, step):
    subscribe(case)
    with Receiver() as receiver:
        receiver.subscribe(case.stack, f"{case.name}.{TABLE}{asked}")
    slot, days_ago = case.slots[0], now_us() - 2 * 86400 * 10**6
    case.write(*ingest(case, slot, created_at_us=days_ago))
    case.stack.query("UPDATE chains SET retained_from = %s", case.first + 10)
    case.stack.query(
        "UPDATE block_events SET happened_at = now() - interval '2 days' WHERE height = %s", slot
    )
    count = rows(case, case.name)
    confirmed = {} if asked else {"confirmed": count}
    assert told(case, case.name) == confirmed
    if step == "finalized":
        make_final(case, slot)
    else:
        case.withdraw(case.chain.block(slot), 1)
    assert told(case, case.name) == confirmed | {step: count}


def test_a_decoder_reads_its_rows_outside_the_payments_turn_and_tells_them_once(case, monkeypatch):
    subscribe(case, case.name)
    case.write(*ingest(case, case.slots[0]))
    read_rows, meanwhile = decoded_events._rows, []

    def held(*arguments):
        monkeypatch.undo()
        with connect(case.stack.settings) as replica:
            replica.execute("SET lock_timeout = '5s'")
            announce(replica)
            announce_decoded(replica)
        meanwhile.append(case.stack.count(f"events WHERE starts_with(type, '{case.name}.')"))
        return read_rows(*arguments)

    monkeypatch.setattr(decoded_events, "_rows", held)
    assert told(case, case.name) == {"confirmed": rows(case, case.name)}
    assert meanwhile == [rows(case, case.name)]
