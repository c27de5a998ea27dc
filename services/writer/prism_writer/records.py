"""A topic's messages as records, and what it means when one cannot be stored."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from confluent_kafka import Message
from google.protobuf.message import DecodeError

from prism_core.topics import Topic
from prism_domain.store.packed import pack
from prism_domain.store.rows import Unstorable

# Something else wrote to the topic: bytes that are no record, or values that no column can hold.
UNSTORABLE = (DecodeError, Unstorable, psycopg.DataError, psycopg.errors.ProgramLimitExceeded)


def decode(topic: Topic[Any], messages: list[Message]) -> Sequence[Any]:
    values = list(filter(None, map(Message.value, messages)))
    return pack(topic, values) or list(map(topic.message.FromString, values))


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
