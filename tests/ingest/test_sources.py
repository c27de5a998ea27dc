"""Ingest alone against a node that misbehaves, judged by the raw topic and the journal."""

import subprocess
from dataclasses import replace
from itertools import count

import pytest

from prism_core import topics
from prism_core.pb import pipeline_pb2 as pb
from prism_core.pb import simulator_pb2
from prism_dev.simulator.build import address, memo, transaction
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_domain.journal import position_key, write_entry
from prism_runtime.kafka.clients import Publisher
from tests.support.ingesting import GrowingChain, Rig, rig_on
from tests.support.waiting import wait_for, wait_until_equal

FIRST_SLOTS = count(10_000, 10_000)
NO_RPC = {"RPC_HTTP_ENDPOINT": ""}
NO_BLOCKS = {"GRPC_BLOCKS": "false"}


@pytest.fixture
def chain(shared_stack):
    """Slots of the test's own, and no saved position: ingest's first run."""
    write_entry(Publisher(shared_stack.settings), position_key(0), pb.JournalEntry())
    return GrowingChain(next(FIRST_SLOTS))


@pytest.fixture
def rig(shared_stack, chain):
    with rig_on(shared_stack, chain) as opened:
        yield opened


def test_a_proxy_that_closes_clients_who_ignore_pings_keeps_the_stream_and_its_filters(rig):
    rig.faults.ping_seconds, rig.faults.require_pong = 0.05, True
    rig.start("grpc", STALL_SECONDS=300, **NO_BLOCKS)
    pongs = rig.node.pongs
    wait_for(lambda: rig.node.pongs > pongs + 30)  # longer than the proxy's patience
    slots = rig.grow(3)
    rig.confirm()

    rig.assert_each_block_published_once()
    assert not set(slots) & set(rig.fetched())
    (request,) = rig.subscriptions()
    (wanted,) = request.transactions.values()
    assert request.commitment == simulator_pb2.CONFIRMED
    assert not request.blocks
    assert (wanted.HasField("vote"), wanted.vote, wanted.HasField("failed")) == (True, False, False)


@pytest.mark.parametrize("mode", ["grpc", "websocket"])
def test_an_open_connection_that_brings_only_pings_is_replaced(rig, mode):
    rig.faults.ping_seconds, rig.faults.stalled = 0.05, True
    ingest = rig.launch(mode, STALL_SECONDS=1)
    rig.wait_subscribed()
    rig.grow(3)
    rig.confirm()
    ingest.wait_output("no new block for 1 s")
    rig.faults.stalled = False

    rig.assert_each_block_published_once()
    assert ingest.metric("indexer_reconnects_total") >= 1


def test_from_slot_that_starts_late_in_silence_or_is_refused_in_three_ways_is_filled_over_rpc(rig):
    ingest = rig.start("grpc")
    for answer, refusal in {
        "ignore": "",
        "out_of_range": "is not available",
        "unsupported": "from_slot is not supported",
        "ahead": "failed to get replay response",
    }.items():
        last_whole, asked = rig.node.tip, len(rig.subscriptions())
        rig.faults.from_slot, rig.faults.stalled = answer, True
        missed = [rig.chain.append(skip=0 if refusal else 99) for _ in range(3)]
        rig.confirm()
        rig.node.disconnect()
        rig.wait_subscribed()
        rig.faults.stalled = False
        rig.grow(1)
        rig.confirm()

        rig.wait_caught_up()
        assert rig.subscriptions()[asked].from_slot == last_whole
        assert set(missed) <= set(rig.fetched())
        assert refusal in ingest.output
    rig.assert_each_block_published_once()


