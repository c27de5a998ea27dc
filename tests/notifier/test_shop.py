"""The example shop, on the whole pipeline."""

import socket
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import httpx

from prism_dev.simulator.build import PAYER, address, make_block, memo, sol_transfer, transaction
from prism_dev.simulator.build import token_transfer as tokens
from prism_domain.events.webhooks import requests
from prism_ops import watch
from prism_runtime.postgres.connection import connect
from tests.support.ingesting import GrowingChain, rig_on
from tests.support.receiver import LOOPBACK, Receiver
from tests.support.tables import wait_complete
from tests.support.waiting import wait_for, wait_until_equal

EXAMPLE = [sys.executable, str(Path(__file__).parents[2] / "examples/shop.py")]
SHOP = address("shop")


def test_each_invoice_is_credited_once_through_a_reorg_a_crash_a_rebuild_and_a_replay(stack):
    place, path = Receiver(), stack.folder / "shop.db"
    watch.add(stack.settings, {SHOP: "till"}, None, None)
    webhook = place.subscribe(stack, "payment.finalized")

    def open_shop():
        shop = stack.start(path, place.port, program=EXAMPLE, WEBHOOK_SECRET=place.secrets["/"])
        with socket.socket() as probe:
            wait_for(lambda: not probe.connect_ex((LOOPBACK, place.port)), "the shop")
        return shop

    def books(sql):
        with closing(sqlite3.connect(path)) as connection, connection:
            return connection.execute(sql).fetchall()

    def paid(number, amount=100, call=sol_transfer):
        return transaction(call(PAYER, SHOP, amount), memo(number))

    def attempts():
        return stack.value("SELECT sum(attempt_count) FROM deliveries WHERE state = 'delivered'")

    shop = open_shop()
    for number in "abcde":
        books(f"INSERT INTO invoices VALUES ('{number}', '{SHOP}', 'SOL', '100', NULL)")
    with rig_on(stack, GrowingChain(100), finality_lag=1000) as rig:
        stack.start_pipeline()
        stack.start("notifier", WEBHOOK_PRIVATE_HOSTS=LOOPBACK)
        rig.start("grpc")
        rig.wait_subscribed()
        moved = paid("b")
        orphan = replace(make_block(101, [moved, paid("c")]), blockhash=address("orphan"))
        rig.node.announce(orphan)
        wait_until_equal(lambda: stack.count("events"), 4)
        shop.kill()
        rig.chain.append([paid("a"), paid("a"), moved, paid("d", 99), paid("e", call=tokens)], 1)
        last = rig.chain.append()
        rig.confirm()
        wait_complete(stack, last)
        rig.node.finalize(last)
        wait_for(lambda: stack.count("webhooks WHERE failures > 0"), "a failure")
        open_shop()
        wait_until_equal(lambda: stack.count("deliveries WHERE state = 'delivered'"), 5)

        events, before = stack.count("events"), attempts()
        stack.run("rebuild")
        with connect(stack.settings) as connection:
            requests.replay(connection, webhook, stack.value("SELECT min(made_at) FROM events"))
        wait_until_equal(attempts, before + 5)
        assert stack.count("events") == events
        assert httpx.post(place.url(), json={"type": "payment.finalized"}).status_code == 401

    assert books("SELECT number FROM invoices WHERE paid_by IS NOT NULL") == [("a",), ("b",)]
    assert books("SELECT count(*), count(invoice) FROM payments") == [(5, 2)]
