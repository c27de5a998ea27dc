"""The ledger reaches its topics, and comes back from them."""

from io import BytesIO
from random import Random

import pytest
from confluent_kafka.admin import AdminClient

from prism_core import topics
from prism_core.pb.pipeline_pb2 import JournalEntry
from prism_dev.simulator.build import PAYER, SOL, make_block, memo, sol_transfer
from prism_domain.coverage.watermark import advance, check_now
from prism_domain.journal import lasting_key, read_journal
from prism_domain.ledger import books
from prism_domain.ledger.entry import Entry
from prism_domain.ledger.observations import write_observations
from prism_domain.ledger.posting import differing_entries
from prism_domain.retention.limits import retain
from prism_domain.store.journal_rows import write_journal
from prism_ops.backup.file import Reader
from prism_ops.backup.restore import restore
from prism_ops.backup.save import save
from prism_ops.migrate import create_topics, migrate, upgrade_tables
from prism_ops.rebuild.ledger import post_again, restore_ledger
from prism_runtime.kafka.clients import client_config
from prism_runtime.postgres.connection import connect
from prism_writer.ledger_topics import LedgerTopics
from tests.support.evm_blocks import COIN, OTHER, SHOP, sent, transfer
from tests.support.published import EVM, ORDER
from tests.support.serving import get, serve
from tests.support.storing import records_of, through
from tests.support.tables import snapshot, status
from tests.support.waiting import wait_for

HUGE = 2**200 + 1
LEDGER = ("entries", "holdings", "observations", "unpublished", "ledger_topics")
UNSETTLED = "SELECT count(*) FROM observations WHERE NOT settled"


def trade(shop):
    """Payments, a fee-taking token and unexplained sums, with nothing left to reconcile."""
    shop.settle(shop.block())
    shop.observe(shop.wallet)
    shop.pay(text="=order 1")
    shop.pay(2 * SOL)
    shop.held[shop.wallet] += 5
    shop.settle(shop.block())
    shop.observe(shop.wallet, differs=True)
    shop.mine()
    shop.observe_evm("native", 0)
    shop.observe_evm(COIN, 0)
    shop.mine(sent("paid", SHOP, HUGE), sent("token", COIN, logs=[transfer(SHOP, 100)]))
    shop.observe_evm(COIN, 98, differs=True)
    shop.mine(sent("refused", SHOP, 1, status="0x0"))
    shop.observe_evm("native", HUGE + 3, differs=True)
    shop.announce()


def entries(stack):
    return snapshot(stack, ["entries"], less=["holding"])


def changes(records):
    return [(each.kind, int(each.change), each.withdrawn) for each in records]


def new_database(stack):
    stack.env["DATABASE_URL"] = stack.new_database()
    upgrade_tables(stack.settings.database)


def test_final_entries_are_published_once_and_again_when_they_change(shop):
    shop.settle(shop.block())
    shop.observe(shop.wallet)
    shop.block(shop.send(sol_transfer(PAYER, shop.wallet, SOL, references=(ORDER,)), memo(b"\xff")))
    assert shop.publish() == []
    shop.settle(shop.last)
    (paid,) = shop.publish()
    (served,) = get(shop.http, "/api/entries", wallet=shop.wallet)["data"]
    assert {field.name for field in paid.DESCRIPTOR.fields} == {*Entry.model_fields, "withdrawn"}
    for name in served.keys() - {"memos", "block_time", "since", "replaces"}:
        assert getattr(paid, name) == served[name], name
    assert (paid.memos[0].memo_hex, paid.block_time) == ("ff", shop.last.block_time)
    assert not paid.HasField("since")

    # A provider leaves a payment out, and a repair brings it.
    hidden = shop.send(sol_transfer(PAYER, shop.wallet, 7))
    shop.settle(shop.block())
    shop.observe(shop.wallet, differs=True)
    assert changes(shop.publish()[1:]) == [("unexplained", 7, False)]
    repaired = records_of(shop.stack, make_block(shop.slot, [hidden]), 1, shop.rules)
    through(shop.stack, shop.store, repaired)
    _, found, *later = shop.publish()
    assert changes(later) == [("unexplained", 7, True), ("transfer", 7, False)]
    assert (later[0].id, later[1].replaces) == (found.id, found.id)

    held = len(shop.stack.records(topics.BOOKS))
    assert len(shop.publish()) == 4 and len(shop.stack.records(topics.BOOKS)) == held