def test_with_no_rpc_endpoint_a_short_block_and_blocks_that_stop_coming_lose_no_slot(rig):
    ingest = rig.start("grpc", **NO_RPC)
    (request,) = rig.subscriptions()
    assert [wanted.include_transactions for wanted in request.blocks.values()] == [True]
    assert not (request.transactions or request.transactions_status or request.blocks_meta)
    rig.faults.short_slots = {rig.grow(3)[1]}
    rig.confirm()
    rig.assert_each_block_published_once()
    assert not rig.faults.short_slots
    assert all(request.blocks for request in rig.subscriptions())

    rig.faults.blocks_filter = "ignore"
    for _ in range(2):  # it has had blocks here, so it asks for them on each connection
        slots = rig.grow(5)
        rig.confirm()
        rig.assert_each_block_published_once()
        assert rig.subscriptions()[-1].transactions
        assert rig.subscriptions()[-1].from_slot <= slots[0]
        asked = len(rig.subscriptions())
        rig.node.disconnect()
        wait_for(lambda asked=asked: rig.subscriptions()[asked:])
        assert rig.subscriptions()[asked].blocks
    assert ingest.output.count("reading single transactions") == 1
    assert not rig.position().uncounted


def test_a_provider_that_never_sends_blocks_is_asked_for_them_only_once(rig):
    rig.faults.blocks_filter = "ignore"
    rig.grow(4)
    rig.confirm()
    rig.start("grpc")
    rig.node.disconnect()
    rig.grow(1)
    rig.confirm()

    rig.assert_each_block_published_once()
    assert [bool(request.blocks) for request in rig.subscriptions()] == [True, False, False]


def test_with_no_rpc_endpoint_late_transactions_are_awaited_and_short_slots_replayed(rig):
    rig.start("grpc", **NO_RPC, **NO_BLOCKS)
    slots = rig.grow(9)
    rig.faults.late_transactions = True
    rig.faults.short_slots, rig.faults.drop_slots = {slots[1]}, {slots[6]}
    rig.confirm()
    wait_for(lambda: any("set RPC_HTTP_ENDPOINT" in gap.reason for gap in rig.position().gaps))
    rig.faults.drop_slots = set()

    rig.assert_each_block_published_once()
    assert {slots[1], slots[6]} <= {request.from_slot for request in rig.subscriptions()}
    assert {method for method, _ in rig.node.requests} == {"Subscribe"}
    assert not rig.position().uncounted


@pytest.mark.parametrize("answer", ["refuse", "ignore"])
def test_a_provider_without_vote_statuses_is_followed_and_the_weaker_proof_is_stated(rig, answer):
    rig.faults.status_filter, rig.faults.late_transactions = answer, True
    rig.faults.blocks_filter = "refuse"
    ingest = rig.start("grpc")
    slots = rig.grow(8)
    rig.confirm()

    rig.assert_each_block_published_once(through=slots[-2])  # the last waits for the next
    assert rig.position().uncounted
    assert ingest.output.count("completeness rests on parent links alone") == 1
    assert ingest.output.count("reading single transactions") == 1
    assert [header.proof for header in rig.headers(slots[0])] == [pb.PROOF_PARENT_LINKS]


def test_a_transaction_after_its_slot_closed_without_counts_has_the_block_fetched_again(rig):
    rig.faults.status_filter = "refuse"
    rig.start("grpc", **NO_BLOCKS)
    slot, _ = rig.grow(2)
    rig.faults.straggler_slots, rig.faults.hidden_slots = {slot}, {slot}
    rig.confirm()
    wait_until_equal(lambda: [(gap.first, gap.last) for gap in rig.position().gaps], [(slot, slot)])
    assert [(each.height, each.most_votes) for each in rig.position().short_blocks] == [(slot, 2)]
    rig.faults.hidden_slots = set()

    wait_until_equal(lambda: [*rig.position().short_blocks, *rig.position().gaps], [])
    copies = [(header.proof, header.votes) for header in rig.headers(slot)]
    assert copies == [(pb.PROOF_PARENT_LINKS, 3), (pb.PROOF_COUNTS, 2)]


