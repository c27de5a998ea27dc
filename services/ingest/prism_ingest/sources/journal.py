"""Follows the journal for what others ask of ingest: accepted gaps, replacements and finality."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import ExitStack, closing, suppress

from confluent_kafka import Consumer, Message, TopicPartition

from prism_core import topics
from prism_core.chain import chain_name
from prism_core.pb.pipeline_pb2 import JournalEntry, OrphanReport, RefetchRequest
from prism_domain.journal import read_journal
from prism_ingest.cluster import Cluster
from prism_ingest.events import AcceptedGap, Final, Replacement
from prism_ingest.saving import Journal
from prism_ingest.sources.finality import forgotten_final
from prism_nodes.block import Skipped, Unavailable
from prism_nodes.errors import SourceError
from prism_runtime.kafka.clients import consumer_config, held_offsets, reader, reader_group
from prism_runtime.kafka.renewed import discard
from prism_runtime.logs import describe
from prism_runtime.settings import Settings

_LOOK_SECONDS = 0.5
_DEAF_SECONDS = 60
_AT_ONCE = 2000
# Nearly all of it is ingest's own positions, so it is fetched by the clock and not for each.
_FETCH_MS = {"chain": 1000, "wallets": 4000}

log = logging.getLogger(__name__)


def open_journal(settings: Settings) -> tuple[Journal, int]:
    """What it holds, and the offset from which to follow it."""
    with closing(reader(settings)) as consumer:
        end = held_offsets(consumer, topics.JOURNAL.name(settings.topic_prefix))[0].stop
    return read_journal(settings), end


async def follow_journal(
    settings: Settings, cluster: Cluster, journal: Journal, offset: int
) -> AsyncGenerator[AcceptedGap | Replacement | RefetchRequest | Final, None]:
    """The writer's requests from before `offset` are left alone: it repeats those that last."""
    tracker = cluster.tracker
    chain = chain_name(tracker.chain_id)
    keys = tuple(f"{chain}/{key}".encode() for key in ("accepted/", "doubt", "lack", "finality"))
    entries = [entry for entry in journal.values() if entry.HasField("acceptance")]
    accepted: set[AcceptedGap] = set()
    with closing(_messages_from(settings, offset)) as batches:
        for messages in batches:
            wanted = (m for m in messages if (m.key() or b"").startswith(keys))
            entries += (JournalEntry.FromString(message.value() or b"") for message in wanted)
            for entry in entries:
                if entry.HasField("acceptance") and entry.acceptance.chain_id == tracker.chain_id:
                    accepted.add(AcceptedGap(entry.acceptance.gap.first, entry.acceptance.gap.last))
                if entry.HasField("lack"):
                    yield entry.lack
                if entry.HasField("finality_request") and (
                    final := await _final_at(cluster, entry.finality_request.height)
                ):
                    yield final
            reports = {e.doubt.height: e.doubt for e in entries if e.HasField("doubt")}
            for report in reports.values():
                if replacement := await answer(cluster, report):
                    yield replacement
            for accepted_gap in accepted:
                if any(
                    gap.attempts
                    for gap in tracker.gaps.within(accepted_gap.first, accepted_gap.last)
                ):
                    yield accepted_gap
            entries = []
            await asyncio.sleep(0 if messages else _LOOK_SECONDS)


def _messages_from(settings: Settings, offset: int) -> Generator[list[Message], None, None]:
    """Whatever has come, without waiting. A client that has long heard nothing may be deaf."""
    name = topics.JOURNAL.name(settings.topic_prefix)
    waits = {"fetch.min.bytes": 1 << 19, "fetch.wait.max.ms": _FETCH_MS[settings.follow]}
    while True:
        consumer = Consumer(consumer_config(settings, reader_group(settings)) | waits)
        with ExitStack() as at_exit:
            at_exit.callback(consumer.close)
            consumer.assign([TopicPartition(name, 0, offset)])
            heard_at = time.monotonic()
            while time.monotonic() < heard_at + _DEAF_SECONDS:
                if messages := [m for m in consumer.consume(_AT_ONCE, 0) if not m.error()]:
                    offset, heard_at = (messages[-1].offset() or 0) + 1, time.monotonic()
                yield messages
            at_exit.pop_all()
        discard(consumer)


async def _final_at(cluster: Cluster, height: int) -> Final | None:
    """Ingest asks about the links that it holds by itself."""
    if cluster.node and cluster.tracker.is_forgotten(height):
        with suppress(SourceError, Unavailable):
            if height <= (await cluster.node.finalized() or 0):
                return await forgotten_final(cluster.node, cluster.tracker, height)
    return None


async def answer(cluster: Cluster, report: OrphanReport) -> Replacement | None:
    """None leaves the height as it is, until the report is repeated."""
    try:
        return await _ask_node(cluster, report)
    except (SourceError, Unavailable) as error:
        log.warning(
            "cannot replace block %d, which the writer reports as an orphan: %s",
            report.height,
            describe(error),
        )
        return None


async def _ask_node(cluster: Cluster, report: OrphanReport) -> Replacement:
    if not (node := cluster.node):
        if not report.orphan_hash:
            raise Unavailable("set RPC_HTTP_ENDPOINT to fetch it")
        return Replacement(report, None)
    await cluster.check_node()
    finalized = await node.finalized()
    if finalized is None or finalized < report.height:
        raise Unavailable("the node has not finalized it")
    try:
        block = await node.block(report.height)
    except Skipped:
        return Replacement(report, None)
    block.header.final |= block.header.hash == report.final_hash
    if not block.header.final:
        raise Unavailable("the node does not show which block is final there")
    if block.header.hash == report.orphan_hash:
        raise Unavailable("the node calls the stored block final")
    return Replacement(report, block)