def test_a_token_s_entry_waits_for_its_balance_but_not_for_ever(shop):
    shop.mine()
    for token in (COIN, OTHER):
        shop.observe_evm(token, 0)
    shop.mine(sent("taxed", COIN, logs=[transfer(SHOP, 100)]))
    assert shop.publish() == []
    shop.observe_evm(COIN, 98)
    assert changes(shop.publish()) == [("transfer", 98, False)]

    shop.mine(sent("spam", OTHER, logs=[transfer(SHOP, 5, OTHER)]))
    shop.stack.query("UPDATE unpublished SET happened_at = now() - interval '11 min'")
    shop.publish()
    shop.observe_evm(OTHER, 0, spam=True)
    assert changes(shop.publish()[1:]) == [("transfer", 5, False), ("transfer", 5, True)]


@pytest.mark.long
def test_a_rebuild_mends_entries_that_were_deleted_changed_or_made_up(shop):
    trade(shop)
    shop.block(shop.send(sol_transfer(PAYER, shop.wallet, 9)))  # not final, so on no topic
    stack, published, events = shop.stack, shop.publish(), shop.feed()
    original = entries(stack)
    assert restore_ledger(stack.settings) == 0
    assert differing_entries(shop.store.connection, 0, range(100, 104)) == []

    stack.query("""DELETE FROM entries WHERE kind = 'unexplained' OR height IN (2, 101, 104);
        UPDATE entries SET change = 1 WHERE height = 102;
        INSERT INTO entries (chain_id, height, id, tx_index, ordinal, finalized, credit, wallet,
            account, asset, kind, change, block_hash)
        SELECT 0, 102, 'made up', 9, 9, true, true, wallet, account, asset, kind, 5, block_hash
        FROM entries WHERE height = 102""")
    found = differing_entries(shop.store.connection, 0, range(100, 104))
    assert [(height, fault) for height, _, fault in found] == [
        (101, "missing"),
        (102, "its change is 1, not 2000000000"),
        (102, "not in the block"),
    ]
    assert shop.publish() == published
    assert "restored 8 entries" in stack.run("rebuild", "--table", "entries")
    assert entries(stack) == original and not stack.value(UNSETTLED)
    assert (shop.publish(), shop.feed()) == (published, events)


@pytest.mark.long
@pytest.mark.parametrize("by", ["migrate", "a running writer"])
def test_topics_that_kafka_lost_are_filled_again_from_the_tables(shop, by):
    trade(shop)
    stack, published = shop.stack, shop.publish()
    original, observed = entries(stack), len(stack.records(topics.OBSERVATIONS))
    kafka = AdminClient(client_config(stack.settings))
    lost = [topic.name(stack.name) for topic in (topics.ENTRIES, topics.BOOKS, topics.OBSERVATIONS)]
    for deleted in kafka.delete_topics(lost).values():
        deleted.result()
    wait_for(lambda: not kafka.list_topics(timeout=30).topics.keys() & lost)

    if by == "migrate":
        migrate(stack.settings)
    else:
        create_topics(stack.settings)
        shop.settle(shop.block())
        shop.publish()
    assert {e.id: e for e in stack.records(topics.ENTRIES)} == {e.id: e for e in published}
    assert len(stack.records(topics.OBSERVATIONS)) == observed
    new_database(stack)
    restore_ledger(stack.settings)
    assert entries(stack) == original


def read_books(http, wallet):
    """All that a shop can ask of its wallets, up to the last final heights."""
    solana, evm = {"to_slot": 124}, {"to_block": 3}
    asked = [
        ("/api/entries", {"wallet": wallet} | solana),
        ("/api/entries", {"wallet": SHOP} | evm),
        ("/api/payments", {"to": wallet, "finalized": True} | solana),
        ("/api/payments", {"to": wallet, "memo": "=order 1", "reference": ORDER} | solana),
        (f"/api/addresses/{wallet}/statement", {}),
        (f"/api/evm/{EVM}/payments", {"to": SHOP} | evm),
        (f"/api/evm/{EVM}/addresses/{SHOP}/statement", {}),
        (f"/api/evm/{EVM}/addresses/{SHOP}/statement", {"token": COIN}),
    ]
    pages = [get(http, path, **params) for path, params in asked]
    return {
        (n, name): page[name] for n, page in enumerate(pages) for name in page.keys() - {"scope"}
    }