def test_where_blocks_hold_no_votes_short_slots_are_fetched_even_after_a_reconnect(rig):
    def grow(count):
        return [rig.chain.append([transaction(memo(m)) for m in "ab"]) for _ in range(count)]

    rig.start("grpc", **NO_BLOCKS)
    grow(1)
    rig.confirm()
    rig.wait_caught_up()
    rig.faults.from_slot = "ignore"
    rig.node.disconnect()
    rig.wait_subscribed()
    rig.faults.short_slots = set(grow(7)[:-1])
    rig.confirm()

    rig.assert_each_block_published_once()
    assert not rig.position().uncounted


def test_blocks_carry_the_rules_in_force_and_a_doubt_is_mended_under_those_that_it_names(rig):
    kafka = Publisher(rig.stack.settings)

    def change_rules():
        record = pb.ControlRecord(configuration=pb.Configuration())
        kafka.send(topics.CONTROL, "configuration", record.SerializeToString())
        kafka.flush()
        return len(rig.stack.records(topics.CONTROL))

    def copies(slot):
        return [(h.withdrawn, h.revision, h.rules_version, h.final) for h in rig.headers(slot)]

    rig.start("websocket")
    slots = []
    for _ in range(2):
        version = change_rules()
        slots += rig.grow(1)
        rig.confirm()
        rig.wait_caught_up()
        assert copies(slots[-1]) == [(False, 0, version, False)]
    rig.node.finalize(slots[-1])
    wait_until_equal(lambda: rig.position().final_block.hash, rig.chain.block(slots[-1]).blockhash)

    doubt = pb.OrphanReport(
        height=slots[0], orphan_hash="orphan", revision=70, rules_version=version - 1
    )
    write_entry(kafka, "solana/doubt", pb.JournalEntry(doubt=doubt))
    mended = [(True, 70, 0, False), (False, 71, version - 1, True)]
    wait_until_equal(lambda: copies(slots[0])[1:], mended)
    assert {header.origin for header in rig.headers(slots[0])} == {pb.ORIGIN_INGEST}


def test_over_tls_a_wrong_token_is_named_but_not_shown_and_the_right_one_streams(
    shared_stack, chain, tmp_path
):
    tls = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost"
    subprocess.run([*command.split(), "-out", tls[0], "-keyout", tls[1]], check=True)
    with rig_on(shared_stack, chain, token="the-right-secret", tls=tls) as rig:
        refused = rig.launch("grpc", X_TOKEN="the-wrong-secret")
        wait_for(lambda: refused.output.count("reconnecting") >= 2)
        assert refused.probe("/ready") == 503
        assert refused.stop() == 0
        rig.grow(2)
        rig.confirm()
        accepted = rig.start("grpc", **NO_RPC)
        rig.assert_each_block_published_once()

    assert "UNAUTHENTICATED: No valid auth token; check X_TOKEN" in refused.output
    assert "is available" not in refused.output
    assert "secret" not in refused.output + accepted.output


def test_a_null_block_with_block_store_error_is_fetched_again_and_never_marked_skipped(rig):
    rig.start("websocket")
    (slot,) = rig.grow(1)
    rig.faults.null_blocks = rig.faults.hidden_slots = {slot}
    rig.confirm()
    wait_for(lambda: rig.fetched().count(slot) >= 2)
    wait_for(lambda: [(gap.first, gap.last) for gap in rig.position().gaps] == [(slot, slot)])
    rig.faults.hidden_slots = set()

    rig.assert_each_block_published_once()


def test_slots_10_11_11_a_disconnect_and_15_give_one_copy_each_with_12_to_14_fetched(rig):
    rig.start("websocket")
    _, eleven, *missed, fifteen = rig.grow(6)
    rig.node.advance(eleven)
    rig.node.announce(eleven)
    rig.wait_caught_up()
    rig.node.disconnect()
    rig.wait_subscribed()
    rig.faults.drop_slots = set(missed)
    rig.node.advance(fifteen)

    rig.assert_each_block_published_once()
    assert [slot for slot in sorted(rig.fetched()) if eleven <= slot < fifteen] == missed


