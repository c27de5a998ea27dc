"""Snapshots of the rules: a cache on Kafka, so that a start need not read each single change.

One stands for a fixed span of versions. Its seal covers its content and the span's last record,
which holds a time in microseconds and mostly a random id. So it opens only on the control topic
from which it was made, or on a restored copy of that.
"""

import logging
import time
from contextlib import suppress
from hashlib import sha256

from confluent_kafka import KafkaException
from google.protobuf.message import DecodeError

from prism_core.pb.pipeline_pb2 import ControlRecord, RulesSnapshot
from prism_core.topics import SNAPSHOTS
from prism_runtime.kafka.clients import TIMEOUT, DeliveryError, Publisher, scan
from prism_runtime.settings import Settings

SPAN = 10_000
_MOST_BYTES = 900_000  # a broker's default limit is 1,048,588

log = logging.getLogger(__name__)


def read_snapshots(settings: Settings) -> dict[int, RulesSnapshot]:
    """The latest that begins after each version. They are unchecked, and any may be missing."""
    found = {}
    with suppress(KafkaException):
        for batch in scan(settings, SNAPSHOTS.name(settings.topic_prefix)):
            for message in batch:
                with suppress(DecodeError):
                    snapshot = RulesSnapshot.FromString(message.value() or b"")
                    found[snapshot.after] = snapshot
    return found


def seal(snapshot: RulesSnapshot, last: ControlRecord) -> None:
    snapshot.ClearField("seal")
    parts = (each.SerializeToString(deterministic=True) for each in (snapshot, last))
    snapshot.seal = sha256(b"".join(parts)).digest()


def is_sealed(snapshot: RulesSnapshot, last: ControlRecord) -> bool:
    claimed = snapshot.seal
    seal(snapshot, last)
    return snapshot.seal == claimed


def save_snapshots(settings: Settings, snapshots: list[RulesSnapshot]) -> None:
    """A span that is too large has long changes, whose records are about as quick to read."""
    deadline = time.monotonic() + TIMEOUT

    def give_up() -> None:
        if time.monotonic() > deadline:
            raise DeliveryError("Kafka did not confirm in time")

    publisher = Publisher(settings, give_up)
    try:
        for snapshot in snapshots:
            if snapshot.ByteSize() <= _MOST_BYTES:
                publisher.send(SNAPSHOTS, str(snapshot.after), snapshot.SerializeToString())
        publisher.flush()
    except DeliveryError as error:
        publisher.abandon()
        log.warning("a snapshot of the rules was not saved, which only slows a start: %s", error)