@pytest.mark.long
@pytest.mark.parametrize("thinned", [False, True])
def test_a_new_database_gets_the_books_when_every_other_topic_is_empty(shop, thinned):
    trade(shop)
    stack = shop.stack
    for _ in range(20):
        shop.block()
    shop.pay(3 * SOL)
    shop.observe(shop.wallet)
    shop.announce()
    if thinned:
        retain(shop.store, stack.settings.model_copy(update={"retention_slots": 1}))
        assert status(stack)["retained_from"] == 120
    published, original, before = shop.publish(), entries(stack), read_books(shop.http, shop.wallet)
    assert [value for (_, name), value in before.items() if name == "complete"] == [True] * 3
    assert (before[0, "complete_from"], before[0, "reconciled_from"]) == (100, 100)

    new_database(stack)
    assert restore_ledger(stack.settings) and not post_again(stack.settings)
    assert entries(stack) == original and not stack.value(UNSETTLED)
    assert (stack.count("memos"), stack.count("evm_failed_transactions")) == (3, 1)
    assert status(stack)["retained_from"] == 120 * thinned
    with serve(stack) as http:
        assert read_books(http, shop.wallet) == before
    assert not stack.count("amendments") and not stack.count("block_events")
    assert restore_ledger(stack.settings) == 0

    # What these tables publish in their turn is as good.
    migrate(stack.settings)
    assert stack.records(topics.ENTRIES) == published
    new_database(stack)
    restore_ledger(stack.settings)
    with serve(stack) as http:
        assert read_books(http, shop.wallet) == before

    stack.env["WALLET_RETENTION_DAYS"] = "30"  # the simulated chains are years old
    for _ in range(2):
        restore_ledger(stack.settings)
        assert not stack.count("entries")
    assert not stack.count("amendments")


@pytest.mark.long
def test_a_restore_that_was_cut_off_settles_nothing_until_a_writer_has_finished_it(shop):
    trade(shop)
    stack, published = shop.stack, shop.publish()
    original = entries(stack)
    new_database(stack)

    def crash():
        if stack.count("observations"):
            raise KeyboardInterrupt

    with connect(stack.settings) as connection:
        with pytest.raises(KeyboardInterrupt):
            LedgerTopics(stack.settings, working=crash).catch_up(connection)
        stack.query("DELETE FROM entries WHERE height = 101")  # as if it were still to come
        advance(connection, every_chain=True)
        assert stack.value(UNSETTLED) == stack.count("observations") > 0
    stack.start("writer").wait_ready()
    wait_for(lambda: not stack.value(UNSETTLED))
    assert entries(stack) == original and not stack.count("amendments")
    assert stack.records(topics.ENTRIES) == published


def test_a_large_document_comes_in_parts_and_what_is_not_whole_is_passed_over():
    text = Random(1).randbytes(2_000_000).hex()
    parts = [each.SerializeToString() for each in books.records_of(text, 7, 5)]
    (small,) = (each.SerializeToString() for each in books.records_of("{}", 7))
    assert len(parts) == 3
    held = [*parts[1:], parts[0], b"\xff", small, *parts, *parts[:2]]
    found = [(d.height, d.text) for d in books.read_documents(enumerate(held))]
    assert found == [(None, "{}"), (5, text)]


@pytest.mark.long
@pytest.mark.parametrize("writer", ["starts", "runs on"])
def test_a_restored_backup_gets_what_came_since_before_any_balance_is_judged(shop, writer):
    trade(shop)
    shop.publish()
    shop.pay(3)  # still in the outbox
    stack, file = shop.stack, BytesIO()
    save(stack.settings, file)
    saved = snapshot(stack, LEDGER)
    shop.pay(4)
    shop.held[shop.wallet] += 6
    shop.settle(shop.block())
    shop.observe(shop.wallet, differs=True)
    published, latest = shop.publish(), entries(stack)

    restore_backup(stack, file)
    assert snapshot(stack, LEDGER) == saved
    with connect(stack.settings) as connection:
        ledger = LedgerTopics(stack.settings)
        if writer == "starts":
            ledger.catch_up(connection)
        else:
            ledger.publish(connection)
        advance(connection, every_chain=True)
        ledger.publish(connection)
    assert entries(stack) == latest and not stack.value(UNSETTLED)
    assert {e.id: e for e in stack.records(topics.ENTRIES)} == {e.id: e for e in published}


