"""One block under two versions of the rules, whose records come in any order."""

from dataclasses import replace
from functools import cache
from random import Random

import pytest

from prism_core import topics
from prism_core.pb.pipeline_pb2 import (
    PROOF_COUNTS,
    PROOF_PARENT_LINKS,
    ControlRecord,
    JournalEntry,
    Position,
    ShortBlock,
)
from prism_decode.rules import Rules
from prism_dev.simulator.build import SOL, address, make_block, memo, sol_transfer, transaction
from prism_domain.store.blocks import store_records
from prism_domain.store.journal_rows import write_journal
from prism_domain.watchlist.rule_rows import write_rule
from tests.support.serving import get, serve
from tests.support.storing import begin, busy_block, finalize, records_of, through
from tests.support.tables import PROJECTIONS, status

ANN, BOB, EVE = map(address, ("ann", "bob", "eve"))
FIRST = Rules(watch_addresses=frozenset([ANN, BOB]), version=1)
SECOND = Rules(3 * SOL, watch_addresses=frozenset([ANN, EVE]), version=2)


@cache
def paying(slot):
    """Each wallet gets 2 SOL, from a payer of its own."""
    payers = {to: address(f"payer of {to}") for to in (ANN, BOB, EVE)}
    paid = [transaction(sol_transfer(by, to, 2 * SOL), payer=by) for to, by in payers.items()]
    return make_block(slot, paid)


def under(stack, rules, *slots):
    return [r for slot in slots for r in records_of(stack, paying(slot), rules=rules)]


def announce(store):
    for rules in (FIRST, SECOND):
        write_rule(
            store.connection, rules.version, ControlRecord(configuration=rules.configuration)
        )


def paid(stack, table="asset_transfers", to="destination"):
    return {row[to] for row in stack.query(f"SELECT {to} FROM {table} WHERE slot = 11")}


def unmarked(records):
    """As the first release stored them."""
    for topic, record in records:
        if topic not in (topics.BLOCKS, topics.ACCOUNT):
            record.rules_version = record.block_mark = 0
    return records


def basis(stack):
    return stack.value("SELECT (rules_version, scope)::text FROM block_checks WHERE height = 11")


def test_the_later_rules_win_the_watermark_holds_and_no_wallet_loses_its_rows(stack, store):
    announce(store)
    begin(store, 10, 12)
    again = under(stack, SECOND, 11)
    for seed in range(4):
        stack.query(f"TRUNCATE {', '.join(PROJECTIONS)}, block_checks")
        assert through(stack, store, first := under(stack, FIRST, 10, 11, 12)) == 12
        times = stack.query("SELECT created_at FROM transactions WHERE slot = 11 AND tx_index = 0")
        for record in Random(seed).sample(again, len(again)):
            assert through(stack, store, [record]) == 12
            assert basis(stack) == "(1,watched)" or EVE in paid(stack)
        assert through(stack, store, first) == 12  # at least once

        assert basis(stack) == "(2,watched)"
        assert paid(stack) == {ANN, BOB, EVE}
        assert paid(stack, "large_transfers", "receiver") == {BOB}
        assert times[0] in stack.query("SELECT created_at FROM transactions WHERE slot = 11")
    listed = stack.query("SELECT address, added, removed FROM watched_addresses")
    assert {tuple(row.values()) for row in listed} == {(ANN, 1, None), (BOB, 1, 2), (EVE, 2, None)}


def test_rows_of_other_rules_do_not_make_up_a_manifests_count(stack, store):
    announce(store)
    second = under(stack, SECOND, 11)
    manifest = [record for record in second if record[0] is topics.BLOCKS]
    rows = under(stack, replace(FIRST, large_transfer_lamports=3 * SOL), 11)
    assert through(stack, store, rows + manifest) is None
    assert through(stack, store, second) == 11


