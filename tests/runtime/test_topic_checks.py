"""What new topics are given, and what `prism migrate` makes of topics that exist."""

import os
from contextlib import closing

import psycopg
import pytest
from confluent_kafka.admin import ConfigResource, NewTopic

from prism_core import topics
from prism_core.errors import PrismError
from prism_runtime.kafka.clients import Cluster, Publisher, held_offsets, reader
from prism_runtime.kafka.topic_rules import Existing, faults, remarks
from prism_runtime.kafka.topic_setup import create_topics, set_retention
from tests.support.stack import Stack
from tests.support.waiting import wait_for, wait_until_equal

LIMITS = ("retention.ms", "segment.ms", "retention.bytes", "segment.bytes")


@pytest.fixture
def bare(servers, tmp_path):
    """A stack with neither topics nor tables."""
    stack = Stack(servers, tmp_path)
    yield stack
    stack.__exit__()


def existing(stack):
    known = Cluster(stack.settings).topics()
    return {t: known[t.name(stack.name)] for t in topics.TOPICS if t.name(stack.name) in known}


def config(stack, topic, *names):
    kafka, resource = Cluster(stack.settings).admin, ConfigResource("topic", topic.name(stack.name))
    found = kafka.describe_configs([resource])[resource].result()
    return tuple(found[name].value for name in names)


def make(stack, wanted):
    kafka = Cluster(stack.settings).admin
    new = [NewTopic(t.name(stack.name), count, config=c) for t, (count, c) in wanted.items()]
    for reply in kafka.create_topics(new).values():
        reply.result()
    wait_until_equal(lambda: existing(stack).keys(), wanted.keys())


def test_unfit_topics_are_all_named_and_nothing_is_created_or_altered(bare):
    make(
        bare,
        {
            topics.RAW: (2, {"max.message.bytes": "500000"}),
            topics.MEMO: (2, {"cleanup.policy": "compact,delete", "min.insync.replicas": "2"}),
            topics.SUCCESS: (2, {}),
            topics.JOURNAL: (3, {"cleanup.policy": "compact,delete"}),
        },
    )
    *lines, last = bare.run("migrate", expect=1).splitlines()
    expected = [
        (topics.RAW, "max.message.bytes is 500000 and must be at least 1000000"),
        (topics.MEMO, "cleanup.policy is compact,delete and must be delete"),
        (topics.MEMO, "min.insync.replicas is 2 and must be at most 1"),
        (topics.JOURNAL, "partitions is 3 and must be 1"),
        (topics.JOURNAL, "cleanup.policy is compact,delete and must be compact"),
    ]
    for line, (topic, words) in zip(lines, expected, strict=True):
        assert words in line
        assert line.endswith(f"({topic.name(bare.name)})")
    assert "unfit" in last
    assert len(existing(bare)) == 4
    assert config(bare, topics.RAW, "max.message.bytes") == ("500000",)
    with pytest.raises(psycopg.errors.UndefinedTable):
        bare.count("chains")


