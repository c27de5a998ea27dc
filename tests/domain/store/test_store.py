"""The merge and the watermark, driven by hand so that rows can come in any order."""

import random
from contextlib import closing

import pytest

from prism_core import topics
from prism_core.pb import evm_pb2 as evm
from prism_core.pb import solana_pb2 as solana
from prism_core.pb.pipeline_pb2 import ORIGIN_IMPORT, Acceptance, Gap, JournalEntry, Loss
from prism_decode.rules import Rules
from prism_dev.simulator.build import SOL, make_block, memo, transaction
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.solana.addresses import address
from prism_domain.coverage import accounts
from prism_domain.coverage.watermark import advance
from prism_domain.store.blocks import store_records
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.journal_rows import write_journal
from prism_domain.store.locks import share_rows
from prism_domain.store.store import Store
from prism_runtime.clock import now_us
from prism_runtime.health import Health
from prism_runtime.postgres.connection import connect, scalar
from prism_runtime.postgres.session import Session
from prism_writer.records import UNSTORABLE
from tests.support.storing import PAYER, begin, busy_block, records_of, through, withdrawal
from tests.support.tables import PROJECTIONS, snapshot, status


def test_any_order_and_any_repeats_give_the_same_tables_and_totals(stack, store):
    chain = SeededChain(3, 12, skip_rate=0.2)
    blocks = [chain.block(slot) for slot in chain.slots(1000, 1024)]
    orphan = make_block(blocks[5].slot, busy_block(9000).transactions)
    records = [
        r for block in blocks * 2 for r in records_of(stack, block, 2 * (block is blocks[5]))
    ]
    records += records_of(stack, orphan) + withdrawal(stack, orphan, 1)
    results = []
    for seed in range(3):
        stack.query(f"TRUNCATE {', '.join(PROJECTIONS)}, revisions, block_checks, row_totals")
        shuffled = random.Random(seed).sample(records, len(records))
        for start in range(0, len(shuffled), 150):
            last = through(stack, store, shuffled[start : start + 150])
        results.append(snapshot(stack))
        totals = stack.query("SELECT table_name, total FROM row_counts WHERE total > 0")

        assert last == blocks[-1].slot
        assert {r["table_name"]: r["total"] for r in totals} == {
            table: len(rows) for table, rows in results[-1].items() if rows
        }
    assert results[0] == results[1] == results[2]
    assert stack.value("SELECT count(*) FROM accounts WHERE pubkey = %s", PAYER) == 0
    assert stack.count("partitions") == 3


def test_a_repeat_among_new_rows_is_merged_and_counted_once(stack, store):
    old, new = (records_of(stack, busy_block(slot)) for slot in (10, 11))
    assert through(stack, store, old) == 10
    assert through(stack, store, new + old) == 11
    counted = stack.value("SELECT total FROM row_counts WHERE table_name = 'memos'")
    assert stack.count("memos") == counted == 4


def test_a_blocks_tables_commit_together_or_not_at_all(stack, store):
    records = records_of(stack, busy_block(10))
    with pytest.raises(UNSTORABLE):
        store_records(store, [*records, (topics.ACCOUNT, solana.Account(slot=10, pubkey="\0"))])
    assert not any(snapshot(stack).values())
    store_records(store, records)
    tables = ("transactions", "memos", "accounts", "blocks")
    assert len({row["xmin"] for t in tables for row in stack.query(f"SELECT xmin FROM {t}")}) == 1


def test_an_older_balance_never_overwrites_a_newer_one(stack, store):
    store_records(store, records_of(stack, make_block(20, [transaction(balance=7 * SOL, fee=0)])))
    store_records(store, records_of(stack, make_block(19, [transaction(balance=9 * SOL, fee=0)])))
    assert stack.query("SELECT slot, lamports FROM accounts") == [{"slot": 20, "lamports": 7 * SOL}]