def test_a_row_deleted_while_the_rules_change_still_pulls_the_watermark_back(stack, store):
    announce(store)
    begin(store, 10, 12)
    through(stack, store, under(stack, FIRST, 10, 11, 12))
    assert through(stack, store, under(stack, SECOND, 11)[:1]) == 12
    stack.query("DELETE FROM asset_transfers WHERE slot = 11")
    assert through(stack, store) == 10


def test_a_made_up_row_is_not_taken_for_one_of_earlier_rules(stack, store):
    begin(store, 10, 11)
    through(stack, store, under(stack, None, 10, 11))
    stack.query("INSERT INTO memos VALUES (1, 11, now(), 999, 0, true, 'made up', 'x')")
    assert through(stack, store) == 10


def test_a_replaced_blocks_unmarked_rows_do_not_pass_for_those_of_an_earlier_list(stack, store):
    announce(store)
    begin(store, 11, 11)
    orphan = records_of(stack, paying(11), rules=replace(FIRST, version=0), hash=address("orphan"))
    assert through(stack, store, unmarked(orphan)) == 11
    right = make_block(11, paying(11).transactions[:1])
    finalize(store, 11, right.blockhash)
    assert through(stack, store, records_of(stack, right, rules=FIRST)) is None
    with serve(stack) as http:
        assert get(http, "/api/payments", to=BOB, finalized="true")["data"] == []


def test_a_payment_that_new_rules_find_is_listed_with_its_memo_and_the_others_stay(stack, store):
    announce(store)
    block = make_block(11, [transaction(sol_transfer(BOB, to, 1), memo("7")) for to in (ANN, EVE)])
    without_bob = replace(FIRST, watch_addresses=frozenset([ANN]))
    through(stack, store, records_of(stack, block, rules=without_bob))
    again = records_of(stack, block, rules=SECOND)
    with serve(stack) as http:

        def memos():
            pages = [get(http, "/api/payments", to=to)["data"] for to in (ANN, EVE)]
            return [[len(payment["memos"]) for payment in page] for page in pages]

        through(stack, store, [record for record in again if record[0] is topics.ASSET_TRANSFER])
        assert memos() == [[1], []]
        through(stack, store, again)
        assert memos() == [[1], [1]]


def test_a_list_that_the_tables_lack_is_claimed_for_nobody(stack, store):
    assert (through(stack, store, under(stack, FIRST, 11)), basis(stack)) == (11, '(1,"")')


@pytest.mark.parametrize("named", [["account", "success"], []])
def test_a_block_is_checked_and_claimed_for_the_projections_that_ran(stack, store, named):
    records = records_of(stack, busy_block(11))
    records[-1][1].projections[:] = named
    kept = [r for r in records if not named or r[0].kind in (*named, "blocks")]
    assert through(stack, store, kept) == 11
    claimed = {row["subject"].split()[-1] for row in stack.query("TABLE coverage")}
    assert ("success" in claimed, "memo" in claimed, "reference" in claimed) == (
        True,
        not named,
        False,
    )


def test_a_block_that_came_short_is_a_gap_until_a_counted_copy_and_each_keeps_its_proof(
    stack, store
):
    whole = paying(11)
    short = make_block(11, whole.transactions[:2])
    assert short.blockhash == whole.blockhash
    begin(store, 10, 11)
    weak = records_of(stack, paying(10), proof=PROOF_PARENT_LINKS)
    assert (
        through(stack, store, weak + records_of(stack, short, proof=PROOF_PARENT_LINKS, votes=3))
        == 11
    )

    late = [ShortBlock(height=11, hash=short.blockhash, most_votes=2)]
    write_journal(store.connection, [JournalEntry(backfill=Position(short_blocks=late))])
    assert through(stack, store) == 10
    store_records(store, records_of(stack, whole, proof=PROOF_COUNTS, votes=9))
    assert (through(stack, store), status(stack)["gaps"]) == (11, [])
    proofs = stack.query("SELECT proof, heights::text FROM coverage WHERE subject = 'checked'")
    assert dict(row.values() for row in proofs) == {
        "parent links": "{[10,12)}",
        "counts": "{[11,12)}",
    }
