"""What happens to a batch of raw messages before any of them may be acknowledged."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from confluent_kafka import Consumer, TopicPartition

from prism_core import topics
from prism_core.chain import SOLANA, chain_name
from prism_core.errors import PrismError
from prism_core.pb.evm_pb2 import Block
from prism_core.pb.pipeline_pb2 import DeadLetter, RawChunk
from prism_decode.chunks import Origin
from prism_decode.packed import in_rounds
from prism_decode.records import Record
from prism_decode.refract import Refractor
from prism_domain.journal import report_loss
from prism_domain.store.readback import read_earlier
from prism_refractor.holds import Holds
from prism_refractor.outage import patiently
from prism_refractor.producer import Producer
from prism_refractor.rules_in_force import RulesInForce
from prism_runtime import metrics
from prism_runtime.kafka.clients import (
    TIMEOUT,
    Interrupted,
    Publisher,
    consumer_config,
    group_id,
    scan,
)
from prism_runtime.kafka.consume_loop import committed
from prism_runtime.kafka.offsets import offsets_in
from prism_runtime.service import Service

LOOP = "the refractor's consumer"

Messages = Sequence[tuple[Origin, bytes]]
log = logging.getLogger(__name__)


class BatchPublisher:
    def __init__(self, service: Service, holds: Holds) -> None:
        self._service, self._settings, self._holds = service, service.settings, holds
        self._group = group_id(self._settings, topics.RAW)
        self.producer = Producer(self._settings, partial(service.health.waits_for_kafka, LOOP))
        rules = RulesInForce(service)
        self._refractor = Refractor(rules.of, self._read_earlier, decoders=True, packed=True)
        self._next: dict[tuple[str, int], int] = {}

    async def publish(self, batch: Messages) -> None:
        """Returns once Kafka has all that the batch gives. After an error, do not call it again."""
        records, decoded, chains = await asyncio.to_thread(self._decode, batch)
        rows, manifests = in_rounds(records)
        await self.producer.send(rows)
        await self.producer.send(manifests)

        metrics.TX_REFRACTED.inc(decoded)
        for _, block in records if chains != {chain_name(SOLANA)} else ():
            if isinstance(block, Block):
                odd = block.oddities + block.left_out
                metrics.ODDITIES.labels(chain_name(block.chain_id)).inc(odd)
        if topics.DLQ in rows:
            letters = _letters(records)
            metrics.DEAD_LETTERS.inc(len(letters))
            log.warning("dead letters: %d; the first: %s", len(letters), _describe(letters[0]))

    def _decode(self, batch: Messages) -> tuple[list[Record], int, set[str]]:
        """The records, how many transactions gave them, and their chains. It may wait for Kafka."""
        by_chain = defaultdict[str, list[tuple[Origin, bytes]]](list)
        for origin, value in batch:
            self._account_for_jump(origin)
            by_chain[self._holds.chain_of(origin, value)].append((origin, value))
        records: list[Record] = []
        decoded = 0
        for chain, messages in by_chain.items():
            own = [] if chain in self._holds.chains else self._refract(chain, messages)
            if chain in self._holds.chains:
                self._holds.leave(origin for origin, _ in messages)
            else:
                records += own
                decoded += self._refractor.decoded
        return records, decoded, set(by_chain)

    def _refract(self, chain: str, messages: Messages) -> list[Record]:
        """Holds the chain if these take it above the limit."""
        refractor = self._refractor
        refractor.decoded = refractor.undecodable = 0
        records: list[Record] = []
        for origin, value in messages:
            records += refractor.feed(value, origin)
        if excess := self._holds.excess(chain, refractor.decoded, refractor.undecodable):
            self._holds.hold(chain, f"{excess}; the last: {_describe(_letters(records)[-1])}")
        return records

    def _account_for_jump(self, origin: Origin) -> None:
        """Every offset before this one is finished, by this process or another, or reported."""
        place = origin.topic, origin.partition
        expected = self._next.get(place, 0)
        if origin.offset > expected:
            partition = TopicPartition(*place)
            done, oldest = patiently(self._service, lambda: self._ask_kafka(partition))
            if missed := range(max(expected, done), origin.offset):
                if oldest < origin.offset:
                    raise self._passed_over(*place, missed)
                report_loss(Publisher(self._settings), self._group, *place, missed)
        self._next[place] = origin.offset + 1

    def _passed_over(self, topic: str, partition: int, missed: range) -> PrismError:
        """Faust drops what it has fetched when a frozen broker upsets a rebalance."""
        what = f"offsets {missed[0]} to {missed[-1]} of {topic}[{partition}]"
        if patiently(self._service, lambda: any(scan(self._settings, topic, {partition: missed}))):
            return Interrupted(f"the consumer passed over {what}")
        return PrismError(f"{what} hold no record; it must be neither compacted nor transactional")

    def _ask_kafka(self, partition: TopicPartition) -> tuple[int, int]:
        """The group's committed offset (0 if none), and the oldest that is still held."""
        with closing(Consumer(consumer_config(self._settings, self._group))) as consumer:
            (offset,) = committed(consumer, [(partition.topic, partition.partition)]).values()
            return offset or 0, offsets_in(consumer, partition, TIMEOUT).start

    def _read_earlier(self, origin: Origin, last: RawChunk) -> Messages:
        found = patiently(self._service, lambda: read_earlier(self._settings, origin, last))
        if len(found) < last.chunk_index:
            log.warning("block %d stays incomplete: part of it is not in Kafka", last.block.height)
        return found


def _letters(records: list[Record]) -> list[DeadLetter]:
    return [m for topic, m in records if topic is topics.DLQ and isinstance(m, DeadLetter)]


def _describe(letter: DeadLetter) -> str:
    return f"{letter.topic}[{letter.partition}] offset {letter.offset}: {letter.reason}"