@pytest.mark.parametrize("lagging", tables_of(0).topics, ids=lambda topic: topic.kind)
def test_the_watermark_waits_for_whichever_writer_lags(stack, store, lagging):
    begin(store, 10, 12)
    rules = Rules(balance_changes="all", version=1)
    first, *later = (records_of(stack, busy_block(slot), rules=rules) for slot in (10, 11, 12))
    held = [record for block in later for record in block if record[0] is lagging]
    rest = [record for block in later for record in block if record[0] is not lagging]

    assert through(stack, store, first + rest) == 10
    assert through(stack, store, held) == 12


def test_a_skipped_slot_is_passed_and_a_missed_one_is_not(stack, store):
    begin(store, 10, 15)
    for block in (busy_block(10), busy_block(13, parent_slot=10), busy_block(15)):
        store_records(store, records_of(stack, block))
    assert through(stack, store) == 13
    assert through(stack, store, records_of(stack, busy_block(14))) == 15
    assert status(stack)["complete_from"] == 10


def test_a_dead_letter_holds_the_watermark_until_a_whole_copy_comes(stack, store):
    begin(store, 10, 12)
    good = transaction(memo("x"))
    broken = make_block(11, [good, transaction(null_meta=True)])
    for block in (busy_block(10), broken, busy_block(12)):
        store_records(store, records_of(stack, block))

    assert through(stack, store) == 10
    now = status(stack)
    assert (now["dead_letters"], [gap["from"] for gap in now["gaps"]]) == (1, [11])

    assert through(stack, store, records_of(stack, make_block(11, [good, transaction()]))) == 12
    assert (status(stack)["dead_letters"], status(stack)["gaps"]) == (0, [])


def test_a_row_deleted_by_hand_pulls_the_watermark_back(stack, store):
    begin(store, 10, 12)
    blocks = [records_of(stack, busy_block(slot)) for slot in (10, 11, 12)]
    assert through(stack, store, [record for block in blocks for record in block]) == 12
    stack.query("DELETE FROM memos WHERE slot = 11 AND success")
    assert through(stack, store) == 10


def test_a_withdrawal_takes_rows_and_watermark_back_together_and_restores_balances(stack, store):
    begin(store, 10, 11)
    store_records(store, records_of(stack, busy_block(10)))
    before, orphan = snapshot(stack), busy_block(11)
    late = records_of(stack, orphan)
    assert through(stack, store, late) == 11

    store_records(store, withdrawal(stack, orphan, 5))
    assert status(stack)["complete_through"] == 10
    store_records(store, late)
    assert snapshot(stack) == before


@pytest.mark.parametrize(("parent", "head"), [(5, 12), (11, 12), (11, 201)])
def test_a_block_under_a_wrong_slot_does_not_carry_the_watermark_off(stack, store, parent, head):
    begin(store, 10, head)
    blocks = [*map(busy_block, (10, 11, 12)), busy_block(120, parent_slot=parent)]
    assert through(stack, store, [r for block in blocks for r in records_of(stack, block)]) == 12


def test_blocks_whose_account_records_were_lost_settle_a_few_each_round(stack, store, monkeypatch):
    monkeypatch.setattr(accounts, "_WAITING_AT_ONCE", 3)
    begin(store, 10, 20)
    blocks = [make_block(n, [transaction(payer=address(f"payer {n}"))]) for n in range(10, 21)]
    *old, new = (records_of(stack, block) for block in blocks)
    assert through(stack, store, [r for b in old for r in b if r[0] is not topics.ACCOUNT]) is None

    loss = Loss(topic=topics.ACCOUNT.name("any"), last_offset=9, created_at_us=now_us())
    write_journal(store.connection, [JournalEntry(loss=loss)])
    assert through(stack, store, new) == 12
    assert stack.count("accounts") == 3 + 3 + 1
    while advance(store.connection, every_chain=False):
        pass
    assert (status(stack)["complete_through"], stack.count("accounts")) == (20, 11)


def test_after_a_long_accepted_gap_the_range_starts_past_its_last_broken_block(stack, store):
    begin(store, 10, 1000)
    stack.query(
        """INSERT INTO block_checks
            (chain_id, height, parent, dead_letters, whole, linked, hash, parent_hash, problem)
        SELECT 0, n, n - 1, 0, n BETWEEN 801 AND 950, true, '', '', 'memos'
        FROM generate_series(10, 1000) n"""
    )
    write_journal(
        store.connection, [JournalEntry(acceptance=Acceptance(gap=Gap(first=10, last=900)))]
    )
    assert (through(stack, store), status(stack)["complete_from"]) == (950, 801)


