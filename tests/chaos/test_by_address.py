"""FOLLOW=wallets under faults. SEED, ROUNDS and ONLY choose the schedule."""

import os
from random import Random

import pytest

from tests.chaos.by_address import DECODED, FAULTS, following
from tests.chaos.run import schedule

SEED, ROUNDS = (int(os.environ.get(name, given)) for name, given in [("SEED", 1), ("ROUNDS", 3)])
KINDS = os.environ.get("ONLY", "").split() or list(FAULTS)


@pytest.mark.outside_ci
@pytest.mark.timeout(600 * ROUNDS + 600)
def test_whatever_goes_wrong_it_has_the_money_of_a_store_that_reads_every_block(servers, tmp_path):
    with following(servers, tmp_path, Random(SEED), SEED) as world:
        world.reach("complete_through")
        for name in schedule(SEED, ROUNDS * len(KINDS), KINDS):
            print(world.node.tip, world.evm.tip, world.stack.env["STREAM_MODE"], name, flush=True)
            FAULTS[name](world)
            world.pay_both()
            world.flow(3)
            if world.random.random() < 0.5:  # else the next falls into the recovery
                world.reach("stored_through")

        unended = "SELECT 1 FROM invoices WHERE ended_at IS NULL"
        world.wait(lambda: not any(s.query(unended) for s in world.pair.both), "the invoices")
        through = world.reach("complete_through")
        world.reach("final_through", world.pair.chain)
        world.wait(lambda: all(s["healthy"] for s in world.status().values()), "health")
        found = world.pair.wait_same(through, DECODED)

        assert found["invoices"] == set(world.orders.items())
        assert len(found["events"]) == len(world.sent) and not found["unexplained"]
        assert all(found[table] for table in DECODED) and world.claims > len(KINDS)
        assert {status["proof"] for status in world.status().values()} == {"by address"}
