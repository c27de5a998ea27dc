"""Kafka loses records, or everything, while the tables stay."""

import signal
from functools import partial

import pytest
from confluent_kafka.admin import AdminClient

from prism_core import topics
from prism_runtime.kafka.clients import Cluster, Publisher, client_config, scan
from prism_runtime.kafka.lag import lag
from prism_runtime.kafka.topic_setup import create_missing, create_topics
from tests.chaos.servers import killable_stack
from tests.support.health import wait_healthy, wait_problem
from tests.support.logs_on_disk import lose_everything, lose_tails, segment_sizes
from tests.support.recorded import assert_truth_matches
from tests.support.serving import get
from tests.support.tables import wait_complete
from tests.support.waiting import wait_for

pytestmark = pytest.mark.integration

WALLET = "9Dunk5XwJBGb7GBqQ9o5pnMtaKhQxWRdrn7ULDXSUrtd"
SERVICES = ("ingest", "refractor", "writer")
TABLES = ("transactions", "failed_transactions", "memos", "asset_transfers")


def assert_whole(system):
    """With the processes that ran before."""
    wait_complete(system.stack, tip := system.node.tip + 1)
    assert wait_healthy(system.http)["complete_from"] == 1001
    assert_truth_matches(system.stack, system.node.chain, range(1001, tip + 1), TABLES)
    for name in SERVICES:
        assert "Traceback" not in getattr(system, name).wait_ready().output


def grow(system, blocks):
    count, ingest = system.ingest.metric("indexer_slots_total") + blocks, system.ingest
    wait_for(lambda: ingest.metric("indexer_slots_total") >= count, "more blocks")


@pytest.mark.parametrize("reader", ["writer", "refractor"])
def test_what_a_lost_tail_held_is_fetched_again(system, reader):
    """The journal and the offsets stay, so the refractor's own may lie past the end."""
    stack, process = system.stack, getattr(system, reader).popen
    names = [topic.name(stack.name) for topic in topics.TOPICS if topic.family]
    sizes = segment_sizes(system.kafka, names)
    process.send_signal(signal.SIGSTOP)
    try:
        grow(system, 1)  # a batch is counted after it is written, so this one may be in `sizes`
        grow(system, 5)
        system.node.pause()
        wait_for(lambda: reader == "refractor" or not lag(stack.settings, topics.RAW), "the commit")
        assert lose_tails(system.kafka, sizes)
    finally:
        process.send_signal(signal.SIGCONT)
        system.node.resume()
    assert_whole(system)
    assert system.writer.metric("indexer_blocks_lost_total") >= 5


def watch(system, label):
    system.stack.run("watch", "add", WALLET, "--label", label)
    wait_for(lambda: system.http.get(f"/api/watch/{WALLET}").json().get("label") == label)
    since = wait_for(lambda: get(system.http, f"/api/watch/{WALLET}")["watched_from"])
    return system.stack.records(topics.CONTROL), since


def assert_rules_go_on(system, before):
    versions, since = before
    assert system.stack.records(topics.CONTROL) == versions
    page = get(system.http, f"/api/addresses/{WALLET}/balances")
    assert page["complete_from"] <= since
    assert page["complete_from"] <= get(system.http, f"/api/watch/{WALLET}")["watched_from"]
    assert page["complete_through"] > system.node.tip - 50


def test_topics_that_someone_else_makes_anew_are_noticed_and_filled_from_the_tables(system):
    stack, before = system.stack, watch(system, "first")
    admin, names = (
        AdminClient(client_config(stack.settings)),
        {t.name(stack.name) for t in topics.TOPICS},
    )
    for reply in admin.delete_topics(list(names)).values():
        reply.result()
    wait_for(lambda: not names & Cluster(stack.settings).topics().keys(), "the topics to go")
    wait_problem(system.http, "does not exist; run `prism migrate`")
    create_topics(stack.settings)
    assert_whole(system)
    assert_rules_go_on(system, before)


def wait_for_new_start(refractor, starts):
    try:
        wait_for(lambda: refractor.output.count(": reading ") > starts, "its new start")
    finally:
        print(refractor.output[-3000:])  # shown on failure


def test_after_the_loss_of_kafka_a_migration_is_all_that_it_takes(system):
    """The refractor that starts over has settings which a later one replaced, and they stay so."""
    assert system.stack.start("refractor", LARGE_TRANSFER_SOL="7").wait_ready().stop() == 0
    before = watch(system, "second")
    grow(system, 2)
    starts = system.refractor.output.count(": reading ")
    lose_everything(system.kafka)
    wait_problem(system.http, "run `prism migrate`")
    system.stack.run("migrate")
    wait_for_new_start(system.refractor, starts)
    assert_whole(system)
    assert_rules_go_on(system, before)


def test_no_block_is_decoded_under_rules_that_are_still_being_restored(system):
    """A migration's steps, with ingest at work between them."""
    before, settings = watch(system, "third"), system.stack.settings
    grow(system, 2)
    starts = system.ingest.output.count("starting over")
    lose_everything(system.kafka)
    system.refractor.popen.send_signal(signal.SIGSTOP)
    system.writer.popen.send_signal(signal.SIGSTOP)
    try:
        create_missing(settings, [topics.CONTROL, topics.JOURNAL, topics.RAW])
        published = partial(system.stack.records, topics.RAW)
        wait_for(lambda: system.ingest.output.count("starting over") > starts or published())
        assert not [chunk.block.height for chunk in published() if not chunk.block.rules_version]
    finally:
        system.refractor.popen.send_signal(signal.SIGCONT)
        system.writer.popen.send_signal(signal.SIGCONT)
    system.stack.run("migrate")
    assert_whole(system)
    assert_rules_go_on(system, before)


def test_a_publisher_from_before_the_loss_of_kafka_does_not_share_its_id_with_a_new_one(tmp_path):
    """The broker would refuse the new one's records, or drop them as repeats of the old one's."""

    def write(publisher, value):
        publisher.send(topics.JOURNAL, "any", value)
        publisher.flush()

    with killable_stack(tmp_path) as (stack, kafka, _):
        write(old := Publisher(stack.settings), b"lost")
        lose_everything(kafka)
        create_missing(stack.settings, [topics.JOURNAL])
        write(old, b"old")
        write(Publisher(stack.settings), b"new")
        batches = scan(stack.settings, topics.JOURNAL.name(stack.name))
        assert [message.value() for batch in batches for message in batch] == [b"old", b"new"]
