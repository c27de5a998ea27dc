"""What the writer stores and claims for a decoder, in whichever order the records come."""

import random
import secrets
from dataclasses import replace

import psycopg
import pytest

from prism_core.errors import PrismError
from prism_decode.decoders import block_rows
from prism_dev.simulator.build import PAYER, Call, make_block, transaction
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.solana import market
from prism_domain.decoders.catalogue import named
from prism_domain.decoders.schema import own_decoder
from prism_domain.decoders.settling import TURNS, settle, tidy
from prism_domain.decoders.store import write_decoded
from prism_domain.events.announce import announce
from prism_domain.events.decoded import announce_decoded
from prism_domain.retention.drop import drop_range
from prism_domain.retention.merging import merge
from prism_domain.retention.small import due_merges
from prism_domain.store.partitions import Range
from tests.support.decoders import add, assert_program_rows, complete, entry, market_idl, table
from tests.support.receiver import Receiver
from tests.support.serving import get, serve
from tests.support.storing import finalize

CANCEL = bytes(market_idl()["instructions"][1]["discriminator"])


def test_a_block_is_claimed_once_the_chain_has_it_and_a_repeat_changes_nothing(books):
    records = [books.decode(books.chain.block(slot)) for slot in books.slots]
    for _, decoded in reversed(records):
        books.write(decoded=decoded)
    assert books.range is None
    for own, decoded in records * 2:
        books.write(own, decoded)
    assert books.range == (1, 4)
    assert_program_rows(books.stack, books.name, books.chain, books.slots)
    assert table(books.stack, books.name).rows == books.stack.count(
        f"{books.name}.evt_order_filled"
    )


def test_a_quiet_block_waits_for_its_turn_or_for_a_block_with_rows(books):
    def range_after(block):
        own, decoded = books.decode(block)
        books.write(own)
        write_decoded(books.store, decoded)
        assert settle(books.store.connection, quiet_too=False)
        return books.range

    def quiet(slot):
        return replace(books.chain.block(slot), transactions=[])

    assert range_after(quiet(books.slots[0])) is None
    assert range_after(books.chain.block(books.slots[1])) == (1, 2)
    assert range_after(quiet(books.slots[2])) == (1, 2)
    settle(books.store.connection)
    assert books.range == (1, 3)


def test_a_block_in_parts_is_stored_only_whole(books, monkeypatch):
    monkeypatch.setattr(block_rows, "_PART_BYTES", 1000)
    own, decoded = books.decode(books.chain.block(books.slots[0]))
    assert len(decoded) > 2
    books.write(own, decoded[:-1])
    assert (books.range, books.page()["data"]) == (None, [])
    books.write(decoded=decoded[-1:])
    assert books.range == (1, 1)
    assert_program_rows(books.stack, books.name, books.chain, books.slots[:1])
    assert books.stack.count("decoded_parts") == 0


def test_a_withdrawn_block_loses_its_rows_and_a_late_record_does_not_bring_them_back(books):
    books.fill()
    orphan = books.chain.block(books.slots[-1])
    _, late = books.decode(orphan)
    books.withdraw(orphan, revision=5)
    books.write(decoded=late)
    assert (books.range, books.page(slot=orphan.slot)["data"]) == ((1, 3), [])
    parent = books.chain.block(books.slots[-2])
    child = books.chain.block(orphan.slot + 1)
    books.write(
        *books.decode(replace(child, parent_slot=parent.slot, parent_blockhash=parent.blockhash))
    )
    assert books.range == (1, 5)


def test_rows_of_another_block_at_a_stored_height_are_not_taken(books):
    books.fill()
    other = replace(SeededChain(99, 60, books.first).block(books.first), slot=books.slots[1])
    books.write(decoded=books.decode(other)[1])
    assert_program_rows(books.stack, books.name, books.chain, books.slots)


