"""Faults of the source, followed through to the tables and the API. One chain runs through all."""

from base64 import b64encode
from dataclasses import replace
from random import Random

import pytest

from prism_dev.simulator.build import SOL, address, make_block, memo, sol_transfer, transaction
from tests.support.ingesting import GrowingChain, rig_on, stallable_kafka
from tests.support.tables import wait_complete
from tests.support.waiting import wait_for, wait_until_equal

pytestmark = pytest.mark.long

MB = 1 << 20


@pytest.fixture(scope="module")
def api(shared_stack):
    process = shared_stack.start("api")
    shared_stack.start_pipeline()
    return process.wait_ready().http


@pytest.fixture(scope="module")
def chain():
    return GrowingChain(1000)


@pytest.fixture
def rig(shared_stack, api, chain):
    with rig_on(shared_stack, chain) as opened:
        yield opened


def status(api):
    return api.get("/api/status").json()


def assert_rows(rig, slots):
    wait_complete(rig.stack, slots[-1])
    sql = "SELECT signature FROM transactions WHERE slot BETWEEN %s AND %s ORDER BY slot, tx_index"
    assert [row["signature"] for row in rig.stack.query(sql, slots[0], slots[-1])] == [
        each.signature
        for slot in slots
        for each in rig.chain.block(slot).transactions
        if not each.is_vote
    ]


def wait_held_back(api, slot, reason):
    def state():
        now = status(api)
        gaps = [(gap["from"], gap["to"], reason in gap["reason"]) for gap in now["gaps"]]
        return now["complete_through"], now["indexed_slot"], gaps

    wait_until_equal(state, (slot - 1, slot + 1, [(slot, slot, True)]))


@pytest.mark.parametrize("blocks", ["true", "false"])
def test_kafka_stalls_and_the_server_cuts_so_few_blocks_are_held_and_no_row_is_lost(rig, blocks):
    with stallable_kafka(rig.stack.servers.kafka) as (kafka, flowing):
        ingest = rig.start(
            "grpc", KAFKA_BOOTSTRAP_SERVERS=kafka, RPC_HTTP_ENDPOINT="", GRPC_BLOCKS=blocks
        )
        last_whole = rig.node.tip
        slots = [
            rig.chain.append([transaction(memo("big"), pad_to=MB // 8) for _ in range(8)])
            for _ in range(50)
        ]
        rig.faults.lag_slots, rig.faults.lag_seconds = 5, 1
        flowing.clear()
        rig.confirm()
        wait_for(lambda: not rig.node.subscribers, "the server to cut the client off")

        assert ingest.metric("indexer_head_slot") == last_whole
        # Of 1 MB each: 5 being published, 5 waiting, gRPC's window of 8, and the sockets' buffers.
        assert rig.chain.highest_served - last_whole <= 25
        rig.faults.lag_seconds = 60
        flowing.set()
        assert_rows(rig, slots)

    assert "lagged" in ingest.output
    assert last_whole <= rig.subscriptions()[1].from_slot < slots[-1]


@pytest.mark.parametrize(("mode", "size"), [("grpc", 32), ("poll", 32), ("websocket", 20)])
def test_a_32_mb_block_or_a_20_mb_frame_is_taken_whole_and_split_for_kafka(rig, mode, size):
    rig.start(mode)
    random = Random(1)
    transactions = [transaction(memo("large")) for _ in range(size * 8)]
    for each in transactions:  # noise, so that compression cannot do the splitting's work
        each.meta.log_messages.append(b64encode(random.randbytes(MB * 3 // 32)).decode())
    slot = rig.chain.append(transactions)
    rig.confirm()

    assert_rows(rig, [slot])
    assert (slot in rig.fetched()) == (mode == "poll")


def test_a_block_too_large_for_a_message_comes_as_single_transactions(rig):
    ingest = rig.start("grpc", RPC_HTTP_ENDPOINT="")
    slot = rig.chain.append([transaction(memo("huge"), pad_to=MB) for _ in range(65)])
    rig.confirm()

    assert_rows(rig, [slot])
    assert "a block does not fit a message" in ingest.output


def test_a_parent_that_rpc_calls_skipped_stays_a_visible_gap_until_it_is_served(rig, api):
    rig.start("websocket")
    _, hidden, _ = slots = rig.grow(3)
    rig.faults.hidden_slots = rig.faults.drop_slots = {hidden}
    rig.confirm()
    wait_held_back(api, hidden, "calls it skipped")
    rig.faults.hidden_slots = set()

    assert_rows(rig, slots)
    wait_until_equal(lambda: status(api)["gaps"], [])


def test_a_block_with_meta_null_stays_incomplete_until_it_is_fetched_whole(rig, api):
    rig.start("websocket")
    _, flawed, _ = slots = rig.grow(3)
    rig.faults.null_meta_slots = {flawed}
    rig.confirm()
    wait_for(lambda: rig.fetched().count(flawed) >= 2)
    wait_held_back(api, flawed, "")
    assert ["meta: null" in gap.reason for gap in rig.position().gaps] == [True]
    rig.faults.null_meta_slots = set()

    assert_rows(rig, slots)
    wait_until_equal(lambda: (status(api)["gaps"], status(api)["dead_letters"]), ([], 0))


def test_a_confirmed_orphan_is_withdrawn_and_reported_and_its_account_is_restored(rig, api):
    def balance():
        return api.get(f"/api/accounts/{payer}").json().get("lamports")

    def served(sent):
        return api.get(f"/api/transactions/{sent.signature}")

    rig.start("grpc")
    payer = address("payer on two forks")
    kept = transaction(memo("kept"), payer=payer)
    lost = transaction(sol_transfer(payer, address("shop"), 3 * SOL), payer=payer, balance=4 * SOL)
    slot = rig.chain.append([kept])
    rig.confirm()
    before = wait_for(balance)
    orphan = replace(make_block(slot + 1, [lost]), blockhash=address("orphan"))
    rig.node.announce(orphan)
    wait_for(lambda: balance() != before and served(lost).is_success)
    wait_for(lambda: served(kept).is_success and rig.stack.count("large_transfers"))
    assert (served(kept).json()["finalized"], served(lost).json()["finalized"]) == (False, False)

    last = rig.chain.append(skip=1)
    rig.confirm()
    rig.node.finalize(last)

    withdrawn = wait_for(lambda: status(api)["withdrawn"])
    assert [(each["slot"], each["hash"]) for each in withdrawn] == [(slot + 1, orphan.blockhash)]
    wait_until_equal(lambda: (served(lost).status_code, balance()), (404, before))
    wait_until_equal(lambda: rig.stack.count("large_transfers"), 0)
    wait_for(lambda: served(kept).json()["finalized"])
    assert_rows(rig, [slot, last])


def test_an_accepted_gap_stays_on_record_and_the_watermark_goes_on(rig, api):
    rig.start("poll")
    _, hidden, after = rig.grow(3)
    rig.faults.hidden_slots = {hidden}
    rig.confirm()
    wait_held_back(api, hidden, "calls it skipped")

    rig.stack.run("accept-gap", "--from", hidden, "--to", hidden, "--reason", "no node has it")

    assert_rows(rig, [after])
    rig.wait_caught_up()  # ingest has given it up too
    (accepted,) = status(api)["accepted_gaps"]
    assert (accepted["from"], accepted["to"], accepted["reason"]) == (
        hidden,
        hidden,
        "no node has it",
    )
    wait_until_equal(lambda: (status(api)["gaps"], status(api)["complete_from"]), ([], after))
