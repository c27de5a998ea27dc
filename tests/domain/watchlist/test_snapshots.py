"""Snapshots of the rules spare a start the records, and never change what it finds."""

import pytest

from prism_core import topics
from prism_core.pb.pipeline_pb2 import RulesSnapshot
from prism_decode.rulebook import Rulebook
from prism_domain.watchlist import snapshots
from prism_domain.watchlist.control import ControlLog
from prism_domain.watchlist.control_topic import ControlTopic, append
from prism_runtime.kafka.clients import Publisher
from prism_runtime.kafka.topic_setup import create_missing
from tests.support.control_records import random_history, watched_at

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


def new_topics(stack, name):
    settings = stack.settings.model_copy(update={"topic_prefix": f"{stack.name}.{name}"})
    create_missing(settings, [topics.CONTROL, topics.SNAPSHOTS])
    return settings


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


def test_a_start_uses_the_snapshots_but_none_that_is_damaged_or_of_another_topic(stack, fetched):
    ours, before = history(1, 35), new_topics(stack, "before")
    fill(before, theirs := ours[:25] + history(2, 40)[25:])  # it began as ours, and went further
    start_and_compare(before, theirs)
    saved = snapshots.read_snapshots(before)
    assert list(saved) == [0, 10, 20, 30]
    saved[10].versions[0] += 1

    settings = new_topics(stack, "after")
    fill(settings, ours, [b"\xff", *map(RulesSnapshot.SerializeToString, saved.values())])
    # The first start replaces the two that it could not use.
    for read in ({9, *range(10, 35)}, {9, 19, 29, *range(30, 35)}):
        fetched.clear()
        start_and_compare(settings, ours)
        assert set(fetched) == read
