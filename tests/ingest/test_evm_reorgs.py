"""The walk back by parent hash, where it meets blocks whose hashes are no longer kept."""

import asyncio

import pytest

from prism_core.errors import FatalError
from prism_core.pb import pipeline_pb2 as pb
from prism_ingest.sources.evm import find_orphans
from prism_ingest.tracker import Tracker
from prism_nodes.block import Skipped
from prism_nodes.evm_json import Header


def name(height, fork=0):
    return f"0x{fork:032x}{height:032x}"


async def canonical(height):
    return Header(hex(height), name(height), name(height - 1))


def orphans_below(final):
    """Block 9 is of another fork, as its parent was; 10 and 11 are owed, and 12 is canonical."""
    links = [
        pb.Link(height=9, parent=8, hash=name(9, 1), parent_hash=name(8, 1)),
        pb.Link(height=12, parent=11, hash=name(12), parent_hash=name(11), final=final),
    ]
    saved = pb.Position(chain_id=1, start=1, head=12, links=links, gaps=[pb.Gap(first=10, last=11)])
    return asyncio.run(find_orphans(Tracker(saved), asyncio.run(canonical(13)), canonical))


def test_an_orphan_whose_parent_repair_has_replaced_and_finalized_is_withdrawn():
    assert orphans_below(final=True) == {9: name(9, 1)}


def test_without_finality_a_reorg_past_the_oldest_kept_hash_stops_the_chain():
    with pytest.raises(FatalError, match="reaches below block 9"):
        orphans_below(final=False)


@pytest.mark.parametrize(("stored", "orphans"), [([7, 8], []), ([7, 8, 9], [9])])
def test_a_height_that_the_chain_skips_is_no_reorg_unless_a_block_is_stored_there(stored, orphans):
    async def skipping(height):
        if height == 9:
            raise Skipped
        return Header(hex(height), name(height), name(8 if height == 10 else height - 1))

    links = [pb.Link(height=h, parent=h - 1, hash=name(h), parent_hash=name(h - 1)) for h in stored]
    tracker = Tracker(pb.Position(chain_id=1, start=1, head=stored[-1], links=links))
    assert list(asyncio.run(find_orphans(tracker, asyncio.run(skipping(10)), skipping))) == orphans
