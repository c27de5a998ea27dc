"""From a topic's messages to stored records, and what it means when one cannot be stored."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from confluent_kafka import Message
from google.protobuf.message import DecodeError

from prism_core import topics
from prism_core.topics import Topic
from prism_domain.decoders.store import write_decoded
from prism_domain.ledger.observations import write_observations
from prism_domain.store.journal_rows import write_journal
from prism_domain.store.packed import pack
from prism_domain.store.rows import Unstorable
from prism_domain.store.store import Batches, Store
from prism_runtime import metrics

Written = dict[Topic[Any], dict[int, int]]
"""How many rows changed, by chain."""

# Something else wrote to the topic: bytes that are no record, or values that no column can hold.
UNSTORABLE = (DecodeError, Unstorable, psycopg.DataError, psycopg.errors.ProgramLimitExceeded)


def decode(topic: Topic[Any], messages: list[Message]) -> Sequence[Any]:
    values = list(filter(None, map(Message.value, messages)))
    return pack(topic, values) or list(map(topic.message.FromString, values))


def write_records(store: Store, batches: Batches) -> Written:
    """The journal first, as ingest wrote it."""
    tables = {}
    if entries := batches.get(topics.JOURNAL):
        write_journal(store.connection, entries)
    for topic, records in batches.items():
        if topic is topics.OBSERVATIONS:
            write_observations(store.connection, records)
        elif topic.kind == "decoded":
            for name, rows in write_decoded(store, records).items():
                metrics.DECODED_ROWS.labels(name).inc(rows)
        elif topic.table and records:
            tables[topic] = records
    return store.write_together(tables)


def write_readable(
    messages: list[Message], topic: Topic[Any], write: Callable[[Sequence[Any]], object]
) -> None:
    """For a replay. It passes over a message that the live writer makes a dead letter."""
    try:
        write(decode(topic, messages))
    except UNSTORABLE:
        for message in messages:
            with suppress(*UNSTORABLE):
                write(decode(topic, [message]))
