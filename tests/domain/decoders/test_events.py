"""No event of a user's table is lost or left unsettled, and none holds up another's."""

from collections import Counter

import psycopg
import pytest

from prism_domain.decoders.settling import tidy
from prism_domain.events.announce import announce
from prism_domain.events.decoded import announce_decoded
from prism_domain.retention.holds import Held, drop_unless_held
from prism_domain.store.partitions import Range
from prism_runtime.clock import now_us
from tests.support.decoders import add, market_idl
from tests.support.receiver import Receiver
from tests.support.storing import finalize

TABLE = "evt_order_filled"


def subscribe(books, *names):
    books.stack.query("UPDATE notifier SET began_at = '2000-01-01'")
    while announce(books.store.connection):
        pass
    with Receiver() as receiver:
        for name in names:
            receiver.subscribe(books.stack, f"{name}.{TABLE}")


def ingest(books, slot, **header):
    return books.decode(books.chain.block(slot), origin="ORIGIN_INGEST", **header)


def make_final(books, slot):
    finalize(books.store, slot, books.chain.block(slot).blockhash)
    books.write()


def told(books, name):
    while announce(books.store.connection) | announce_decoded(books.store.connection):
        pass
    kinds = "SELECT split_part(type, '.', 3) AS step FROM events WHERE starts_with(type, %s)"
    return Counter(row["step"] for row in books.stack.query(kinds, f"{name}."))


def rows(books, name):
    count = books.stack.count(f"{name}.{TABLE}")
    assert count
    return count


@pytest.mark.parametrize("harm", ["LOCK {}", "ALTER TABLE {} ALTER price TYPE bytea USING 'x'"])
def test_a_table_that_cannot_be_read_delays_only_its_own_events(books, harm):
    add(books.stack, other := f"{books.name}_other")
    subscribe(books, books.name, other)
    for slot in range(books.first + 1, books.first + 13):
        books.write(*ingest(books, slot))
    with psycopg.connect(books.stack.env["DATABASE_URL"]) as user:
        user.execute(harm.format(f"{books.name}.{TABLE}"))
        if "LOCK" not in harm:
            user.commit()
        assert told(books, other) == {"confirmed": rows(books, other)}
        assert told(books, books.name) == {}
    if "LOCK" in harm:
        assert told(books, books.name) == {"confirmed": rows(books, other)}
    books.http.delete(f"/api/decoders/{other}?drop=true")


def test_a_row_that_a_later_edition_does_not_give_is_withdrawn(books):
    subscribe(books, books.name)
    books.write(*ingest(books, slot := books.slots[0]))
    count = rows(books, books.name)
    assert told(books, books.name) == {"confirmed": count}
    idl = market_idl()
    next(e for e in idl["events"] if e["name"] == "OrderFilled")["discriminator"] = [9] * 8
    add(books.stack, books.name, idl)
    books.write(decoded=ingest(books, slot)[1])
    make_final(books, slot)
    assert told(books, books.name) == {"confirmed": count, "withdrawn": count}


def test_a_block_that_is_repaired_after_a_removal_is_still_settled(books):
    subscribe(books, books.name)
    books.write(*ingest(books, slot := books.slots[0]))
    count = told(books, books.name)["confirmed"]
    books.http.delete(f"/api/decoders/{books.name}")
    add(books.stack, other := f"{books.name}_other")  # which copies the rules
    books.write(*ingest(books, slot, revision=2))
    make_final(books, slot)
    assert count and told(books, books.name) == {"confirmed": count, "withdrawn": count}
    books.http.delete(f"/api/decoders/{other}?drop=true")


def test_events_wait_for_rows_whose_loss_is_not_noticed_yet(books):
    subscribe(books, books.name)
    books.write(*ingest(books, slot := books.slots[0]))
    count, name = rows(books, books.name), f"{books.name}.{TABLE}"
    partition = books.stack.value(f"SELECT tableoid::regclass::text FROM {name} LIMIT 1")
    books.stack.query(f"DROP TABLE {partition}")
    assert told(books, books.name) == {}
    tidy(books.store.connection)
    books.write(decoded=ingest(books, slot)[1])
    assert told(books, books.name) == {"confirmed": count}


def test_retention_waits_for_a_hole_to_be_filled(books):
    subscribe(books, books.name)
    connection, partition = books.store.connection, Range(0, books.first, books.first + 10)
    own, decoded = ingest(books, slot := books.slots[0])
    books.write(own)
    make_final(books, slot)
    assert told(books, books.name) == {}
    with pytest.raises(Held, match=f"the decoder {books.name}"):
        drop_unless_held(connection, partition)
    books.write(decoded=decoded)
    assert told(books, books.name)["finalized"] == rows(books, books.name)
    assert drop_unless_held(connection, partition)


def test_a_dropped_decoders_confirmed_rows_are_still_settled(books):
    subscribe(books, books.name)
    kept, gone = books.slots[:2]
    books.write(*ingest(books, kept))
    final = told(books, books.name)["confirmed"]
    books.write(*ingest(books, gone))
    count = told(books, books.name)["confirmed"]
    books.withdraw(books.chain.block(gone), 1)
    announce(books.store.connection)
    books.http.delete(f"/api/decoders/{books.name}?drop=true")
    add(books.stack, books.name)  # another, which has only the name in common
    make_final(books, kept)
    assert count > final > 0
    assert told(books, books.name) == {
        "confirmed": count,
        "finalized": final,
        "withdrawn": count - final,
    }


@pytest.mark.parametrize(
    ("asked", "step"), [("", "finalized"), ("", "withdrawn"), (".finalized", "finalized")]
)
def test_a_late_block_below_retention_is_settled_however_long_that_takes(books, asked, step):
    subscribe(books)
    with Receiver() as receiver:
        receiver.subscribe(books.stack, f"{books.name}.{TABLE}{asked}")
    slot, days_ago = books.slots[0], now_us() - 2 * 86400 * 10**6
    books.write(*ingest(books, slot, created_at_us=days_ago))
    books.stack.query("UPDATE chains SET retained_from = %s", books.first + 10)
    books.stack.query(
        "UPDATE block_events SET happened_at = now() - interval '2 days' WHERE height = %s", slot
    )
    count = rows(books, books.name)
    confirmed = {} if asked else {"confirmed": count}
    assert told(books, books.name) == confirmed
    if step == "finalized":
        make_final(books, slot)
    else:
        books.withdraw(books.chain.block(slot), 1)
    assert told(books, books.name) == confirmed | {step: count}
