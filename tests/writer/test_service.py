"""`prism writer` as a process."""

from contextlib import closing

import psycopg
import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from prism_core import topics
from prism_core.pb.solana_pb2 import Memo
from prism_dev.simulator.build import make_block, memo, transaction
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_runtime.kafka.clients import Publisher, client_config, consumer_config, scan
from prism_runtime.kafka.lag import lag
from tests.support.recorded import assert_truth_matches
from tests.support.tables import publish, status, wait_complete
from tests.support.waiting import wait_for, wait_until_equal

HOSTILE = [
    b"a\0b",
    b"\xff\xfe",
    b"tab\tline\nslash\\\r\n\\.\n",
    b"\\.",
    b"\x1b[2J\x1b]0;title\x07",
    b"'); DROP TABLE memos; --",
]


def test_hostile_memos_stay_text_and_foreign_records_become_dead_letters(stack):
    _, writer = stack.start_pipeline(CONSOLE_LOG="true")
    api = stack.start("api")
    publisher = Publisher(stack.settings)
    publisher.send(topics.MEMO, "x", b"\xff no protobuf")
    publisher.send(topics.MEMO, "x", Memo(slot=2**63, memo="too high").SerializeToString())
    publisher.send(topics.MEMO, "x", Memo(slot=7, memo="\0").SerializeToString())
    publisher.flush()
    publish(stack, make_block(100, [transaction(memo(text)) for text in HOSTILE]))
    wait_complete(stack, 100)

    sql = "SELECT coalesce(memo_bytes, convert_to(memo, 'UTF8')) AS b FROM memos ORDER BY id"
    assert [row["b"] for row in stack.query(sql)] == HOSTILE
    assert api.wait_ready().http.get("/api/memos", params={"memo": "ab"}).json()["data"] == []
    wait_until_equal(lambda: stack.count("dead_letters"), 3)
    wait_until_equal(lambda: writer.output.count("[MEMO]"), len(HOSTILE))
    assert "\x1b" not in writer.output
    assert writer.metric("indexer_tx_memo_total") == len(HOSTILE)


def test_a_topic_is_written_alone_and_offsets_move_only_after_the_commit(stack):
    stack.start("refractor")
    writer = stack.start("writer", "--topic", "memo", BATCH_TIMEOUT_MS=600_000).wait_ready()
    publish(stack, make_block(100, [transaction(memo("waits"))]))
    wait_for(lambda: stack.records(topics.BLOCKS))
    wait_until_equal(lambda: writer.metric("indexer_consumer_lag"), 1)
    assert (stack.count("memos"), lag(stack.settings, topics.MEMO)) == (0, 1)

    assert writer.stop() == 0
    assert (stack.count("memos"), lag(stack.settings, topics.MEMO)) == (1, 0)
    assert stack.count("transactions") == 0


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_backlog_goes_on_from_where_a_releases_group_stood(stack):
    """Its tables note no offsets. The batch is large enough for a connection of its own."""
    name, publisher = topics.MEMO.name(stack.name), Publisher(stack.settings)
    for index in range(1500):
        publisher.send(topics.MEMO, "x", Memo(slot=7, tx_index=index, memo="m").SerializeToString())
    publisher.flush()
    partition = next(scan(stack.settings, name))[0].partition()
    config = consumer_config(stack.settings, f"{stack.name}.writer.solana.memo")
    with closing(Consumer(config)) as released:
        released.commit(offsets=[TopicPartition(name, partition, 100)], asynchronous=False)
    stack.start("writer")
    wait_until_equal(lambda: lag(stack.settings, topics.MEMO), 0)
    assert stack.query("SELECT min(tx_index), count(*) FROM memos") == [{"min": 100, "count": 1400}]


def test_sigterm_under_load_loses_nothing(stack):
    chain = SeededChain(5, 100)
    with SimulatedNode(chain, tip=1000, slot_seconds=0.4) as node:
        env = node.env("grpc") | {"START_SLOT": 1000}
        running = {name: stack.start(name, **env) for name in ("ingest", "refractor", "writer")}
        for name in running:
            wait_complete(stack, (status(stack)["complete_through"] or 1000) + 3)
            assert running[name].stop() == 0, running[name].output
            stack.start(name, **env).wait_ready()
        node.pause()
        final = wait_complete(stack, chain.latest(node.tip))

    assert (final["complete_from"], final["gaps"]) == (1000, [])
    assert_truth_matches(stack, chain, range(1000, node.tip + 1), timeout=0)


@pytest.mark.long
def test_offsets_lost_to_retention_are_a_gap_until_a_backfill(stack):
    chain = SeededChain(6, 10, skip_rate=0)
    with SimulatedNode(chain, tip=1005) as node:
        stack.start("ingest", START_SLOT=1000, **node.env("poll"))
        stack.start("refractor")
        wait_until_equal(lambda: len(stack.records(topics.BLOCKS)), 6)
        kafka, name = AdminClient(client_config(stack.settings)), topics.SUCCESS.name(stack.name)
        for deletion in kafka.delete_records([TopicPartition(name, 0, -1)]).values():
            deletion.result()

        stack.start("writer").wait_output("retention removed")
        wait_for(lambda: any("retention" in gap["reason"] for gap in status(stack)["gaps"]))
        assert status(stack)["complete_through"] is None

        stack.run("backfill", "--from", 1000, "--to", 1005, **node.env("poll"))
        assert wait_complete(stack, 1005)["gaps"] == []
    assert stack.count("lost_offsets") == 1


def test_a_writer_that_hangs_fails_its_liveness_check_until_it_moves_again(stack):
    stack.start("refractor")
    writer = stack.start("writer", LIVENESS_SECONDS=3).wait_ready()
    with psycopg.connect(stack.settings.database) as rival:
        rival.execute("LOCK TABLE accounts IN EXCLUSIVE MODE")
        publish(stack, make_block(100, [transaction()]))
        wait_for(lambda: "writer is stuck" in writer.http.get("/health").text)
        assert writer.probe("/health") == 503
    wait_complete(stack, 100)
    wait_until_equal(lambda: writer.probe("/health"), 200)
