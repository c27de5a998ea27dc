"""`prism ingest`: resumes one chain from its position, and follows it until told to stop."""

import asyncio
import logging
from collections.abc import Coroutine, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

import uvloop
from confluent_kafka import KafkaException

from prism_core.benchlog import start_bench_log
from prism_core.journal import position_key, read_journal
from prism_core.kafka import Publisher
from prism_core.pb.pipeline_pb2 import JournalEntry, Position
from prism_core.service import Service, start_service
from prism_core.settings import Settings
from prism_ingest.feed import Feed
from prism_ingest.ledger import Ledger
from prism_ingest.node import same_cluster
from prism_ingest.pace import watch_pace
from prism_ingest.reconnect import Backoff, Stream, follow
from prism_ingest.repair import Repair
from prism_ingest.solana.source import SolanaSource

log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    source = SolanaSource(settings)
    service = start_service(settings)
    start_bench_log(settings)
    while not service.stopping.is_set():
        try:
            journal = read_journal(settings)
        except KafkaException:  # the service's own watch reports the outage
            service.stopping.wait(1)
        else:
            uvloop.run(_ingest(service, source, journal))


async def _ingest(
    service: Service, source: SolanaSource, journal: Mapping[str, JournalEntry]
) -> None:
    settings, health = service.settings, service.health
    key = position_key(source.chain_id)
    ledger = _resume(journal.get(key, JournalEntry()).position, source)
    beat = partial(health.beat, "publishing")
    feed = Feed(ledger, Publisher(settings, beat), key, beat)
    identified = asyncio.Event()

    async def connect() -> Stream:
        if source.node and not identified.is_set():
            ledger.genesis = await same_cluster(source.node, journal)
        identified.set()
        async with aclosing(source.stream(feed)) as stream:
            async for block in stream:
                health.started = True
                yield block

    async def once_identified(work: partial[Coroutine[Any, Any, None]]) -> None:
        await identified.wait()
        await work()

    publishing = asyncio.create_task(feed.run())
    reading = [
        asyncio.create_task(work)
        for work in (
            follow(connect, feed, health, Backoff(settings.reconnect_seconds), source.stall),
            once_identified(partial(Repair(settings, feed, source.fetch).run)),
            once_identified(partial(source.watch_finality, feed)),
            watch_pace(ledger, health, settings.stall_seconds),
        )
    ]
    ended: set[asyncio.Task[None]] = set()
    while not ended and not service.stopping.is_set():
        ended, _ = await asyncio.wait(
            [publishing, *reading], timeout=0.1, return_when="FIRST_COMPLETED"
        )
    for task in reading:
        task.cancel()
    await asyncio.wait(reading)
    feed.close()
    await publishing
    for task in ended:
        task.result()


def _resume(saved: Position, source: SolanaSource) -> Ledger:
    if saved.HasField("start"):
        log.info("resuming after block %d", saved.head)
        return Ledger(saved)
    return Ledger(Position(chain_id=source.chain_id, genesis=saved.genesis, start=source.start))
