"""`prism dlq` lists, retries and dismisses dead letters."""

import json

import pytest

from prism_core import topics
from prism_core.pb.pipeline_pb2 import DeadLetter
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_runtime.kafka.clients import Publisher
from tests.support.recorded import assert_truth_matches
from tests.support.tables import status, wait_complete
from tests.support.waiting import wait_until_equal

pytestmark = pytest.mark.long

CHAIN = SeededChain(seed=4, transactions_per_block=10, skip_rate=0)


def test_dead_letters_stay_listed_until_they_are_retried_or_dismissed(stack):
    with SimulatedNode(CHAIN, tip=1100) as node:
        stack.env |= node.env("poll")
        node.faults.null_meta_slots = {1002, 1004}
        stack.start_pipeline()
        stack.run("backfill", "--from", 1000, "--to", 1005, expect=1)
        publisher = Publisher(stack.settings)
        publisher.send(topics.RAW, "stray", b"\xff not a chunk")
        hostile = DeadLetter(topic="t\x1b[2J", tx_index=-1, reason="'; --\n\x1b]0;x\x07\u202e")
        publisher.send(topics.DLQ, "0", hostile.SerializeToString())
        publisher.flush()
        wait_complete(stack, 1001)
        wait_until_equal(lambda: stack.count("blocks"), 6)
        wait_until_equal(lambda: stack.value("SELECT count(DISTINCT height) FROM dead_letters"), 2)
        strays = "SELECT count(*) FROM dead_letters WHERE height IS NULL"
        wait_until_equal(lambda: stack.value(strays), 2)

        lines = stack.run("dlq", "list").splitlines()
        assert [line.split(" index")[0] for line in lines[:2]] == ["solana 1002", "solana 1004"]
        assert len(lines) == 4
        assert all(line.isprintable() for line in lines)
        *letters, note = stack.run("dlq", "list", "--json", "--limit", 1).splitlines()
        assert [json.loads(letter)["height"] for letter in letters] == [1002]
        assert "raise --limit" in note

        node.faults.null_meta_slots = {1004}
        output = stack.run("dlq", "retry", expect=1)
        assert "solana 1002: whole now" in output
        assert "solana 1004: still fails" in output
        assert "1 dead letters resolved, 3 left" in output
        assert wait_complete(stack, 1003)["complete_through"] == 1003

        assert "Dismissed 2" in stack.run("dlq", "dismiss")
        assert status(stack)["dead_letters"] == 1
        node.faults.null_meta_slots = set()
        stack.run("dlq", "retry")

    stack.run("rebuild")
    assert stack.run("dlq", "list") == "No dead letters.\n"
    assert_truth_matches(stack, CHAIN, range(1000, 1006), timeout=0)
    assert wait_complete(stack, 1005)["dead_letters"] == 0
