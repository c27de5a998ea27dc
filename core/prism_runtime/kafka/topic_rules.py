"""The configuration that Prism gives a new topic, and what it asks of one that exists."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prism_core.errors import PrismError
from prism_core.topics import (
    BOOKS,
    CONTROL,
    ENTRIES,
    EVENTS,
    JOURNAL,
    OBSERVATIONS,
    SNAPSHOTS,
    STATUS,
    Topic,
)
from prism_runtime.settings import Settings

LARGEST_BATCH = 1_000_000
"""librdkafka fills a batch up to this, whatever the size of its records."""

OWN_RETENTION = (CONTROL, SNAPSHOTS, JOURNAL, ENTRIES, BOOKS, OBSERVATIONS, STATUS)
"""Those that the retention settings leave alone."""

DISPENSABLE = ("segment.bytes", "segment.ms", "max.message.bytes", "flush.messages")
"""Managed clusters restrict these, and Prism can do without."""

SYNCED_TOPICS = (CONTROL, EVENTS, ENTRIES, BOOKS, OBSERVATIONS)
"""A power cut must not take back a wallet, an event or the ledger: none would be sent again."""

SYNCED = {"flush.messages": "1"}

_COMPACTED: dict[Topic[Any], str] = {
    JOURNAL: "ingest's position would expire",
    OBSERVATIONS: "the balances that a rebuild needs would expire",
    BOOKS: "the entries and payments that a rebuild needs would expire",
}
_ENDLESS: dict[Topic[Any], str] = {
    CONTROL: "every block is decoded by rules that rest on all records",
    ENTRIES: "the ledger is kept for ever",
}
_UNLIMITED = "-1"
_DAY_MS = 86_400_000
_SEGMENTS = 8  # Kafka removes only whole segments, so a limit is divided among this many
_SMALLEST_SEGMENT, _LARGEST_SEGMENT = 1 << 20, 256 << 20


@dataclass(frozen=True)
class Existing:
    partitions: int
    replicas: int
    config: Mapping[str, str]
    """Empty if the cluster does not tell."""


def new_partitions(settings: Settings, topic: Topic[Any]) -> int:
    return settings.kafka_partitions if topic.family else 1


def new_config(settings: Settings, topic: Topic[Any]) -> dict[str, str]:
    config = {"max.message.bytes": "1048588"}  # Kafka's default, which a broker may have lowered
    if topic in SYNCED_TOPICS:
        config |= SYNCED
    if topic in _COMPACTED or topic is SNAPSHOTS:
        # They are read whole, and compaction skips the open segment.
        return config | {"cleanup.policy": "compact", "segment.bytes": str(8 << 20)}
    if topic in _ENDLESS:
        endless = dict.fromkeys(("retention.ms", "retention.bytes"), _UNLIMITED)
        return config | {"cleanup.policy": "delete"} | endless
    if topic is STATUS:
        hour = dict.fromkeys(("retention.ms", "segment.ms"), str(_DAY_MS // 24))
        return config | {"cleanup.policy": "delete"} | hour
    limits = retention_config(settings, new_partitions(settings, topic))
    return config | {"cleanup.policy": "delete"} | {n: v for n, v in limits.items() if v}


def retention_config(settings: Settings, partitions: int) -> dict[str, str | None]:
    """None stands for the broker's default. An unset setting gives no entry."""
    config: dict[str, str | None] = {}
    if settings.kafka_retention_days:
        age = max(round(settings.kafka_retention_days * _DAY_MS), 1)
        segment = min(max(age // _SEGMENTS, 1000), 7 * _DAY_MS)
        config |= {"retention.ms": str(age), "segment.ms": str(segment)}
    elif settings.kafka_retention_days == 0:
        config |= {"retention.ms": _UNLIMITED, "segment.ms": None}
    if settings.kafka_retention_gb:
        share = round(settings.kafka_retention_gb * 10**9) // partitions
        if share < 2 * _SMALLEST_SEGMENT:
            raise PrismError(
                f"KAFKA_RETENTION_GB: must be at least {0.0021 * partitions:g} "
                f"for a topic of {partitions} partitions"
            )
        segment = min(max(share // _SEGMENTS, _SMALLEST_SEGMENT), _LARGEST_SEGMENT)
        # A partition grows to retention.bytes and one segment more.
        config |= {"retention.bytes": str(share - segment), "segment.bytes": str(segment)}
    elif settings.kafka_retention_gb == 0:
        config |= {"retention.bytes": _UNLIMITED, "segment.bytes": None}
    return config


def faults(topic: Topic[Any], found: Existing) -> Iterator[str]:
    """What would lose data or stop Prism."""
    config = found.config

    def fault(name: str, needed: object, reason: str) -> str:
        return f"{name} is {config[name]} and must be {needed}: {reason}"

    if topic in OWN_RETENTION and topic is not ENTRIES and found.partitions != 1:
        yield f"partitions is {found.partitions} and must be 1: the order of its entries counts"
    if "cleanup.policy" in config and topic is not SNAPSHOTS:  # which may be lost
        policy = set(config["cleanup.policy"].replace(",", " ").split())
        endless = config.get("retention.ms") == config.get("retention.bytes") == _UNLIMITED
        if topic not in _COMPACTED:
            if "compact" in policy:
                yield fault("cleanup.policy", "delete", "compaction drops records that share a key")
        elif "delete" in policy and not endless:
            yield fault("cleanup.policy", "compact", _COMPACTED[topic])
        elif "compact" not in policy:
            yield fault("cleanup.policy", "compact", "it would grow without end")
    for name in ("retention.ms", "retention.bytes"):
        if topic in _ENDLESS and config.get(name, _UNLIMITED) != _UNLIMITED:
            yield fault(name, _UNLIMITED, _ENDLESS[topic])
    for name in ("max.message.bytes", "segment.bytes"):
        if int(config.get(name, LARGEST_BATCH)) < LARGEST_BATCH:
            yield fault(name, f"at least {LARGEST_BATCH}", "Kafka would refuse a full batch")
    if int(config.get("min.insync.replicas", 1)) > found.replicas:
        needed = f"at most {found.replicas}, the replication factor"
        yield fault("min.insync.replicas", needed, "no write can reach that many replicas")


def remarks(settings: Settings, topic: Topic[Any], found: Existing) -> Iterator[str]:
    """What Prism can live with: mostly, differences from the settings that the user set."""
    chosen: list[tuple[str, str, object, object]] = []
    if topic.family and "kafka_partitions" in settings.model_fields_set:
        chosen.append(("PARTITIONS", "partitions", found.partitions, settings.kafka_partitions))
    factor = settings.kafka_replication_factor
    chosen.append(("REPLICATION_FACTOR", "the replication factor", found.replicas, factor))
    if topic not in OWN_RETENTION:
        limits = retention_config(settings, found.partitions)
        for unit, name in (("DAYS", "retention.ms"), ("GB", "retention.bytes")):
            chosen.append((f"RETENTION_{unit}", name, found.config.get(name), limits.get(name)))
    for variable, name, value, wanted in chosen:
        if None not in (value, wanted) and value != wanted:
            cure = "; `prism migrate --set-retention` applies it" if "RETENTION" in variable else ""
            yield f"{name} is {value}, where KAFKA_{variable} asks for {wanted}{cure}"
    if found.replicas > 1 and found.config.get("unclean.leader.election.enable") == "true":
        yield "unclean.leader.election.enable is true, so a failover can lose records"