def test_a_decoder_that_another_writer_holds_is_left_for_later(books):
    books.fill(books.slots[:1])
    with psycopg.connect(books.stack.env["DATABASE_URL"]) as other:
        own_decoder(other, named(books.store.connection, books.name).id)
        assert books.write(*books.decode(books.chain.block(books.slots[1]))) == books.slots[1]
    assert books.range == (1, 1)
    assert "has locked them" in named(books.store.connection, books.name).problem
    books.fill()
    assert (books.range, named(books.store.connection, books.name).problem) == ((1, 4), None)


@pytest.mark.parametrize("harm", ["LOCK {}", "ALTER TABLE {} ADD CHECK (amount < 0) NOT VALID"])
def test_a_table_that_cannot_be_written_holds_up_nothing_else(books, harm):
    books.fill(books.slots[:2])
    add(books.stack, other := f"{books.name}_other")
    with psycopg.connect(books.stack.env["DATABASE_URL"]) as user:
        user.execute(harm.format(f"{books.name}.evt_order_filled"))
        if "LOCK" not in harm:
            user.commit()
        books.withdraw(books.chain.block(books.slots[1]), revision=1)
        for slot in books.slots[1:]:
            assert books.write(*books.decode(books.chain.block(slot), revision=2)) == slot
        assert books.range == (1, 1)
        assert complete(books.stack, other) == (books.slots[1], books.slots[-1])
        assert "its tables cannot be written" in entry(books.stack, books.name).problems[0]
    tidy(books.store.connection)  # which works, and shows nothing about writing
    assert "its tables cannot be written" in entry(books.stack, books.name).problems[0]
    books.http.delete(f"/api/decoders/{other}?drop=true")


@pytest.mark.parametrize(
    ("harm", "left"),
    [
        ("DELETE FROM {table} WHERE slot = {slot}", (3, 4)),
        ("DELETE FROM {partition} WHERE slot = {slot}", (3, 4)),
        ("TRUNCATE {table}", None),
        ("TRUNCATE {partition}", None),
        ("DROP TABLE {table}", None),
        ("ALTER TABLE {table} DETACH PARTITION {partition}", None),
        ("ALTER TABLE {table} DROP price", None),
    ],
)
def test_rows_that_someone_removes_are_no_longer_claimed(books, harm, left):
    books.fill()
    name = f"{books.name}.evt_order_filled"
    partition = books.stack.value(f"SELECT tableoid::regclass::text FROM {name} LIMIT 1")
    books.stack.query(harm.format(table=name, partition=partition, slot=books.slots[1]))
    tidy(books.store.connection)
    assert books.range == left
    settle(books.store.connection)
    books.fill()
    assert books.range == (1, 4)
    assert_program_rows(books.stack, books.name, books.chain, books.slots)
    if "DETACH" in harm:
        books.stack.query(f"DROP TABLE {partition}")


def test_a_column_of_another_type_is_a_problem_until_it_is_changed_back(books):
    alter = f"ALTER TABLE {books.name}.evt_order_filled ALTER price TYPE "
    books.fill(books.slots[:1])
    books.stack.query(alter + "float8")
    tidy(books.store.connection)
    books.fill(books.slots[1:])
    assert books.range == (1, 1)
    assert "price is no longer numeric(20)" in entry(books.stack, books.name).problems[0]
    books.stack.query(alter + "numeric(20)")
    books.fill()
    assert (books.range, entry(books.stack, books.name).problems) == ((1, 4), [])


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("ALTER TABLE {} ALTER price TYPE bytea USING 'x'", ".price is no longer numeric(20)"),
        ("ALTER TABLE {} DROP price", ".price is missing"),
        ("DROP TABLE {}", " is missing"),
    ],
)
def test_the_route_names_what_someone_has_altered(books, harm, cause):
    books.fill(books.slots[:1])
    books.stack.query(harm.format(f"{books.name}.evt_order_filled"))
    reply = books.http.get(f"/api/decoded/{books.name}/evt_order_filled")
    assert reply.status_code == 409
    assert reply.json()["error"].startswith(f"evt_order_filled{cause}")


