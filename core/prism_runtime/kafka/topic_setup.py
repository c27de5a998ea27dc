"""Creates the topics that are missing, and checks those that exist."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    TopicMetadata,
)
from confluent_kafka.cimpl import NewTopic

from prism_core.errors import PrismError
from prism_core.topics import TOPICS, Topic
from prism_runtime.kafka import topic_rules as rules
from prism_runtime.kafka.clients import TIMEOUT, Cluster
from prism_runtime.kafka.offsets import LATEST, offsets_at
from prism_runtime.retry import ELECTION
from prism_runtime.settings import Settings

_BY_POLICY = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)

_Configs = Mapping[str, Mapping[str, Any]]
"""By topic."""

log = logging.getLogger(__name__)


def check_topics(settings: Settings) -> None:
    """Raises if a topic that exists is unfit. Changes nothing."""
    _refuse_faults(settings, describe_topics(Cluster(settings), settings)[0])


def create_missing(settings: Settings, wanted: Collection[Topic[Any]]) -> Cluster:
    """Safe to repeat and to run twice at once."""
    cluster = Cluster(settings)
    known = cluster.topics()
    if missing := {n: t for n, t in _by_name(settings).items() if n not in known and t in wanted}:
        for refusal in create(cluster, settings, missing):
            log.warning("%s", refusal)
        _wait_for_leaders(cluster, missing)
    return cluster


def create_topics(settings: Settings) -> None:
    """New topics are checked too: they take the broker's defaults."""
    cluster = create_missing(settings, TOPICS)
    found, unchecked = describe_topics(cluster, settings)
    _refuse_faults(settings, found)
    remarks = [(t, remark) for t in found for remark in rules.remarks(settings, t, found[t])]
    _report(logging.WARNING, settings, [*unchecked, *remarks])


def set_retention(settings: Settings) -> None:
    """Applies whichever retention settings are set to the topics that exist and expire."""
    cluster = Cluster(settings)
    known = cluster.topics()
    configs: dict[str, Mapping[str, str | None]] = {
        name: rules.retention_config(settings, len(known[name].partitions))
        for name, topic in _by_name(settings).items()
        if name in known and topic not in rules.OWN_RETENTION
    }
    for topic in rules.SYNCED_TOPICS:  # those of an earlier release are not
        if (name := topic.name(settings.topic_prefix)) in known:
            configs[name] = {**configs.get(name, {}), **rules.SYNCED}

    def alter(configs: _Configs) -> dict[str, Any]:
        changes = [
            ConfigResource("topic", name, incremental_configs=[_change(*e) for e in config.items()])
            for name, config in configs.items()
        ]
        replies = cluster.admin.incremental_alter_configs(changes)
        return {resource.name: reply for resource, reply in replies.items()}

    errors, refusals = _within_policy(alter, {n: c for n, c in configs.items() if c})
    for name, error in errors.items():
        raise PrismError(f"cannot set the retention of {name}: {error.str()}")
    for refusal in refusals:
        log.warning("%s", refusal)


def _within_policy(
    ask: Callable[[_Configs], dict[str, Any]], configs: _Configs
) -> tuple[dict[str, KafkaError], list[str]]:
    """Asks again without each dispensable setting that is refused.

    Returns the errors that are left, and a sentence on each setting that was given up.
    """
    errors, dropped = {}, defaultdict(list)
    while configs:
        replies, asked, configs = ask(configs), configs, {}
        for name, reply in replies.items():
            if not (error := _error_of(reply)):
                continue
            spare = [key for key in rules.DISPENSABLE if key in asked[name]]
            if error.code() in _BY_POLICY and spare:
                refused = [key for key in spare if key in error.str()] or spare
                configs[name] = {k: v for k, v in asked[name].items() if k not in refused}
                dropped[", ".join(refused)].append((name, error.str()))
            else:
                errors[name] = error
    return errors, [
        f"the cluster's policy refuses Prism's {keys}, so its own applies, and old records may "
        f"stay longer: {refusals[0][1]}"
        for keys, refusals in dropped.items()
        if any(name not in errors for name, _ in refusals)
    ]


def partitions_of(known: Mapping[str, TopicMetadata], name: str) -> list[TopicPartition]:
    if name not in known or not known[name].partitions:
        raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, f"no topic {name}"))
    return [TopicPartition(name, number) for number in known[name].partitions]