def blocks_of(stack, *slots):
    return [record for slot in slots for record in records_of(stack, busy_block(slot))]


def test_a_revision_in_mid_range_stops_the_watermark_however_many_changes_wait(stack, store):
    begin(store, 10, 12)
    assert through(stack, store, blocks_of(stack, 10, 11, 12)) == 12
    stack.query(
        "INSERT INTO changes SELECT 0, 5000 + n, 'memos', 0 FROM generate_series(1, 2000) n"
    )
    store.revise(0, {11: 1})
    assert through(stack, store) == 10


def test_after_a_withdrawal_a_later_block_still_waits_for_its_account_records(stack, store):
    begin(store, 10, 13)
    orphan = busy_block(11)
    store_records(store, blocks_of(stack, 10, 11) + withdrawal(stack, orphan, 5))
    store_records(store, records_of(stack, busy_block(12, parent_slot=10)))
    last = blocks_of(stack, 13)
    assert through(stack, store, [r for r in last if r[0] is not topics.ACCOUNT]) == 12
    assert through(stack, store, last) == 13


def test_a_withdrawn_balance_goes_even_if_its_transaction_comes_after_the_withdrawal(stack, store):
    begin(store, 10, 11)
    first, orphan = blocks_of(stack, 10), blocks_of(stack, 11)
    store_records(store, [r for r in orphan + first if r[0] is topics.ACCOUNT])
    store_records(store, withdrawal(stack, busy_block(11), 5))
    store_records(store, orphan)
    assert through(stack, store, [r for r in first if r[0] is not topics.ACCOUNT]) == 10
    assert {row["slot"] for row in stack.query("TABLE accounts")} == {10}


def test_a_revision_finds_accounts_by_key_and_waits_for_no_other_chain(stack, store):
    store_records(store, blocks_of(stack, 10, 11))
    stack.query(
        """INSERT INTO accounts SELECT 1, 0, now(), 0, false, n, 1 FROM generate_series(1, 20000) n;
        ANALYZE accounts"""
    )
    read = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
        WHERE relname = 'accounts'"""
    with connect(stack.settings) as other, other.transaction(), store.connection.transaction():
        other.execute(share_rows(7))
        store.connection.execute("SET LOCAL lock_timeout = '1s'")
        before = scalar(store.connection, read)
        store.revise(0, {11: 1})
        assert scalar(store.connection, read) - before < 20
    assert stack.value("SELECT slot FROM accounts WHERE pubkey = %s", PAYER) == 10


def test_an_import_under_a_wrong_slot_in_an_open_gap_proves_no_slot_skipped(stack, store):
    begin(store, 10, 31)
    misplaced = records_of(stack, busy_block(20, parent_slot=11), origin=ORIGIN_IMPORT)
    assert through(stack, store, blocks_of(stack, 10, 11, 31) + misplaced) == 11
    assert through(stack, store, blocks_of(stack, 21)) == 21


def test_only_a_records_own_faults_make_it_unstorable(stack, store, monkeypatch):
    endless = "".join(map(address, map(str, range(200))))  # too long for an index entry
    for topic, record in (
        (topics.EVM_SUCCESS, evm.Transaction(chain_id=7, value="much")),
        (topics.EVM_SUCCESS, evm.Transaction(value="1")),
        (topics.SUCCESS, solana.Transaction(fee=2**63)),
        (topics.SUCCESS, solana.Transaction(fee_payer=endless)),
    ):
        session = Session(stack.settings, Health(60), "test")
        with closing(session), pytest.raises(UNSTORABLE):
            session.run(lambda c, t=topic, r=record: Store(c, store.span).write(t, [r]))

    monkeypatch.setattr(store, "_survey", lambda *_: int("a fault of our own"))
    with pytest.raises(ValueError, match="our own") as raised:
        store_records(store, blocks_of(stack, 10))
    assert not isinstance(raised.value, UNSTORABLE)