def test_a_decoder_with_no_rows_is_compared_in_its_turn_and_its_problem_ends_with_no_write(books):
    def problems_after(turn):
        tidy(books.store.connection, turn)
        return entry(books.stack, books.name).problems

    own = named(books.store.connection, books.name).id % TURNS
    alter = f"ALTER TABLE {books.name}.evt_order_filled ALTER price TYPE "
    books.stack.query(alter + "float8")
    assert problems_after((own + 1) % TURNS) == []
    assert "price is no longer numeric(20)" in problems_after(own)[0]
    books.stack.query(alter + "numeric(20)")
    assert problems_after((own + 1) % TURNS) == []


def test_a_decoder_with_rows_is_compared_in_every_turn(books):
    books.fill()
    books.stack.query(f"ALTER TABLE {books.name}.evt_order_filled DROP price")
    tidy(books.store.connection, (named(books.store.connection, books.name).id + 1) % TURNS)
    assert books.range is None


def test_an_indexed_key_that_becomes_a_string_takes_one_of_any_length(books):
    idl = market_idl()
    for kind in ("pubkey", "string"):
        idl["instructions"][1]["args"] = [{"name": "note", "type": kind}]
        add(books.stack, books.name, idl, indexes=["note"])
    note = random.Random(1).randbytes(4000).hex()
    data = CANCEL + len(note).to_bytes(4, "little") + note.encode()
    calls = [transaction(Call(market.PROGRAM, (PAYER,), data))]
    books.write(*books.decode(make_block(books.slots[0], calls)))
    assert [row["note"] for row in books.page("call_cancel_order")["data"]] == [note]


def test_hex_is_found_in_either_case(books):
    body = {"name": "hexes", "file": "event A(bytes4 tag)", "chain_id": 7, "indexes": ["tag"]}
    books.http.post("/api/decoders", json=body)
    books.stack.query("""CREATE TABLE hexes.rest PARTITION OF hexes.evt_a DEFAULT;
        INSERT INTO hexes.evt_a (chain_id, tx_hash, block_number, log_index, tag)
        VALUES (7, '0x', 1, 0, '0xabcdef01')""")
    assert get(books.http, "/api/decoded/hexes/evt_a", tag="0xABCDEF01")["total"] == 1


def test_data_that_does_not_fit_gives_a_row_that_says_so(books):
    datas = [CANCEL, CANCEL + b"\1\2", CANCEL + bytes(8) + b"\xff", b"nothing!"]
    calls = [transaction(Call(market.PROGRAM, (PAYER,), data)) for data in datas]
    calls[0].meta.log_messages.append("Log truncated")
    assert books.write(*books.decode(make_block(books.slots[0], calls))) == books.slots[0]
    page = books.page("call_cancel_order")
    seen = [
        (r["fit"], r["order_id"], r["undecoded_bytes"], r["account_maker"]) for r in page["data"]
    ]
    assert seen[::-1] == [
        ("short", None, None, None),
        ("cut", None, "0102", None),
        ("trailing", "0", "ff", None),
    ]
    assert table(books.stack, books.name, "call_cancel_order").unfit == {
        "short": 1,
        "cut": 1,
        "trailing": 1,
    }
    assert (entry(books.stack, books.name).unknown, page["unread"]) == (1, 1)


