"""Snapshots of the rules spare a start the records, and never change what it finds."""

import pytest

from prism_core import topics
from prism_core.pb.pipeline_pb2 import RulesSnapshot
from prism_decode.rulebook import Rulebook
from prism_domain.watchlist import snapshots
from prism_domain.watchlist.control import ControlLog
from prism_domain.watchlist.control_topic import ControlTopic, append
from prism_runtime.kafka.clients import Publisher
from tests.support.control_records import random_history, watched_at
from tests.support.mock_kafka import mock_kafka

SPAN = 10


@pytest.fixture(autouse=True)
def fetched(monkeypatch):
    """The offsets that were read from the control topic."""
    offsets, fetch = [], ControlTopic._fetch

    def counting(*arguments):
        batch = fetch(*arguments)
        offsets.extend(message.offset() for message in batch)
        return batch

    monkeypatch.setattr(ControlTopic, "_fetch", counting)
    monkeypatch.setattr(snapshots, "SPAN", SPAN)
    return offsets


def history(seed, length):
    return [r for r in random_history(seed, 2 * length) if r.watch.parts <= 1][:length]


def fill(settings, records, saved=()):
    publisher = Publisher(settings)
    for record in records:
        append(publisher, record)
    for value in saved:
        publisher.send(topics.SNAPSHOTS, "any", value)
    publisher.flush()


def start_and_compare(settings, records):
    found, expected = ControlLog(settings, saves_snapshots=True).read(), Rulebook()
    for record in records:
        expected.add(record)
    assert len(found) == len(records)
    for version in range(1, len(records) + 1):
        assert watched_at(found, version) == watched_at(expected, version)


def test_a_second_start_reads_only_each_spans_last_record_and_those_after_them(fetched):
    with mock_kafka() as kafka:
        fill(kafka.settings, records := history(1, 33))
        start_and_compare(kafka.settings, records)
        fetched.clear()
        start_and_compare(kafka.settings, records)
        assert fetched == [9, 19, 29, 30, 31, 32]


def test_a_snapshot_of_another_topic_or_a_damaged_one_is_passed_over_and_replaced(fetched):
    ours = history(1, 35)
    with mock_kafka() as kafka:  # it began as ours did, and went further
        fill(kafka.settings, theirs := ours[:25] + history(2, 40)[25:])
        start_and_compare(kafka.settings, theirs)
        saved = snapshots.read_snapshots(kafka.settings)
    assert list(saved) == [0, 10, 20, 30]
    saved[10].versions[0] += 1
    with mock_kafka() as kafka:
        fill(kafka.settings, ours, [b"\xff", *map(RulesSnapshot.SerializeToString, saved.values())])
        for read in ({9, *range(10, 35)}, {9, 19, 29, *range(30, 35)}):
            fetched.clear()
            start_and_compare(kafka.settings, ours)
            assert set(fetched) == read
