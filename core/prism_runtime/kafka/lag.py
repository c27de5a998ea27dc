"""Measures how far behind the topics' readers are."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from prism_core.topics import BOOKS, CONTROL, ENTRIES, EVENTS, SNAPSHOTS, STATUS, Topic
from prism_runtime.kafka.clients import TIMEOUT, admin_client, consumer_config, group_id
from prism_runtime.kafka.offsets import EARLIEST, LATEST, offsets_at
from prism_runtime.kafka.topic_setup import partitions_of
from prism_runtime.settings import Settings

UNGROUPED = (CONTROL, EVENTS, ENTRIES, BOOKS, SNAPSHOTS, STATUS)
"""No group of Prism's reads them."""

Kept = dict[str, Consumer]
"""Clients for a caller that asks again and again, which then need not connect each time."""


def lag(settings: Settings, topic: Topic[Any]) -> int:
    return lags(admin_client(settings), settings, [topic])[topic]


def lags(
    admin: AdminClient, settings: Settings, wanted: Iterable[Topic[Any]], kept: Kept | None = None
) -> dict[Topic[Any], int]:
    """How many messages of each topic Prism's own consumer group has not finished."""
    return {
        topic: sum(map(len, by_partition.values()))
        for topic, by_partition in unread(admin, settings, wanted, kept).items()
    }


def unread(
    admin: AdminClient, settings: Settings, wanted: Iterable[Topic[Any]], kept: Kept | None = None
) -> dict[Topic[Any], dict[int, range]]:
    """The offsets of each partition that Prism's own consumer group has not finished."""
    known = admin.list_topics(timeout=TIMEOUT).topics
    partitions = {
        topic: partitions_of(known, topic.name(settings.topic_prefix))
        for topic in wanted
        if topic not in UNGROUPED
    }
    every = [partition for some in partitions.values() for partition in some]
    low, high = (offsets_at(end, admin, every, TIMEOUT) for end in (EARLIEST, LATEST))
    left: dict[Topic[Any], dict[int, range]] = {topic: {} for topic in partitions}
    groups = defaultdict[str, list[TopicPartition]](list)
    for topic, some in partitions.items():
        if any(high[p] > low[p] for p in some):
            groups[group_id(settings, topic)] += some
    named = {topic.name(settings.topic_prefix): topic for topic in partitions}
    for name, some in groups.items():
        # The admin client's call for this crashes the process while a coordinator is moving.
        if (group := (kept or {}).pop(name, None)) is None:
            group = Consumer(consumer_config(settings, name))
        with ExitStack() as cleanup:
            cleanup.callback(group.close)
            committed = group.committed(some, TIMEOUT)
            if kept is not None:
                group.poll(0)  # empties its queue of log lines
                kept[name] = group
                cleanup.pop_all()
        for p in committed:
            left[named[p.topic]][p.partition] = range(max(p.offset, low[p]), high[p])
    return left