def test_a_newer_edition_keeps_old_rows_and_each_table_has_its_own_range(books):
    add(books.stack, books.name, only=["place_order", "OrderFilled"])
    books.fill(books.slots[:2])
    _, older = books.decode(books.chain.block(books.slots[1]))
    add(books.stack, books.name, only=["OrderFilled", "OrderCancelled"])
    books.fill(books.slots[1:])
    books.write(decoded=older)
    ranges = {
        t.name: t.complete_from
        and (t.complete_from - books.first, t.complete_through - books.first)
        for t in entry(books.stack, books.name).tables
    }
    assert ranges == {
        "call_place_order": (1, 1),
        "call_cancel_order": None,
        "evt_order_filled": (1, 4),
        "evt_order_cancelled": (2, 4),
    }
    assert {row["slot"] for row in books.page("call_place_order")["data"]} == {*books.slots[:2]}
    for found in entry(books.stack, books.name).tables:
        assert found.rows == books.stack.count(f"{books.name}.{found.name}")


def test_retention_takes_its_partitions_and_its_claim(books):
    books.fill(slots := range(books.first + 1, books.first + 13))
    drop_range(books.store.connection, Range(0, books.first, books.first + 10))
    assert books.range == (10, 12)
    tidy(books.store.connection)
    assert {row["slot"] for row in books.page()["data"]} == {*slots[9:]}
    assert table(books.stack, books.name).rows == len(books.page()["data"])


def test_a_merged_partition_loses_each_range_in_its_turn_and_still_notes_losses(books):
    connection, first = books.store.connection, books.first
    books.fill(slots := range(first + 1, first + 33))
    rows = books.stack.query(every := f"SELECT * FROM {books.name}.evt_order_filled ORDER BY 1, 2")
    own = f"SELECT count(*) FROM pg_partition_tree('{books.name}.evt_order_filled') WHERE isleaf"
    books.stack.query("UPDATE partitions SET created_at = now() - interval '1 hour'")
    books.stack.query("UPDATE chains SET head = %s", slots[-1])
    for due in due_merges(connection, 1e9):
        if due.decoder:
            merge(connection, due)
    tidy(connection)
    assert (books.stack.value(own), books.range) == (2, (1, 32))
    assert sorted(books.stack.query(every), key=str) == sorted(rows, key=str)

    for gone, left in ((0, 2), (10, 2), (20, 1)):
        drop_range(connection, Range(0, first + gone, first + gone + 10))
        tidy(connection)
        assert (books.stack.value(own), books.range) == (left, (gone + 10, 32))
        assert {row["slot"] for row in books.stack.query(every)} == {*slots[gone + 9 :]}
        assert table(books.stack, books.name).rows == len(books.stack.query(every))
        noting = "SELECT count(*) FROM pg_trigger WHERE tgrelid IN (SELECT relid FROM {})"
        assert books.stack.value(noting.format(own.split()[3])) == 2 * (left + 1)


def test_the_route_pages_filters_and_tells_what_is_final(books):
    books.fill()
    finalize(books.store, books.slots[1], books.chain.block(books.slots[1]).blockhash)
    books.write()
    rows, path = books.page()["data"], f"/api/decoded/{books.name}/evt_order_filled"
    assert [row["finalized"] for row in rows] == [row["slot"] <= books.slots[1] for row in rows]
    final = books.page(finalized=True)
    assert final["data"] == [row for row in rows if row["finalized"]]
    assert (final["complete_from"], final["complete_through"]) == tuple(books.slots[:2])
    assert books.page(finalized=False)["data"] == [row for row in rows if not row["finalized"]]
    for name in ("trader", "amount"):
        wanted = [row for row in rows if row[name] == rows[0][name]]
        assert books.page(**{name: rows[0][name]})["data"] == wanted
    since = rows[0]["block_time"]
    assert books.page(since=since)["data"] == [row for row in rows if row["block_time"] >= since]
    first = get(books.http, path, limit=3)
    assert first["data"] + books.page(cursor=first["next_cursor"])["data"] == rows
    for query, status, cause in [
        ("?price=1", 400, "price: is no indexed column of this table; these are: trader, amount"),
        ("?amount=x", 400, "amount: "),
        ("?amount=1&amount=2", 400, "only once"),
        ("?from_block=1", 400, "is not for this chain"),
        ("?chain_id=1", 400, "chain_id: "),
        ("_2", 404, "has no table"),
    ]:
        reply = books.http.get(path + query)
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text


