"""`prism`, with the fault that FAULT names put into the refractor at offset FAULT_OFFSET."""

import asyncio
import os
import time

from aiokafka.consumer.subscription_state import TopicPartitionState

from prism_cli.main import main
from prism_refractor import service
from prism_refractor.faust_app import Consumer, create_app
from prism_refractor.publish import BatchPublisher

FAULT, OFFSET = os.environ["FAULT"], int(os.environ.get("FAULT_OFFSET", 0))
publish, getmany, revoked = BatchPublisher.publish, Consumer.getmany, Consumer.on_partitions_revoked


async def faulty_publish(self, batch):
    if any(origin.offset == OFFSET for origin, _ in batch):
        if FAULT == "raise":
            raise RuntimeError("injected")
        if FAULT == "stall":
            print("stalled", flush=True)
            await asyncio.Event().wait()
    await publish(self, batch)


def is_first_time():
    first = not os.environ.get("FAILED")
    os.environ["FAILED"] = "1"  # which outlives starting over
    return first


async def faulty_getmany(self, **options):
    async for partition, message in getmany(self, **options):
        if FAULT == "stall":
            print(f"fetched {message.offset}", flush=True)
        if (FAULT, message.offset) == ("assert", OFFSET) and is_first_time():
            print(TopicPartitionState(None).position)
        if (FAULT, message.offset) != ("skip", OFFSET) or not is_first_time():
            yield partition, message


async def faulty_revoked(self, partitions):
    if FAULT == "rebalance" and partitions:
        print("hanging", flush=True)
        await asyncio.Event().wait()
    await revoked(self, partitions)


def faulty_create_app(*arguments):
    if FAULT == "slow start":
        print("starting", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.05)
    return create_app(*arguments)


service.create_app = faulty_create_app
BatchPublisher.publish = faulty_publish
Consumer.getmany = faulty_getmany
Consumer.on_partitions_revoked = faulty_revoked
main()
