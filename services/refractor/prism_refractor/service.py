"""The refractor service: one Faust agent that acknowledges only what Kafka has taken."""

import asyncio
import logging
import tempfile
from contextlib import suppress
from typing import cast

import faust
import uvloop

from prism_core import native, topics
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import Report
from prism_decode.chunks import Origin
from prism_refractor.batches import Batches, Event
from prism_refractor.faust_app import Consumer, create_app, is_passing
from prism_refractor.holds import Holds
from prism_refractor.publish import LOOP, BatchPublisher
from prism_runtime import metrics
from prism_runtime.health import KAFKA
from prism_runtime.kafka.clients import Interrupted
from prism_runtime.reporting import Reporter
from prism_runtime.service import Service, start_service
from prism_runtime.settings import Settings

_IDLE_SECONDS, _STOP_SECONDS = 20, 5

log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    service = start_service(settings)
    log.info(native.which_path())
    # They log every failed connection, and a traceback for errors that are reported here.
    for name in ("faust", "mode", "aiokafka", "asyncio", Consumer.__module__):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    with tempfile.TemporaryDirectory(prefix="prism-refractor-") as datadir:
        uvloop.run(_Worker(service).work(datadir))


class _Worker:
    def __init__(self, service: Service) -> None:
        self._service, self._health = service, service.health
        self._holds = Holds(service)
        self._publisher = BatchPublisher(service, self._holds)
        prefix = service.settings.topic_prefix
        self._raw = {topic.name(prefix): topic for topic in topics.TOPICS if topic.kind == "raw"}
        self._failure: BaseException | None = None
        self._busy = False
        self._fetched: int | None = 0
        self._reporter, self._lags = Reporter(service.settings, "refractor"), dict[str, int]()

    async def work(self, datadir: str) -> None:
        app = create_app(self._service.settings, datadir, self._holds.first_offsets)
        batches = Batches(app.monitor.tp_end_offsets)

        async def read(stream: faust.StreamT[bytes]) -> None:
            async for event in cast(faust.Stream[bytes], stream).noack().events():
                await batches.add(event)

        app.agent(app.topic(*self._raw), name="refract", concurrency=1)(read)
        refracting = asyncio.create_task(self._refract(batches))
        self._health.beat(LOOP)
        starting = asyncio.create_task(app.start())
        stopping = self._service.stopping.future()
        while not (self._failure or stopping.done()):
            await asyncio.wait([stopping], timeout=1 if self._health.started else 0.1)
            if app.crashed or (starting.done() and starting.exception()):
                self._failure = self._failure or app.crash_reason or starting.exception()
            else:
                try:
                    with suppress(AssertionError):  # its thread has just lost a partition
                        self._watch(app)
                except PrismError as error:
                    self._failure = error
                self._reporter.tell([self._report()])
        self._service.stopping.set()  # which also limits how long stopping may take
        failure = self._error()
        if failure:
            app.conf.stream_wait_empty = False  # the failed batch is never acknowledged
        stopped = asyncio.create_task(app.stop())
        if failure and not (await asyncio.wait([stopped], timeout=_STOP_SECONDS))[0]:
            log.error("%s", failure)  # Faust can hang when it is stopped while it crashes
            self._service.recover(failure)
        await stopped
        refracting.cancel()
        await self._publisher.producer.close()
        if failure := self._error():
            raise failure

    def _error(self) -> PrismError | None:
        if self._failure is None or isinstance(self._failure, PrismError):
            return self._failure
        kind = Interrupted if is_passing(self._failure) else PrismError
        error = kind(f"the refractor failed: {self._failure!r}")
        error.__cause__ = self._failure
        return error

    async def _refract(self, batches: Batches) -> None:
        try:
            while events := await batches.take():
                self._busy = True
                await self._publisher.publish([_raw(event) for event in events])
                for event in events:
                    event.ack()
                self._busy = False
                self._health.beat(LOOP)
                self._begin()
        except Exception as error:
            self._failure = error  # `work` stops the app, which commits the batches that are done

    def _begin(self) -> None:
        if not self._health.started:
            self._health.started = True
            log.info("reading %s", ", ".join(self._raw))

    def _report(self) -> Report:
        stuck = self._health.standstill()
        return Report(
            held=sorted(self._holds.chains),
            lag=sum(self._lags.values()),
            problems=[f"the refractor has stopped: {stuck}"] if stuck else [],
        )

    def _watch(self, app: faust.App) -> None:
        """Between batches, life means a known outage, or a broker that answers fetches."""
        consumer = cast(Consumer, app.consumer)
        consumer.look_after()
        if self._health.why(KAFKA):
            self._health.beat(LOOP)
        # After a broker stood still, Faust's client can stay idle for good. It cannot be replaced.
        patience = self._service.settings.kafka_session_seconds + _IDLE_SECONDS
        if not self._busy and LOOP in self._health.stuck(patience):
            self._service.start_over("Kafka answers, but the consumer has stopped reading")
        if app.rebalancing or not app.rebalancing_count:
            return
        self._begin()
        fetched = consumer.last_fetched()
        if not self._busy and (fetched is None or fetched != self._fetched):
            self._health.beat(LOOP)
        self._fetched = fetched
        assigned = consumer.assignment()
        for name, topic in self._raw.items():
            lag = self._lags[name] = sum(consumer.lag(tp) for tp in assigned if tp.topic == name)
            metrics.CONSUMER_LAG.labels(topic.label).set(lag)


def _raw(event: Event) -> tuple[Origin, bytes]:
    message = event.message
    origin = Origin(
        message.topic, message.partition, message.offset, round(message.timestamp * 1000)
    )
    return origin, message.value or b""