def test_new_topics_get_the_settings_and_old_ones_only_when_asked(bare, caplog):
    make(bare, {topics.MEMO: (5, {"retention.ms": "3600000", "max.message.bytes": "1000000"})})
    bare.env |= {"KAFKA_RETENTION_DAYS": "0.5", "KAFKA_RETENTION_GB": "1.6"}
    create_topics(bare.settings)

    assert config(bare, topics.RAW, *LIMITS) == ("43200000", "5400000", "700000000", "100000000")
    assert config(bare, topics.DLQ, *LIMITS[2:]) == ("1400000000", "200000000")
    assert config(bare, topics.MEMO, "retention.ms") == ("3600000",)
    for synced in (topics.CONTROL, topics.EVENTS, topics.ENTRIES, topics.BOOKS):
        assert config(bare, synced, "flush.messages") == ("1",)
    assert config(bare, topics.ENTRIES, "cleanup.policy", *LIMITS[::2]) == ("delete", "-1", "-1")
    assert config(bare, topics.BOOKS, "cleanup.policy") == ("compact",)
    assert [message.split(";")[0].split(" (")[0] for message in caplog.messages] == [
        "partitions is 5, where KAFKA_PARTITIONS asks for 2",
        "retention.ms is 3600000, where KAFKA_RETENTION_DAYS asks for 43200000",
        "retention.bytes is -1, where KAFKA_RETENTION_GB asks for 280000000",
    ]

    # The smallest max.message.bytes that passes really takes the client's fullest batches.
    publisher = Publisher(bare.settings)
    for _ in range(10_000):
        publisher.send(topics.MEMO, "one partition", bytes(331))
    publisher.flush()

    journal = config(bare, topics.JOURNAL, "cleanup.policy", *LIMITS)
    output = bare.run("migrate", "--set-retention", KAFKA_RETENTION_DAYS=0, KAFKA_PARTITIONS="")
    assert output == "Tables and topics are up to date.\n"
    assert config(bare, topics.MEMO, *LIMITS[::2]) == ("-1", "280000000")
    assert config(bare, topics.JOURNAL, "cleanup.policy", *LIMITS) == journal
    assert journal[0] == "compact"


def test_a_control_topic_of_an_earlier_release_is_synced_to_disk_once_its_owner_sets_limits(bare):
    make(bare, {topics.CONTROL: (1, {"retention.ms": "-1"})})
    set_retention(bare.settings)
    wait_until_equal(lambda: config(bare, topics.CONTROL, "flush.messages"), ("1",))


def test_the_size_limit_bounds_what_a_topic_holds(bare):
    bare.env |= {"KAFKA_PARTITIONS": "1", "KAFKA_RETENTION_GB": "0.004"}
    create_topics(bare.settings)
    publisher = Publisher(bare.settings)
    for _ in range(100):
        publisher.send(topics.RAW, "", os.urandom(100_000))
    publisher.flush()
    with closing(reader(bare.settings)) as consumer:
        wait_for(lambda: 20 < len(held_offsets(consumer, topics.RAW.name(bare.name))[0]) <= 40)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("KAFKA_REPLICATION_FACTOR", "99", r"only \d+ broker"),
        ("KAFKA_RETENTION_GB", "0.001", r"at least 0\.0042 for a topic of 2 partitions"),
    ],
)
def test_what_the_cluster_cannot_give_is_refused_by_name(shared_stack, name, value, words):
    changes = {name.lower(): float(value) if "." in value else int(value)}
    settings = shared_stack.settings.model_copy(update=changes | {"topic_prefix": "never-made"})
    with pytest.raises(PrismError, match=f"^{name}: .*{words}"):
        create_topics(settings)
    assert not [name for name in Cluster(settings).topics() if name.startswith("never-made")]


@pytest.mark.parametrize(
    ("policy", "retention", "reason"),
    [
        ("compact", "1000", None),
        ("compact,delete", "-1", None),
        ("delete", "1000", "would expire"),
        ("delete", "-1", "grow without end"),
    ],
)
def test_the_journal_must_be_compacted_and_never_expire(policy, retention, reason):
    settings = {"cleanup.policy": policy, "retention.ms": retention, "retention.bytes": "-1"}
    found = list(faults(topics.JOURNAL, Existing(1, 1, settings)))
    assert [reason in fault for fault in found] == ([True] if reason else [])


def test_a_replicated_topic_gets_remarks_on_its_factor_and_on_unclean_elections(shared_stack):
    settings = shared_stack.settings.model_copy(update={"kafka_replication_factor": 3})
    found = Existing(2, 2, {"unclean.leader.election.enable": "true"})
    factor, election = remarks(settings, topics.RAW, found)
    assert factor == "the replication factor is 2, where KAFKA_REPLICATION_FACTOR asks for 3"
    assert "a failover can lose records" in election
