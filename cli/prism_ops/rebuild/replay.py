"""`prism rebuild`: replays topics into temporary tables, and swaps those in."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from confluent_kafka import Message

from prism_core import topics
from prism_core.pb.pipeline_pb2 import JournalEntry, Loss
from prism_core.topics import Topic
from prism_domain.coverage.spans import Span, inside
from prism_domain.coverage.watermark import advance
from prism_domain.retention.limits import PAUSE_RETENTION
from prism_domain.store.blocks import store_records
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.journal_rows import write_journal
from prism_domain.store.partitions import range_size
from prism_domain.store.republish import Republisher
from prism_domain.store.store import Store
from prism_domain.watchlist.rule_rows import copy_rules
from prism_ops.migrate import carry_over_claims, upgrade_tables
from prism_ops.rebuild.from_raw import RawDecoder
from prism_ops.rebuild.swap import Rebuild
from prism_ops.rebuild.verified import needed_for
from prism_ops.temp_tables import TempTables
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import held_offsets, reader, require_topics, scan
from prism_runtime.kafka.lag import lag
from prism_runtime.postgres.connection import Connection, column, connect, scalar
from prism_runtime.progress import progress
from prism_runtime.settings import Settings
from prism_writer.records import write_readable, write_records
from prism_writer.recovery import missing_ranges, still_missing

# Live writing may keep bringing changes, so the rounds are counted beforehand.
_ROUNDS = "SELECT count(*) / 1000 + 2 FROM changes"

_LIVE_SECONDS = 5  # for the blocks that were on their way meanwhile


def rebuild(settings: Settings, chosen: Sequence[Topic[Any]], from_raw: bool) -> list[Rebuild]:
    require_topics(settings)
    upgrade_tables(settings.database)
    temp = TempTables(settings)
    with closing(temp.connection), Republisher(settings) as republisher:
        decoder = RawDecoder(settings, republisher) if from_raw else None
        _fill(settings, temp, chosen, decoder)
        copy_rules(temp.connection, settings)
        temp.connection.execute(PAUSE_RETENTION)  # or a partition could go in mid-swap
        rebuilds = []
        for chain_id in temp.chains():
            if any(topic in chosen for topic in tables_of(chain_id).topics):
                rebuilds.append(
                    one := Rebuild(temp, chain_id, chosen, from_raw, range_size(settings))
                )
                with progress("Swapping in", len(one.held.heights)) as show:
                    one.swap(show)
                if decoder:  # after the swap, or the live writer would empty each block first
                    _restate(settings, one, decoder)
        check_changes(temp.connection)
    return rebuilds


def check_changes(connection: Connection) -> None:
    """Does the writer's rounds, since none may be running."""
    for _ in range(scalar(connection, _ROUNDS)):
        advance(connection, every_chain=True)
    carry_over_claims(connection)


def _fill(
    settings: Settings, temp: TempTables, chosen: Sequence[Topic[Any]], decoder: RawDecoder | None
) -> None:
    replay_topic(settings, topics.JOURNAL, temp.live)
    if not column(temp.connection, "SELECT 1 FROM block_checks LIMIT 1"):
        # Only a new database gets the dead letters of no block: they may have been dismissed.
        replay_topic(settings, topics.DLQ, temp.live)
    with temp.filling() as copy:
        replay_topic(settings, topics.DLQ, copy)
        if decoder:
            for topic in (topics.RAW, topics.EVM_RAW):
                for messages in _read(settings, topic, "Decoding"):
                    store_records(copy, decoder.decode(messages))
        else:
            for topic in needed_for(chosen, topics.TOPICS):
                replay_topic(settings, topic, copy)
    temp.analyze()


def _read(settings: Settings, topic: Topic[Any], title: str) -> Iterator[list[Message]]:
    name, done = topic.name(settings.topic_prefix), 0
    with closing(reader(settings)) as consumer:
        held = held_offsets(consumer, name)
    with progress(f"{title} {topic.label}", sum(map(len, held.values()))) as show:
        for messages in scan(settings, name, held):
            yield messages
            done += len(messages)
            show(done)


def replay_topic(settings: Settings, topic: Topic[Any], store: Store) -> None:
    for messages in _read(settings, topic, "Replaying"):
        write_readable(messages, topic, lambda records: write_records(store, {topic: records}))


def _restate(settings: Settings, rebuild: Rebuild, decoder: RawDecoder) -> None:
    """Puts what changed on the refracted topics, for consumers and later rebuilds."""
    chain_id = rebuild.chain_id
    newer = rebuild.held.current([h for h in rebuild.held.whole if (chain_id, h) in decoder.newer])
    heights = {*newer, *rebuild.restated}
    with rebuild.temp.filling() as copy:
        latest = {(chain_id, h): r for h, r in copy.revisions(chain_id, heights).items()}
    revisions = {
        (chain_id, h): rebuild.restated.get(h, latest.get((chain_id, h), 0)) for h in heights
    }
    if revisions:
        for messages in _read(settings, topics.raw_topic(chain_id), "Publishing corrections from"):
            decoder.restate(messages, latest, revisions)


def find_gone(settings: Settings) -> dict[int, list[Span]]:
    """By chain, what a rebuild could not bring back, since the topics no longer hold it.

    It also notes the loss, so that the status gives it as those gaps' reason.
    """
    if not (losses := _removed(settings)):
        return {}
    with connect(settings) as connection:
        indexed: dict[int, int] = dict(connection.execute("SELECT chain_id, indexed FROM chains"))
        suspects = {chain_id: missing_ranges(connection, chain_id) for chain_id in indexed}
        for chain_id, top in indexed.items():
            if top is not None and lag(settings, topics.raw_topic(chain_id)):
                suspects[chain_id] = inside(suspects[chain_id], Span(0, top))  # the rest is raw yet
        if any(suspects.values()):
            time.sleep(_LIVE_SECONDS)
        gone = {c: left for c in suspects if (left := still_missing(connection, c, suspects[c]))}
        if gone:
            write_journal(connection, [JournalEntry(loss=loss) for loss in losses])
            advance(connection, every_chain=True)
    return gone


def _removed(settings: Settings) -> list[Loss]:
    names = [topic.name(settings.topic_prefix) for topic in topics.TOPICS if topic.family]
    with closing(reader(settings)) as consumer:
        return [
            Loss(
                topic=name, partition=partition, last_offset=held.start - 1, created_at_us=now_us()
            )
            for name in names
            for partition, held in held_offsets(consumer, name).items()
            if held.start
        ]
