"""A watched wallet's books outlast the chain's bulk."""

from dataclasses import replace

from prism_decode.rules import Rules
from prism_dev.simulator.build import PAYER, SOL, address, memo, sol_transfer
from prism_domain.coverage.grants import Subject
from prism_domain.coverage.spans import Span, spans_of
from prism_domain.retention.kept import KeptBlock, restore_range, store_kept
from prism_domain.retention.limits import retain
from tests.support.books import Books
from tests.support.serving import get
from tests.support.storing import records_of, through
from tests.support.tables import gaps

STRANGER, ORDER = address("stranger"), address("order")
SHOWN = ("data", "complete_from", "complete_through", "credits", "other_credits")


def limit(till, **limits):
    return retain(till.store, till.stack.settings.model_copy(update=limits))


def trade(till, blocks, paid=()):
    """Each block has strangers' transactions. Returns the blocks that also pay the wallet."""
    paying = []
    for _ in range(blocks):
        sent = [till.send(sol_transfer(PAYER, STRANGER, n + 1), memo("noise")) for n in range(2)]
        if pays := till.slot + 1 in paid:
            references = (ORDER,) if till.slot % 2 else ()
            payment = sol_transfer(PAYER, till.wallet, SOL, references=references)
            sent.insert(1, till.send(payment, memo(f"order {till.slot + 1}")))
        block = till.block(*sent)
        paying += [block] if pays else []
    till.settle(till.last)
    till.observe(till.wallet)
    till.announce()
    return paying


def payments(till, **params):
    page = get(till.http, "/api/payments", to=till.wallet, **params)
    return {name: page[name] for name in SHOWN}


def test_payments_and_their_range_read_the_same_after_the_bulk_has_gone(till):
    trade(till, 25, paid=(102, 103, 115, 122))
    asked = [{}, {"finalized": True}, {"reference": ORDER}, {"memo": "order 103"}]
    before, statement = [payments(till, **each) for each in asked], till.statement(till.wallet)
    assert (len(before[1]["data"]), before[1]["complete_from"]) == (4, 100)

    assert limit(till, retention_slots=1) is None
    assert till.stack.value("SELECT array_agg(slot ORDER BY slot) FROM memos WHERE slot < 120") == [
        *(102, 103, 115)
    ]
    assert [payments(till, **each) for each in asked] == before
    assert till.statement(till.wallet) == statement and statement["complete"]
    assert get(till.http, "/api/payments", to=STRANGER)["complete_from"] == 120


def test_kept_rows_can_be_stored_in_tables_that_never_had_their_range(till):
    blocks, stack, connection = trade(till, 9, paid=(102, 103)), till.stack, till.store.connection
    before = payments(till, to_slot=108)["data"]
    granted = {
        Subject(row["subject"], row["proof"]): spans_of(row["heights"])
        for row in stack.query("SELECT * FROM coverage")
    }
    projections = stack.value("SELECT projections FROM block_checks LIMIT 1")
    kept = [KeptBlock(b.slot, b.blockhash, None, True, 1, projections) for b in blocks]
    watched = replace(till.rules, index_scope="watched")
    records = [record for b in blocks for record in records_of(stack, b, rules=watched)]
    trade(till, 2)
    stack.query("DELETE FROM watched_addresses; DELETE FROM entries")
    limit(till, retention_slots=1)
    assert stack.value("SELECT to_regclass('memos_100')") is None

    till = Books(stack, till.store, till.http)
    till.wallet, till.slot, till.rules = address("ann"), 109, Rules()
    till.watch(till.wallet)
    till.block()
    restore_range(connection, 0, Span(100, 109))
    assert store_kept(connection, 0, kept, records) > 0
    assert store_kept(connection, 0, kept, records) == 0
    restore_range(connection, 0, Span(100, 109), granted, [Span(100, 108)])
    assert through(stack, till.store) == 110
    page = payments(till, to_slot=108, finalized=False)
    assert (page["data"], gaps(stack)) == ([], [])
    page = payments(till, to_slot=108)
    stamp = {"created_at": None}
    assert [row | stamp for row in page["data"]] == [row | stamp for row in before]
    assert (page["complete_from"], page["complete_through"]) == (100, 108)
    assert stack.value("SELECT count(*) FROM partitions WHERE low < 110") == 0