@pytest.mark.long
@pytest.mark.parametrize("version", ["14", "20"])
def test_an_old_backup_s_carried_balance_becomes_an_opening_on_the_topic(stack, version):
    stack.env["DATABASE_URL"], file = stack.new_database(), BytesIO()
    upgrade_tables(stack.settings.database, version)
    stack.query(f"""
        INSERT INTO watched_addresses (address, chain_id, source, added)
        VALUES ('{PAYER}', 0, 'watch', 1);
        INSERT INTO carried_balances VALUES (90, 1, 0, 9, true, '{PAYER}', 'SOL', '{PAYER}', 77)""")
    save(stack.settings, file)

    restore_backup(stack, file)
    migrate(stack.settings)
    (opening,) = stack.records(topics.OBSERVATIONS)
    assert (opening.wallet, opening.asset, opening.height) == (PAYER, "native", 90)
    assert (opening.balance, opening.final) == ("77", True)


def restore_backup(stack, file):
    stack.env["DATABASE_URL"] = stack.new_database()
    file.seek(0)
    restore(stack.settings, Reader(file, "backup"), replace=False)


@pytest.mark.long
def test_a_backup_from_before_thinning_keeps_its_range_and_loses_its_orphan(shop):
    trade(shop)
    paid = shop.send(sol_transfer(PAYER, shop.wallet, 9))
    orphan = shop.block(paid)
    shop.publish()
    stack, file = shop.stack, BytesIO()
    save(stack.settings, file)
    through(stack, shop.store, records_of(stack, make_block(orphan.slot, []), 1, shop.rules))
    shop.block(paid)
    for _ in range(20):
        shop.block()
    shop.pay(3 * SOL)
    shop.observe(shop.wallet)
    shop.announce()
    retain(shop.store, stack.settings.model_copy(update={"retention_slots": 1}))
    shop.publish()
    latest, before = entries(stack), read_books(shop.http, shop.wallet)
    assert before[0, "complete_from"] == 100 and status(stack)["retained_from"] == 120

    restore_backup(stack, file)
    with connect(stack.settings) as connection, serve(stack) as http:
        LedgerTopics(stack.settings).catch_up(connection)
        with connection.transaction():
            check_now(connection, 0, {orphan.slot - 1})
        advance(connection, every_chain=True)
        assert entries(stack) == latest
        assert read_books(http, shop.wallet)[0, "complete_from"] == 100


def test_a_revision_of_a_thinned_block_takes_its_claim_with_its_rows(shop):
    trade(shop)
    for _ in range(20):
        shop.block()
    shop.pay()
    shop.announce()
    retain(shop.store, shop.stack.settings.model_copy(update={"retention_slots": 1}))
    assert get(shop.http, "/api/payments", to=shop.wallet)["complete_from"] == 100
    shop.store.revise(0, {102: 5})
    assert get(shop.http, "/api/payments", to=shop.wallet)["complete_from"] == 103


def test_a_replayed_observation_unsettles_nothing(shop):
    trade(shop)
    shop.publish()
    shop.stack.query("UPDATE ledger_topics SET restoring_from = 0")
    write_observations(shop.store.connection, shop.stack.records(topics.OBSERVATIONS))
    assert shop.stack.count("observations") and not shop.stack.value(UNSETTLED)


def test_a_new_journal_gets_history_and_accepted_gaps_from_the_tables(shop):
    segment = {"request": 1, "first": 5, "last": 9, "heights": [6, 8], "projections": ["a"]}
    lasting = [
        JournalEntry(
            acceptance={"gap": {"first": 1, "last": 2, "reason": "x"}, "created_at_us": 7}
        ),
        JournalEntry(history_state={"request": 1, "top": 9, "state": "done", "saved_at_us": 7}),
        JournalEntry(history_segment=segment),
    ]
    stack, name = shop.stack, topics.JOURNAL.name(shop.stack.name)
    write_journal(shop.store.connection, lasting)
    kafka = AdminClient(client_config(stack.settings))
    kafka.delete_topics([name])[name].result()
    wait_for(lambda: name not in kafka.list_topics(timeout=30).topics)
    migrate(stack.settings)
    journal = read_journal(stack.settings)
    assert [journal[lasting_key(entry)] for entry in lasting] == lasting


def test_an_unexplained_entry_holds_no_range_back(shop):
    trade(shop)
    shop.held[shop.wallet] += 8
    shop.settle(shop.block())
    shop.observe(shop.wallet, differs=True)
    for _ in range(20):
        shop.settle(shop.block())
    shop.announce()
    shop.stack.query("UPDATE chains SET finalized = 1000")
    retain(shop.store, shop.stack.settings.model_copy(update={"retention_slots": 1}))
    assert status(shop.stack)["retained_from"] == 120
