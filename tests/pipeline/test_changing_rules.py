"""A wallet leaves the list and another joins it, and then the past is decoded again."""

import pytest

from prism_dev.simulator.build import SOL, address, sol_transfer, transaction
from tests.support.ingesting import GrowingChain, rig_on
from tests.support.serving import get, serve
from tests.support.tables import gaps, snapshot, status, wait_complete
from tests.support.waiting import wait_for, wait_until_equal

STAYS, LEAVES, JOINS, NEVER, PAYER = map(address, ("stays", "leaves", "joins", "never", "payer"))


@pytest.mark.long
@pytest.mark.outside_ci
def test_each_range_covers_what_was_looked_for_and_no_command_costs_a_wallet_its_rows(stack):
    with rig_on(stack, GrowingChain(100)) as rig, serve(stack) as http:

        def pay_all(blocks):
            for _ in range(blocks):
                wallets = (STAYS, LEAVES, JOINS, NEVER)
                last = rig.chain.append(
                    [transaction(sol_transfer(PAYER, w, 2 * SOL)) for w in wallets]
                )
            rig.confirm()
            wait_complete(stack, last)

        def claim(wallet):
            page = get(http, "/api/payments", to=wallet)
            return page["total"], page["complete_from"], page["complete_through"]

        refractor = stack.start("refractor", WATCH_ADDRESSES=f"{STAYS},{LEAVES}").wait_ready()
        stack.start("writer")
        rig.start("websocket")
        rig.wait_subscribed()
        pay_all(6)
        start = status(stack)["complete_from"]
        refractor.stop()
        later = {"WATCH_ADDRESSES": f"{STAYS},{JOINS}", "LARGE_TRANSFER_SOL": 5}
        stack.start("refractor", **later).wait_ready()
        pay_all(2)
        assert [claim(wallet) for wallet in (STAYS, LEAVES, JOINS, NEVER)] == [
            *((8, start, 108), (6, start, 106), (2, 107, 108), (0, None, None)),
        ]

        # None of these is told the rules.
        stack.env |= rig.node.env("poll")
        span = ("--from", 101, "--to", 108)
        stack.query("UPDATE asset_transfers SET amount = 1 WHERE slot = 102")
        assert "2 differences in 1 blocks" in stack.run("verify", *span, "--repair")
        assert (claim(LEAVES), stack.count("large_transfers")) == ((6, start, 106), 12)

        backfill = stack.start("backfill", "--from", 104, "--to", 106)

        def extended():
            assert (status(stack)["complete_through"], gaps(stack)) == (108, [])
            return claim(JOINS) == (5, 104, 108)

        wait_for(extended)
        assert (backfill.wait_exit(), stack.count("large_transfers")) == (0, 6)
        assert "The chain is solana" in backfill.output

        stack.run("rebuild", "--from-raw")
        wait_until_equal(lambda: claim(JOINS), (8, start, 108))
        assert [claim(wallet) for wallet in (LEAVES, NEVER)] == [(8, start, 108), (0, None, None)]
        assert "0 differences" in stack.run("verify", *span)
    assert stack.count("large_transfers") == 0

    rows = snapshot(stack)
    stack.env["DATABASE_URL"] = stack.new_database()
    stack.run("rebuild")
    assert {table: len(found) for table, found in snapshot(stack).items()} == {
        table: len(found) for table, found in rows.items()
    }
    assert status(stack)["complete_through"] == 108