def test_a_node_without_block_subscribe_is_polled_through_429s_and_outages_with_one_line(rig):
    rig.faults.no_block_subscribe = True
    rig.faults.rate_limit_every, rig.faults.retry_after = 5, 0.05
    ingest = rig.start("websocket")
    rig.faults.rpc_down = True
    ingest.wait_output("reconnecting")
    for skip in (0, 2, 0, 1):
        rig.chain.append(skip=skip)
    rig.confirm()
    rig.faults.rpc_down = False

    rig.assert_each_block_published_once()
    assert ingest.output.count("has no blockSubscribe; polling getBlock instead") == 1
    assert "limits our rate (429)" in ingest.output


@pytest.mark.parametrize("mode", ["poll", "websocket"])
def test_an_unreadable_block_stays_a_gap_and_holds_no_other_block_back(rig, mode):
    bad, *good = rig.grow(4)
    rig.chain.put(replace(rig.chain.block(bad), blockhash="not a hash"))
    rig.confirm()
    rig.launch(mode)

    wait_for(lambda: {slot for slot, _ in rig.copies()} >= set(good), timeout=20)
    wait_for(
        lambda: (
            [(g.first, g.last, "blockhash" in g.reason) for g in rig.position().gaps]
            == [(bad, bad, True)]
        )
    )


def test_after_sigkill_ingest_resumes_ignores_start_slot_and_refuses_another_cluster(rig):
    rig.grow(3)
    rig.confirm()
    rig.start("websocket").kill()
    while_down = rig.grow(5)
    rig.confirm()
    assert rig.start("websocket", START_SLOT=while_down[-1]).stop() == 0
    rig.assert_each_block_published_once()
    saved = rig.position()
    assert saved.start == rig.chain.first_slot

    with SimulatedNode(rig.chain, tip=rig.grow(2)[-1], genesis=address("devnet")) as other:
        output = rig.stack.run("ingest", expect=78, **other.env("poll"))
    assert "this store holds another cluster" in output
    assert "Traceback" not in output
    assert (rig.position().genesis, rig.position().head) == (rig.node.genesis, saved.head)


@pytest.mark.parametrize(
    ("mode", "rpc", "ahead"),
    [("websocket", True, 0), ("grpc", True, 50_000_000), ("grpc", False, 50_000_000)],
)
def test_a_stream_of_another_cluster_is_refused_whatever_the_rpc_endpoint(rig, mode, rpc, ahead):
    assert rig.start(mode).stop() == 0
    head = rig.node.tip
    foreign = SeededChain(9, 1, head + ahead, skip_rate=0)
    with SimulatedNode(foreign, genesis=address("devnet")) as other:
        env = other.env(mode) | {"RPC_HTTP_ENDPOINT": rig.node.http_url if rpc else ""}
        ingest = rig.launch(mode, **env)
        wait_for(lambda: other.subscribers)
        other.advance(other.tip + 3)
        assert ingest.wait_exit() == 78
    assert "this store holds another cluster" in ingest.output
    assert (rig.position().head, rig.position().tip) == (head, head)


def test_an_endpoint_that_comes_back_as_another_cluster_is_refused(shared_stack, chain):
    with SimulatedNode(chain) as node:
        rig = Rig(shared_stack, node)
        ingest = rig.start("poll")
    foreign = SeededChain(9, 1, node.tip, skip_rate=0)
    with SimulatedNode(foreign, node.tip + 3, genesis=address("devnet"), port=node.port):
        assert ingest.wait_exit() == 78
    assert "this store holds another cluster" in ingest.output
    assert rig.position().head == node.tip


def test_an_endpoint_too_slow_to_follow_the_chain_is_named_plainly(rig):
    ingest = rig.start("poll", STALL_SECONDS=1.5, RPC_CONCURRENCY=1)
    rig.faults.rpc_delay = 0.2

    def outrun():
        rig.grow(5)
        rig.confirm()
        return "the endpoint is too slow to follow the chain" in ingest.output

    wait_for(outrun)
