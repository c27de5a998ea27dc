"""Which block ingest reports as due in the tables."""

import time
from types import SimpleNamespace

import pytest

from prism_core.pb.pipeline_pb2 import Link, Position
from prism_ingest.events import Tip, apply
from prism_ingest.status import ChainStatus
from prism_ingest.tracker import Tracker
from prism_runtime.health import Health


@pytest.fixture
def ingest(monkeypatch):
    """At work on a position that was restored from the tables, and so has no links."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    source = SimpleNamespace(name="node", stall=30, may_be_quiet=False, node=None)
    source.trouble, source.streams = lambda: None, list
    tracker, health = Tracker(Position(start=1, head=100, tip=100)), Health(120)
    condition = ChainStatus(source, tracker, health)
    condition.watchdog.has_progressed = True

    def after(seconds, working=True):
        for _ in range(int(seconds * 2)):
            clock.now += 0.5
            if working:
                health.beat(condition.loop)
            report = condition.report()
        return report

    def publish(height):
        tracker.tip = tracker.head = height
        tracker.links[height] = Link(height=height)

    assert not after(10).starting
    return SimpleNamespace(
        clock=clock, tracker=tracker, health=health, after=after, publish=publish
    )


@pytest.mark.parametrize("interruption", ["Kafka", "a frozen process", "the source"])
def test_after_a_break_the_tables_must_reach_the_nodes_tip_before_all_is_well(ingest, interruption):
    if interruption == "Kafka":
        ingest.after(7, working=False)
    elif interruption == "the source":
        ingest.health.lost("node", "it hung up", "solana")
        assert ingest.after(7).problems == ["the source has stopped: it hung up"]
        ingest.health.found("node", "solana")
    else:
        ingest.clock.now += 7
    ingest.publish(101)  # from a replay, which says nothing of how far the chain has gone
    report = ingest.after(3)
    assert (report.starting, report.HasField("published")) == (True, False)
    apply(ingest.tracker, [Tip(120, heard_at=ingest.clock.now)])
    ingest.publish(120)
    assert ingest.after(0.5).starting
    reports = [ingest.after(0.5) for _ in range(20)]
    assert {report.published for report in reports} == {120}
    assert not reports[-1].starting


def test_a_block_that_reached_ingest_late_has_less_time_to_reach_the_tables(ingest):
    ingest.publish(101)
    ingest.after(10)
    ingest.tracker.tip = 102
    ingest.after(7)
    ingest.publish(102)
    assert ingest.after(0.5).published == 101
    assert ingest.after(1).published == 102