def test_events_wait_for_the_rows_and_end_final_or_withdrawn(books):
    connection, family = books.store.connection, f"{books.name}.evt_order_filled"

    def told():
        while announce(connection) | announce_decoded(connection):
            pass
        events = get(books.http, "/api/events", types=family, limit=500)["data"]
        return [(e["type"].removeprefix(f"{family}."), e["data"]["slot"]) for e in events], events

    books.stack.query("UPDATE notifier SET began_at = '2000-01-01'")
    books.write(*books.decode(books.chain.block(books.slots[0]), origin="ORIGIN_INGEST"))
    assert told()[0] == []  # nobody asks
    with Receiver() as receiver:
        webhook = receiver.subscribe(books.stack, family)
    kept, orphan = map(books.chain.block, books.slots[1:3])
    records = [books.decode(block, origin="ORIGIN_INGEST") for block in (kept, orphan)]
    for own, _ in records:
        books.write(own)
    assert told()[0] == []
    for _, decoded in records:
        books.write(decoded=decoded)
    told()
    books.withdraw(orphan, revision=3)
    finalize(books.store, kept.slot, kept.blockhash)
    books.write()
    steps, events = told()
    assert {step for step in steps if step[1] > books.slots[0]} == {
        *(("confirmed", kept.slot), ("finalized", kept.slot)),
        *(("confirmed", orphan.slot), ("withdrawn", orphan.slot)),
    }
    final = [
        e["data"] for e, step in zip(events, steps, strict=True) if step == ("finalized", kept.slot)
    ]
    assert final[::-1] == [row | {"chain": "solana"} for row in books.page(slot=kept.slot)["data"]]
    assert get(books.http, f"/api/webhooks/{webhook}/deliveries")["total"] == len(events)


def test_a_name_takes_over_no_schema_and_a_drop_takes_nothing_of_the_users(books):
    stack, post = books.stack, lambda **body: books.http.post("/api/decoders", json=body)
    stack.query("CREATE SCHEMA ledger")
    for name in ("ledger", stack.value("SELECT current_user")):
        with pytest.raises(PrismError, match="is taken by"):
            add(stack, name)
    assert post(name="mine", file="function f()").json()["error"].startswith("file: ")
    planned = post(name="mine", file=market_idl(), dry_run=True).json()
    assert books.http.get("/api/decoders/mine").status_code == 404
    assert post(name="mine", file=market_idl()).json() == planned
    assert post(name="mine", file=market_idl()).json()["edition"] == 1
    stack.query("CREATE VIEW mine.sums AS SELECT sum(amount) FROM mine.evt_order_filled")
    assert "view mine.sums depends" in books.http.delete("/api/decoders/mine?drop=true").text
    assert books.http.delete("/api/decoders/mine").json() == {"name": "mine", "dropped": False}
    assert get(books.http, "/api/decoders/mine")["state"] == "removed"
    assert stack.count("mine.sums") == 1


def test_a_role_that_reads_prisms_tables_reads_a_later_decoders_too(books):
    stack, role, name = books.stack, f"reader_{secrets.token_hex(4)}", f"{books.name}_later"
    stack.query(f"CREATE ROLE {role}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    try:
        add(stack, name)
        books.fill()
        url = stack.env["DATABASE_URL"]
        url += ("&" if "?" in url else "?") + f"options=-c%20role%3D{role}"
        with serve(stack, DATABASE_READ_URL=url) as http:
            page = get(http, f"/api/decoded/{name}/evt_order_filled", limit=500)
            assert page["data"] == books.page()["data"] != []
            assert get(http, f"/api/decoders/{name}")["state"] == "active"
    finally:
        books.http.delete(f"/api/decoders/{name}?drop=true")
        stack.query(f"DROP OWNED BY {role}; DROP ROLE {role}")
