"""`prism verify` names each difference from the node, and repairs it."""

import pytest

from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from tests.support.recorded import assert_truth_matches
from tests.support.tables import publish, wait_complete

pytestmark = pytest.mark.long

CHAIN = SeededChain(seed=5, transactions_per_block=20, skip_rate=0.2)
SLOTS = CHAIN.slots(1000, 1020)
RANGE = ("--from", 1000, "--to", SLOTS[-1])


def test_each_difference_is_named_and_repair_leaves_the_true_rows(stack):
    stack.start_pipeline()
    publish(stack, *map(CHAIN.block, SLOTS))
    wait_complete(stack, SLOTS[-1])
    skipped = min(set(range(1000, SLOTS[-1])) - set(SLOTS))
    with SimulatedNode(CHAIN, tip=1100) as node:
        stack.env |= node.env("poll")
        assert f"Checked {len(SLOTS)} blocks: 0 differences" in stack.run("verify", *RANGE)

        def change(sql, slot):
            one = "(SELECT min(signature) FROM transactions WHERE slot = %s)"
            return stack.value(f"{sql} WHERE signature = {one} RETURNING signature", slot)

        missing = change("DELETE FROM transactions", SLOTS[1])
        altered = change("UPDATE transactions SET fee = 1", SLOTS[2])
        payer = stack.value(
            """UPDATE accounts SET lamports = 7
            WHERE pubkey = (SELECT min(pubkey) FROM accounts WHERE slot = %s) RETURNING pubkey""",
            SLOTS[-1],
        )
        for slot in (SLOTS[3], skipped):
            stack.query(
                "INSERT INTO memos VALUES (1, %s, now(), 999, 0, true, %s, 'x')", slot, "\x1b[2J"
            )
        underpaid = stack.value(
            """UPDATE asset_transfers SET received = 1
            WHERE id = (SELECT min(id) FROM asset_transfers WHERE slot = %s) RETURNING signature""",
            SLOTS[5],
        )
        stack.query("DELETE FROM blocks WHERE slot = %s", SLOTS[4])

        output = stack.run("verify", *RANGE, expect=1)
        assert f"{SLOTS[1]}: transactions {missing}: missing" in output
        assert f"{SLOTS[2]}: transactions {altered}: fee is 1, not" in output
        assert f"accounts {payer}: lamports is 7, not" in output
        assert f"{SLOTS[3]}: memos \\x1b[2J: not on the node" in output
        assert f"{skipped}: memos \\x1b[2J: not on the node" in output
        assert f"{SLOTS[4]}: the block is missing" in output
        assert f"{SLOTS[5]}: asset_transfers {underpaid}: received is 1, not" in output
        assert "7 differences in 7 blocks" in output

        assert "Repaired 7 of 7 blocks" in stack.run("verify", *RANGE, "--repair")
        assert_truth_matches(stack, CHAIN, range(1000, SLOTS[-1] + 1), timeout=0)
        wait_complete(stack, SLOTS[-1])


def test_a_sample_asks_for_few_blocks_and_what_cannot_be_checked_fails(stack):
    with SimulatedNode(SeededChain(1, 5, skip_rate=0), tip=2000) as node:
        stack.env |= node.env("poll")
        output = stack.run("verify", "--from", 1000, "--to", 2000, "--sample", 3, expect=1)
        assert output.count("the block is missing") == 3
        assert sum(method == "getBlock" for method, _ in node.requests) == 3

        node.faults.hidden_slots = {1500}
        output = stack.run("verify", "--from", 1500, "--to", 1500, expect=1)
        assert "1500: not checked" in output
        assert "past the node's tip" in stack.run("verify", "--from", 1, "--to", 2001, expect=1)
