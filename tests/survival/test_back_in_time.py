"""PostgreSQL goes back in time under the services, as in a failover to a replica that lagged."""

import socket

from prism_dev.simulator.build import make_block, memo, transaction
from prism_dev.simulator.solana.traffic import MERCHANTS
from prism_runtime.postgres.connection import connect
from tests.support.freezing import snapshot_of
from tests.support.health import wait_healthy
from tests.support.receiver import Receiver
from tests.support.recorded import assert_truth_matches
from tests.support.serving import get
from tests.support.tables import publish, wait_complete
from tests.support.waiting import wait_for, wait_until_equal

WALLET = MERCHANTS[0]
TABLES = ("transactions", "failed_transactions", "memos", "asset_transfers")


def test_all_that_came_since_is_stored_again_and_a_wallet_added_since_gets_its_events(system):
    stack, node = system.stack, system.node
    with Receiver() as receiver:
        receiver.subscribe(stack, "payment.finalized")
        go_back = snapshot_of(system.postgres)
        stack.run("watch", "add", WALLET)
        since = wait_for(lambda: get(system.http, f"/api/watch/{WALLET}")["watched_from"])
        publish(stack, make_block(100, [transaction(memo("imported"))]))  # which no node has
        imported = "SELECT memo FROM memos WHERE slot = 100"
        wait_for(lambda: stack.query(imported), "the imported block")
        wait_complete(stack, since + 5)

        go_back()
        paid, last, tip = set(), since - 1, node.tip
        while len(paid) < 2 or last < tip + 15:
            for slot in node.chain.slots(last := last + 1, last):
                rows = node.chain.truth(slot)["asset_transfers"]
                paid |= {row["signature"] for row in rows if row["destination_owner"] == WALLET}
        wait_complete(stack, last)
        wait_until_equal(lambda: paid - {e["data"]["signature"] for e in receiver.events()}, set())
    assert stack.query(imported) == [{"memo": "imported"}]
    assert_truth_matches(stack, node.chain, range(1001, last + 1), TABLES)
    assert wait_healthy(system.http)["complete_from"] == 1001
    assert system.writer.metric("indexer_blocks_lost_total") == 0  # the topics still held them


def test_a_connection_whose_packets_are_dropped_does_not_wait_for_liveness(system):
    with connect(system.stack.settings) as connection:
        with socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as own:
            milliseconds = own.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT)
        assert 0 < milliseconds < system.stack.settings.liveness_seconds * 1000 / 2
