"""What ingest reports around a break in its work."""

import time
from types import SimpleNamespace

import pytest

from prism_core.pb.pipeline_pb2 import Link, Position
from prism_ingest.condition import Condition
from prism_ingest.ledger import Ledger
from prism_runtime.health import Health


@pytest.mark.parametrize("interruption", ["Kafka", "a frozen process", "the source"])
def test_after_a_break_the_tables_must_reach_the_nodes_tip_before_all_is_well(
    monkeypatch, interruption
):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    source = SimpleNamespace(name="node", stall=30, may_be_quiet=False, node=None)
    source.trouble, source.streams = lambda: None, list
    position = Position(start=1, head=100, tip=100, links=[Link(height=100)])
    ledger, health = Ledger(position), Health(120)
    condition = Condition(source, ledger, health)
    condition.watchdog.has_progressed = True

    def after(seconds, working=True):
        for _ in range(int(seconds * 2)):
            clock.now += 0.5
            if working:
                health.beat(condition.loop)
            report = condition.report()
        return report

    assert not after(10).starting
    if interruption == "Kafka":
        after(7, working=False)
    elif interruption == "the source":
        health.lost("node", "it hung up", "solana")
        assert after(7).problems == ["the source has stopped: it hung up"]
        health.found("node", "solana")
    else:
        clock.now += 7
    after(0.5)  # it has yet to hear the node
    ledger.tip = ledger.head = 120
    ledger.links[120] = ledger.links.pop(100)
    assert after(1).starting
    reports = [after(0.5) for _ in range(20)]
    assert {report.published for report in reports} == {120}
    assert not reports[-1].starting
