"""`prism backfill`, and `prism status` and `prism accept-gap` on the gaps that it leaves."""

import json

import pytest

from prism_core import topics
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from tests.support.recorded import assert_truth_matches
from tests.support.tables import gaps, status, wait_complete
from tests.support.waiting import wait_for, wait_until_equal

CHAIN = SeededChain(seed=2, transactions_per_block=5, skip_rate=0.1)


def asked(node):
    return [params[0] for method, params in node.requests if method == "getBlock"]


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_killed_backfill_resumes_beside_live_ingest_and_extends_the_range_downwards(stack):
    tip, later = CHAIN.latest(1130), CHAIN.latest(1140)
    with SimulatedNode(CHAIN, tip=tip) as live, SimulatedNode(CHAIN, tip=tip) as archive:
        stack.start("ingest", START_SLOT=1120, **live.env("poll"))
        stack.start_pipeline()
        assert wait_complete(stack, tip)["complete_from"] == 1120
        command, env = ("backfill", "--from", 1000, "--to", 1119), archive.env("poll")

        archive.faults.rpc_delay = 0.05
        first = stack.start(*command, RPC_CONCURRENCY=1, **env)
        wait_for(lambda: len(asked(archive)) > 25)
        archive.faults.rate_limit_next = 10**6  # holds it mid-way
        first.wait_output("limits our rate (429)")
        first.kill()
        before = len(asked(archive))

        archive.faults.rpc_delay, archive.faults.rate_limit_next = 0, 2
        archive.faults.retry_after = 0.1
        live.advance(later)
        output = stack.run(*command, **env)

        assert "resuming an earlier run" in output
        assert "waiting 0.1 s" in output
        assert min(asked(archive)[before:]) > 1010
        wait_complete(stack, later)
        wait_until_equal(lambda: status(stack)["complete_from"], 1000)
    assert_truth_matches(stack, CHAIN, range(1000, later + 1))
    assert (status(stack)["start"], gaps(stack)) == (1120, [])


@pytest.mark.long
@pytest.mark.outside_ci
def test_what_the_node_lacks_is_reported_until_it_is_fetched_or_accepted(stack):
    slots = CHAIN.slots(1000, 1030)
    late, lost = [slot for slot in slots if slot - 1 in slots][3:12:8]
    skipped = next(slot for slot in range(1031, 1200) if not CHAIN.has_block(slot))
    command = ("backfill", "--from", 1000, "--to", skipped)
    with SimulatedNode(CHAIN, tip=1300) as node:
        stack.env |= node.env("poll")
        node.faults.hidden_slots = {late, lost}
        stack.start_pipeline()
        output = stack.run(*command, expect=1)
        assert f"Missing {late} to {late}: the node calls it skipped" in output
        assert output.count("Missing") == 2
        wait_until_equal(lambda: gaps(stack), [(late, late), (lost, lost)])
        wait_for(lambda: all("the node" in gap["reason"] for gap in status(stack)["gaps"]))
        assert f"gap               {late} to {late}: the node" in stack.run("status", expect=1)

        node.faults.hidden_slots = {lost}
        assert "Published 1 blocks" in stack.run(*command, expect=1)
        assert len(stack.records(topics.RAW)) == len(CHAIN.slots(1000, skipped)) - 1
        wait_until_equal(lambda: gaps(stack), [(lost, lost)])

    refused = stack.run("accept-gap", "--from", lost, "--to", 5000, "--reason", "x", expect=1)
    assert "not both in a gap" in refused
    stack.run("accept-gap", "--from", lost, "--to", lost, "--reason", "no archive has it")
    wait_complete(stack, CHAIN.latest(skipped))
    report = json.loads(stack.run("status", "--json"))
    assert (report["complete_from"], report["gaps"]) == (lost + 1, [])
    assert [gap["reason"] for gap in report["accepted_gaps"]] == ["no archive has it"]
    assert "solana.raw" in report["lag"]