def _by_name(settings: Settings) -> dict[str, Topic[Any]]:
    return {topic.name(settings.topic_prefix): topic for topic in TOPICS}


def _change(key: str, value: str | None) -> ConfigEntry:
    operation = AlterConfigOpType.DELETE if value is None else AlterConfigOpType.SET
    return ConfigEntry(key, value, incremental_operation=operation)


def _error_of(reply: Any) -> KafkaError | None:
    try:
        reply.result()
    except KafkaException as failure:
        error: KafkaError = failure.args[0]
        return error
    return None


def create(
    cluster: Cluster,
    settings: Settings,
    missing: Mapping[str, Topic[Any]],
    validate_only: bool = False,
) -> list[str]:
    """Returns what the cluster's policy refused, and Prism does without."""
    factor = settings.kafka_replication_factor or -1  # the broker's default

    def ask(configs: _Configs) -> dict[str, Any]:
        new = [
            NewTopic(
                name, rules.new_partitions(settings, missing[name]), factor, config=dict(config)
            )
            for name, config in configs.items()
        ]
        return cluster.admin.create_topics(new, validate_only=validate_only)

    configs = {name: rules.new_config(settings, topic) for name, topic in missing.items()}
    errors, refusals = _within_policy(ask, configs)
    for name, error in errors.items():
        if error.code() == KafkaError.TOPIC_ALREADY_EXISTS:
            continue
        if error.code() == KafkaError.INVALID_REPLICATION_FACTOR:
            raise PrismError(f"KAFKA_REPLICATION_FACTOR: {error.str()}")
        if "AUTHORIZATION" in error.name():
            raise PrismError(
                f"this Kafka user may not create topic {name}; allow it Create, "
                "or create the topic and allow it Describe"
            )
        raise PrismError(f"cannot create topic {name}: {error.str()}")
    return refusals


def _wait_for_leaders(cluster: Cluster, names: Iterable[str]) -> None:
    """Creation returns before the brokers serve the partitions."""
    deadline = time.monotonic() + 6 * TIMEOUT

    def ask() -> None:
        known = cluster.topics()
        every = [partition for name in names for partition in partitions_of(known, name)]
        offsets_at(LATEST, cluster.admin, every, TIMEOUT)

    def give_up_late(error: KafkaException) -> None:
        if time.monotonic() > deadline:
            raise error

    ELECTION.call(ask, KafkaException, give_up_late)


def describe_topics(
    cluster: Cluster, settings: Settings
) -> tuple[dict[Topic[Any], rules.Existing], list[tuple[Topic[Any], str]]]:
    """The topics that exist, and a remark for each whose configuration cannot be read."""
    known, wanted = cluster.topics(), _by_name(settings)
    resources = [ConfigResource("topic", name) for name in wanted if name in known]
    replies = cluster.admin.describe_configs(resources) if resources else {}
    found, unchecked = {}, []
    for resource, reply in replies.items():
        topic, partitions = wanted[resource.name], known[resource.name].partitions.values()
        config = {}
        if error := _error_of(reply):
            reason = "it needs DescribeConfigs" if "AUTHORIZATION" in error.name() else error.str()
            unchecked.append((topic, f"the configuration was not checked: {reason}"))
        else:
            config = {key: e.value for key, e in reply.result().items() if e.value is not None}
        if partitions:  # a topic that another migration is creating has none yet
            replicas = min(len(partition.replicas) for partition in partitions)
            found[topic] = rules.Existing(len(partitions), replicas, config)
    return found, unchecked


def _refuse_faults(settings: Settings, found: Mapping[Topic[Any], rules.Existing]) -> None:
    if faults := [(topic, fault) for topic in found for fault in rules.faults(topic, found[topic])]:
        _report(logging.ERROR, settings, faults)
        raise PrismError("the topics above are unfit; correct them, since Prism does not")


def _report(level: int, settings: Settings, notes: Iterable[tuple[Topic[Any], str]]) -> None:
    """One line for each note, with all the topics that it holds for."""
    names = defaultdict(list)
    for topic, note in notes:
        names[note].append(topic.name(settings.topic_prefix))
    for note, some in names.items():
        log.log(level, "%s (%s)", note, ", ".join(some))
