"""The refractor's producer, read back by the other client."""

import asyncio
import random

import pytest
from aiokafka.client import AIOKafkaClient

from prism_core import topics
from prism_decode.packed import Packed
from prism_refractor.producer import Producer
from prism_runtime.kafka.clients import Publisher, scan


def send(settings, records):
    async def run():
        producer = Producer(settings, pytest.fail)
        await producer.send(records)
        await producer.close()

    asyncio.run(run())


def read(stack, topic):
    return [m for batch in scan(stack.settings, topic.name(stack.name)) for m in batch]


def test_a_round_takes_one_request_and_each_key_goes_where_the_other_client_puts_it(
    stack, monkeypatch
):
    requests, real = [], AIOKafkaClient.send
    monkeypatch.setattr(AIOKafkaClient, "send", lambda *a: requests.append(a) or real(*a))
    records = [Packed(f"key {n}".encode(), b"value") for n in range(50)]
    send(stack.settings, {topics.MEMO: records, topics.SUCCESS: records})
    publisher = Publisher(stack.settings)
    for record in records:
        publisher.send(topics.FAILED, record.key.decode(), record.value)
    publisher.flush()

    memos, successes, theirs = (
        [(m.key(), m.partition()) for m in read(stack, topic)]
        for topic in (topics.MEMO, topics.SUCCESS, topics.FAILED)
    )
    assert len(requests) == 1
    assert memos == successes == theirs
    assert len(theirs) == 50 and {partition for _, partition in theirs} == {0, 1}


def test_more_than_a_batch_holds_stays_in_order_under_every_codec(stack):
    sent, noise = [], random.Random(1)
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        values = [noise.randbytes(size) for size in (10, 500_000, 950_000, 10)]
        settings = stack.settings.model_copy(update={"kafka_compression": codec})
        send(settings, {topics.DECODED: [Packed(b"one key", value) for value in values]})
        sent += values
    assert [message.value() for message in read(stack, topics.DECODED)] == sent
