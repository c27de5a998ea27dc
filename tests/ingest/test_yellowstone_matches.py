"""Under which filter a block came, for the orders in which servers send its parts."""

import pytest

from prism_core.pb import geyser_pb2 as pb
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_ingest.events import LateTransaction
from prism_ingest.sources.yellowstone_matches import Matched, Matches
from prism_ingest.sources.yellowstone_versions import Versions
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError


def tx(name, slot, index=0):
    return pb.SubscribeUpdate(
        filters=[f"{name}.0"], transaction={"slot": slot, "info": {"index": index}}
    )


def meta(name, slot):
    return pb.SubscribeUpdate(filters=[f"{name}"], block_meta={"slot": slot})


def status(name, slot, level):
    return pb.SubscribeUpdate(filters=[f"{name}"], slot={"slot": slot, "status": level})


def read(*updates, patient=False):
    matches = Matches(patient)
    return [
        event
        for update in updates
        for event in matches.take(update.WhichOneof("update"), update, update.SerializeToString())
    ]


@pytest.mark.parametrize(
    ("updates", "whole"),
    [
        ([tx(0, 2), meta(0, 2)], True),
        ([tx(0, 2), meta(1, 2)], False),
        ([meta(1, 2)], False),  # the old filter may have matched nothing
        ([status(1, 2, pb.PROCESSED), tx(1, 2), meta(1, 2)], True),
        ([status(1, 2, pb.CONFIRMED), meta(1, 2)], False),
        ([status(0, 2, pb.CONFIRMED), status(1, 3, pb.PROCESSED), meta(1, 2)], False),
        ([tx(0, 2), meta(1, 1), tx(1, 2), meta(1, 2), meta(1, 2)], True),  # a replay, then the rest
    ],
)
def test_a_block_is_whole_only_if_its_filter_was_in_force_before_it_began(updates, whole):
    first, *_, last = read(meta(0, 1), *updates)
    assert (first.is_whole, last.block.header.height, last.is_whole) == (False, 2, whole)
    assert len(last.block.transactions) == any(each.HasField("transaction") for each in updates)


def test_a_block_that_awaits_late_transactions_is_not_whole_if_the_filter_changes_meanwhile():
    events = read(meta(0, 1), meta(0, 2), tx(0, 2), meta(0, 3), tx(1, 3), patient=True)
    assert [(e.is_whole, len(e.block.transactions)) for e in events[1:]] == [(True, 1), (False, 0)]


def test_a_late_transaction_is_reported_though_it_comes_under_the_next_filter():
    events = read(meta(0, 1), meta(0, 2), tx(1, 2), *(meta(1, slot) for slot in range(3, 13)))
    assert [e.header.height for e in events if isinstance(e, LateTransaction)] == [2]


def test_an_account_that_a_replay_shows_is_needed_by_the_later_blocks_of_that_replay():
    versions = Versions(1, frozenset())

    def judged(name, slot):
        block = SourceBlock(RawBlock(height=slot, parent=slot - 1), [])
        return [each.header.rules_version for each in versions.judge(Matched(block, name, name))]

    versions.require(2, frozenset({"wallet"}))
    assert judged(0, 5) == judged(0, 6) == []
    versions.require(2, frozenset({"wallet", "its account"}), since=5)
    assert judged(1, 5) == judged(1, 6) == []
    assert versions.replay_from(5) == 4
    assert judged(2, 5) == judged(2, 6) == [2]


def test_a_provider_that_names_no_filter_is_refused():
    with pytest.raises(SourceError, match="does not name the filter"):
        read(pb.SubscribeUpdate(block_meta={"slot": 1}))
