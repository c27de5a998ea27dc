"""A Faust app with the defaults that lose records, hold memory or add delay taken out.

The overrides reach into Faust 0.15.3 and aiokafka 0.14.0, which is why both are pinned. No other
module uses a private name of theirs, and tests/refractor/test_faust_app.py checks each one here.
"""

import asyncio
import logging
from collections.abc import Mapping
from traceback import walk_tb
from typing import Any, cast

import faust
import uvloop
from aiokafka import AIOKafkaConsumer  # type: ignore[import-untyped]
from aiokafka.errors import IllegalStateError, KafkaError  # type: ignore[import-untyped]
from faust import streams
from faust.app import BootStrategy
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types.auth import CredentialsT
from mode import CrashingSupervisor

from prism_core import topics
from prism_core.errors import PrismError
from prism_runtime.kafka.clients import group_id, heartbeat_ms
from prism_runtime.retry import OUTAGE
from prism_runtime.settings import Settings
from prism_runtime.settings.kafka_security import ssl_context

BUFFERED_CHUNKS = 24
FETCH_BYTES = 1 << 20
# A record ends a fetch's wait. But the questions of a rebalance queue behind it.
_FIRST_WAIT_MS, _WAIT_MS = 250, 2000

log = logging.getLogger("prism_refractor")  # this module's own is Faust's, and silenced


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    async def on_start(self) -> None:
        """aiokafka outlasts an outage once it has connected, but gives up on a first attempt."""
        failures = 0
        while not self.should_stop:
            try:
                return await super().on_start()
            except KafkaError as error:
                if not error.retriable:
                    raise
                if not failures:
                    log.warning("Faust cannot connect to Kafka, and is retrying: %s", error)
                await self._ensure_consumer().stop()
                await asyncio.sleep(OUTAGE.delay(failures))
                failures += 1

    def _create_worker_consumer(self, transport: driver.Transport) -> AIOKafkaConsumer:
        consumer = super()._create_worker_consumer(transport)
        consumer._fetch_max_wait_ms = _FIRST_WAIT_MS
        consumer._fetch_max_bytes = FETCH_BYTES  # over all partitions
        return consumer


class Consumer(driver.Consumer):
    commit_limits: Mapping[tuple[str, int], int]
    """By topic and partition, a message that no commit may pass, whatever is acknowledged."""

    def _new_consumer_thread(self) -> _ConsumerThread:
        own = uvloop.new_event_loop()  # Faust would give the thread asyncio's, which is slower
        return _ConsumerThread(self, loop=self.loop, thread_loop=own, beacon=self.beacon)

    def look_after(self) -> None:
        client = cast(_ConsumerThread, self._thread)._consumer
        if fetcher := client and client._fetcher:
            settled = self.app.rebalancing_count and not self.app.rebalancing
            fetcher._fetch_max_wait_ms = _WAIT_MS if settled else _FIRST_WAIT_MS
            # Or a partition whose records wait is left out of a fetch, and waits for its end.
            fetcher._prefetch_backoff = _WAIT_MS / 1000
        # aiokafka stops at an error such as a missing ACL until it is asked; Faust never asks.
        if error := client and client._coordinator and client._coordinator._pending_exception:
            raise PrismError(f"cannot read in group {self.app.conf.id}: {error}")

    async def perform_seek(self) -> None:
        """Past the end of a log that lost its tail, Faust drops all until it is as long again."""
        await super().perform_seek()
        for tp, end in (await self.highwaters(*self.assignment())).items():
            if (self._committed_offset.get(tp) or 0) > end:
                log.warning("%s[%d] has lost its newest records; going on from its end", *tp)
                await self.seek(tp, end)
                self._committed_offset[tp] = end

    async def verify_all_partitions_active(self) -> None:
        """It would only log, and the service has its own watch."""

    def on_buffer_full(self, tp: TP) -> None:
        """The full queue blocks the fetcher already; pausing too would make it sleep a second."""

    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        """Faust would count a jump in offsets as acknowledged. The agent accounts for it."""

    def _new_offset(self, tp: TP) -> int | None:
        """The agent acknowledges in order, so its latest acknowledgement covers all before it."""
        acked = self._acked[tp]
        if not acked:
            return None
        offset = max(acked) + 1
        acked.clear()
        self._acked_index[tp].clear()
        return min(offset, self.commit_limits.get(tp, offset))

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self.commit()  # Faust forgets its acknowledgements next, and their work is redone
        await super().on_partitions_revoked(revoked)

    def last_fetched(self) -> int | None:
        """When the broker last answered for the partition that has waited longest, in ms."""
        client = self._thread._ensure_consumer()
        return min((client.last_poll_timestamp(tp) or 0 for tp in self.assignment()), default=None)

    def lag(self, tp: TP) -> int:
        return max((self.highwater(tp) or 0) - (self._committed_offset.get(tp) or 0), 0)


class _Transport(driver.Transport):
    Consumer = Consumer


class _NoTables(TableManager):
    async def on_start(self) -> None:
        """As Faust's, without the second that it waits for tables to be declared."""
        await self._update_channels()
        await self.recovery.start()


class _ConsumerOnly(BootStrategy):
    enable_web = False
    enable_kafka_producer = False


class _App(faust.App):
    BootStrategy = _ConsumerOnly

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)


def is_passing(error: BaseException) -> bool:
    """Faust crashes on what it would retry outside a rebalance, and aiokafka fails its own
    assertions when a partition moves, or loses its tail, at the wrong moment."""
    if isinstance(error, AssertionError | IllegalStateError):
        modules = [frame.f_globals["__name__"] for frame, _ in walk_tb(error.__traceback__)]
        return not modules or not modules[-1].startswith("prism_")
    return isinstance(error, KafkaError) and bool(error.retriable)


def credentials(settings: Settings) -> CredentialsT | None:
    context = ssl_context(settings) if settings.kafka_uses_tls else None
    if not settings.kafka_uses_sasl:
        return faust.SSLCredentials(context) if context else None
    return faust.SASLCredentials(
        username=settings.kafka_sasl_username,
        password=settings.kafka_sasl_password,
        mechanism=settings.kafka_sasl_mechanism,
        ssl_context=context,
    )


def create_app(
    settings: Settings, datadir: str, commit_limits: Mapping[tuple[str, int], int]
) -> faust.App:
    if vars(streams)["_CStreamIterator"] is None:
        raise PrismError(
            "Faust's compiled extensions are missing or NO_CYTHON is set; "
            "without them it loses records in a rebalance"
        )
    session = settings.kafka_session_seconds
    options: dict[str, Any] = {
        "broker": [f"kafka://{broker}" for broker in settings.brokers.split(",")],
        "broker_client_id": "prism",
        "broker_commit_every": None,
        "broker_commit_interval": 1.0,
        "broker_credentials": credentials(settings),
        "broker_heartbeat_interval": heartbeat_ms(settings) / 1000,
        "broker_session_timeout": session,
        "consumer_auto_offset_reset": "earliest",
        "consumer_max_fetch_size": FETCH_BYTES,
        "stream_buffer_maxsize": BUFFERED_CHUNKS,
        "stream_recovery_delay": 0.0,
        "key_serializer": "raw",
        "value_serializer": "raw",  # Faust acknowledges a message that it fails to decode
        "agent_supervisor": CrashingSupervisor,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "table_standby_replicas": 0,
        "web_enabled": False,
        "datadir": datadir,
        "TableManager": _NoTables,
    }
    app = _App(group_id(settings, topics.RAW), loop=asyncio.get_running_loop(), **options)
    cast(Consumer, app.consumer).commit_limits = commit_limits
    return app
