"""Under FOLLOW=wallets, empty blocks go out together, and nothing that is awaited waits."""

import asyncio
from types import SimpleNamespace

from prism_core.pb.pipeline_pb2 import Position, RawBlock
from prism_ingest import publishing
from prism_ingest.events import Final
from prism_ingest.saving import PositionSaver
from prism_nodes.block import SourceBlock


def block(height, *transactions):
    links = {"parent": height - 1, "hash": f"h{height}", "parent_hash": f"h{height - 1}"}
    return SourceBlock(RawBlock(height=height, **links), transactions)


def steps_after_each(monkeypatch, events):
    """How many events each step took, for the steps that each event set off, and then the stop."""
    monkeypatch.setattr(publishing, "_GATHER_SECONDS", 3600)
    steps, found = [], []

    async def step(taken):
        steps.extend([len(taken)] if taken else [])

    async def run():
        saver = PositionSaver("solana", "position")
        tracker = saver.resume(Position(start=1), {})
        publisher = publishing.BlockPublisher(tracker, saver, SimpleNamespace(), bool, list, True)
        publisher._step = step
        running = asyncio.create_task(publisher.run())
        for event in events:
            await publisher.put(event)
            await publisher._queue.join()
            found.append(steps.pop() if steps else 0)
        publisher.close()
        await running

    asyncio.run(run())
    return [*found, *steps]


def test_a_block_with_a_transaction_and_its_finality_take_the_waiting_ones_along(monkeypatch):
    events = [block(1), block(2), block(3, (0, b"paid")), block(4), Final(2), Final(3), Final(4)]
    assert steps_after_each(monkeypatch, [*events, block(5)]) == [0, 0, 3, 0, 0, 3, 0, 0, 2]
