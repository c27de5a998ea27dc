"""Resumes one chain from its position, and follows it until told to stop."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, closing
from functools import partial

from prism_core.pb.pipeline_pb2 import JournalEntry, Position
from prism_domain.journal import deep_reorg_key, position_key
from prism_domain.watchlist.control import ControlLog
from prism_domain.watchlist.control_topic import ControlTopic
from prism_ingest.cluster import Cluster
from prism_ingest.deep_reorgs import report_deep_reorg, report_when_over
from prism_ingest.events import ChainEvent, Genesis, Stream
from prism_ingest.publishing import BlockPublisher
from prism_ingest.repair import Repair
from prism_ingest.saving import Journal, PositionSaver
from prism_ingest.sources.journal import follow_journal
from prism_ingest.sources.reconnect import Backoff, follow, together
from prism_ingest.stamping import CurrentRules
from prism_ingest.status import ChainStatus, Source, warn_when_falling_behind
from prism_ingest.tracker import DeepReorgError
from prism_ingest.wanted import Wants
from prism_nodes.block import SourceBlock
from prism_runtime.kafka.clients import Publisher
from prism_runtime.service import Service

log = logging.getLogger(__name__)


class Chain:
    def __init__(self, service: Service, source: Source, journal: Journal, offset: int) -> None:
        self._service, self.source = service, source
        key = position_key(source.chain_id)
        saved = journal.get(key, JournalEntry()).position
        if saved.HasField("start"):
            log.info("resuming after block %d", saved.head)
        else:
            saved = Position(chain_id=source.chain_id, genesis=saved.genesis, start=source.start)
        self._saver = PositionSaver(key, "position")
        self._tracker = self._saver.resume(saved, journal)
        wants = None
        if service.settings.follow == "wallets":
            wants = Wants(ControlLog(service.settings), source.chain_id, self._waiting)
        self._cluster = Cluster(source.node, self._tracker, journal, saved, wants)
        self._asked = follow_journal(service.settings, self._cluster, journal, offset)
        self._deep_reorg = journal.get(deep_reorg_key(source.chain_id))
        self.status = ChainStatus(source, self._tracker, service.health)

    def _waiting(self, reason: str = "Kafka does not confirm") -> None:
        self._service.health.waits_for_kafka(self.status.loop, reason)

    async def run(self) -> None:
        settings, waiting = self._service.settings, self._waiting
        gathers = settings.follow == "wallets"  # its turns are then seconds apart
        beat = partial(self._service.health.beat, self.status.loop, rest=2 * gathers)
        with closing(ControlTopic(settings)) as rules:
            stamp, kafka = CurrentRules(rules, waiting), Publisher(settings, waiting)
            publisher = BlockPublisher(self._tracker, self._saver, kafka, beat, stamp, gathers)
            try:
                await self._ingest(publisher, kafka)
            except DeepReorgError as error:
                await report_deep_reorg(kafka, self._cluster, error)
                raise
            finally:
                beat(rest=math.inf)  # the other chains go on

    async def _ingest(self, publisher: BlockPublisher, kafka: Publisher) -> None:
        service, source, cluster = self._service, self.source, self._cluster
        settings, health = service.settings, service.health
        surveyed, identified = asyncio.Event(), asyncio.Event()

        async def maintain() -> None:
            if source.survey and source.node:
                source.node.expect(cluster.genesis)
                await source.survey.once()
            surveyed.set()
            await source.maintain(cluster)

        async def connect() -> Stream:
            await surveyed.wait()
            await source.check(cluster, again=identified.is_set())
            await publisher.put(Genesis(cluster.genesis))
            identified.set()
            async with aclosing(source.stream(cluster)) as stream:
                async for event in stream:
                    health.started |= event is None or isinstance(event, SourceBlock)
                    yield event

        async def put_all(events: AsyncGenerator[ChainEvent, None]) -> None:
            async with aclosing(events):
                async for event in events:
                    await publisher.put(event)

        async def watch() -> None:
            await together(
                put_all(source.watch(cluster)), report_when_over(kafka, cluster, self._deep_reorg)
            )

        async def once_identified(work: Callable[[], Awaitable[None]]) -> None:
            await identified.wait()
            await work()

        backoff = Backoff(settings.reconnect_seconds)
        repair = Repair(settings, publisher, partial(source.fetch, cluster), source.window)
        publishing = asyncio.create_task(publisher.run())
        reading = [
            asyncio.create_task(work)
            for work in (
                maintain(),
                follow(connect, publisher, health, backoff, self.status.watchdog),
                once_identified(repair.run),
                once_identified(watch),
                once_identified(partial(put_all, self._asked)),
                warn_when_falling_behind(publisher.tracker, health, settings.stall_seconds),
            )
        ]
        ended, _ = await asyncio.wait(
            [publishing, *reading, service.stopping.future()], return_when="FIRST_COMPLETED"
        )
        for task in reading:
            task.cancel()
        await asyncio.wait(reading)
        publisher.close()
        await publishing
        for future in ended:
            future.result()
