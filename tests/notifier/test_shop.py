"""The example shop, on the whole pipeline."""

import runpy
import socket
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from prism_core.pb.pipeline_pb2 import ORIGIN_INGEST
from prism_dev.simulator.build import (
    DOLLAR,
    PAYER,
    address,
    make_block,
    memo,
    mint_to,
    sol_transfer,
    transaction,
)
from prism_dev.simulator.build import token_transfer as tokens
from prism_dev.simulator.evm.chain import digest
from prism_domain.events.webhooks import requests
from prism_domain.events.webhooks.filters import DEFAULT_TYPES
from prism_domain.store.blocks import decode_block
from prism_ops import watch
from prism_runtime.postgres.connection import connect
from tests.support import evm_blocks as evm
from tests.support.ingesting import GrowingChain, rig_on
from tests.support.receiver import LOOPBACK, Receiver
from tests.support.storing import through
from tests.support.tables import wait_complete
from tests.support.waiting import wait_for, wait_until_equal

EXAMPLE = [sys.executable, str(Path(__file__).parents[2] / "examples/shop.py")]
SHOP = address("shop")


def test_each_invoice_is_credited_once_through_a_reorg_a_crash_a_rebuild_and_a_replay(stack):
    place, path = Receiver(), stack.folder / "shop.db"
    watch.add(stack.settings, {SHOP: "till"}, None, None)
    webhook = place.subscribe(stack, ",".join(DEFAULT_TYPES))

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
        books(f"INSERT INTO invoices VALUES ('{number}', 'solana', '{SHOP}', 'native', 100, NULL)")
    with rig_on(stack, GrowingChain(100), finality_lag=1000) as rig:
        stack.start_pipeline()
        stack.start("notifier", WEBHOOK_PRIVATE_HOSTS=LOOPBACK)
        rig.start("grpc")
        rig.wait_subscribed()
        moved = paid("b")
        orphan = replace(make_block(101, [moved, paid("c")]), blockhash=address("orphan"))
        rig.node.announce(orphan)
        wait_until_equal(lambda: stack.count("events WHERE type = 'payment.confirmed'"), 2)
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
    assert books("SELECT count(*) FROM receipts") == [(5,)]


@pytest.fixture
def shop():
    """Its books, and what gives it events. Each comes twice, as a webhook's may."""
    example = runpy.run_path(EXAMPLE[1])
    with closing(sqlite3.connect(":memory:")) as books:
        books.executescript(example["TABLES"])

        def tell(events, *invoices):
            books.executemany("INSERT INTO invoices VALUES (?, ?, ?, ?, ?, NULL)", invoices)
            for event in events * 2:
                example["credit"](books, event)
            return {n for (n,) in books.execute("SELECT number FROM invoices WHERE paid_by > ''")}

        yield books, tell


def test_money_without_a_transfer_pays_once_even_if_a_payment_explains_it_later(till, shop):
    books, tell = shop
    minted = till.send(mint_to(PAYER, till.wallet, 40, DOLLAR), memo("a"))
    till.settle(till.block(minted, till.send(sol_transfer(PAYER, till.wallet, 9), memo("b"))))
    events = till.feed()
    for event in events:
        if event["type"] == "payment.finalized":
            event["data"]["replaces"] = "an unexplained entry"
    invoices = ("a", "solana", till.wallet, DOLLAR, 40), ("b", "solana", till.wallet, "native", 9)
    assert tell(events, *invoices) == {"a"}
    assert books.execute("SELECT asset, amount FROM receipts").fetchall() == [(DOLLAR, "40")]


def test_evm_invoices_are_paid_by_what_the_balances_show(till, shop):
    books, tell = shop
    wallets = coin, token, silent, unchecked = [digest(name, 40) for name in "abcd"]
    till.watch_evm(*wallets)
    logs = [evm.transfer(token, 100), evm.transfer(unchecked, 100)]
    paying = [evm.sent("coin", coin, 100), evm.sent("tokens", evm.COIN, logs=logs)]
    for height, transactions in enumerate([[], paying], 1):
        raw, paid = evm.block(1, height, transactions), bool(transactions)
        raw.header.origin = ORIGIN_INGEST
        through(till.stack, till.store, decode_block(till.rules, raw))
        till.observe_evm(raw.header, token, paid, **{evm.COIN: 98 * paid})
        till.observe_evm(raw.header, silent, paid, native=100 * paid)
    till.stack.query("UPDATE chains SET start = 1, observed_at = NULL")  # so no event waits
    invoices = [
        ("another chain", "evm-8453", coin, "native", 100),
        ("coin", "evm-1", coin, "native", 100),
        ("less a fee", "evm-1", token, evm.COIN, 100),
        ("what came", "evm-1", token, evm.COIN, 98),
        ("from a contract", "evm-1", silent, "native", 100),
        ("only logged", "evm-1", unchecked, evm.COIN, 100),
    ]
    assert tell(till.feed(), *invoices) == {"coin", "what came", "from a contract"}
    assert books.execute("SELECT count(*), sum(proven) FROM receipts").fetchall() == [(4, 3)]
