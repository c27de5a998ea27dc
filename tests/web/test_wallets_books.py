"""A wallet's own view, on a server that wants a key even for reading."""

import csv
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from prism_dev.simulator import build
from prism_dev.simulator.build import EPOCH, PAYER, SOL, address, memo, sol_transfer, token_transfer
from prism_dev.simulator.solana.addresses import token_account
from prism_domain.store.blocks import decode_block
from prism_domain.store.store import Store
from prism_runtime.postgres.connection import connect
from tests.support import evm_blocks as evm
from tests.support.admin_page import HOSTILE, KEY, polled, press, sound, told, visit
from tests.support.books import Books
from tests.support.browser import figure, panel, shows
from tests.support.serving import serve
from tests.support.storing import finalize, through

READER = "reading-key-0123456789"
SHOP, IDLE = address("shop"), address("idle")
USDC = "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v"


@pytest.fixture(scope="module")
def books(shared_stack):
    env = {"API_KEYS": READER, "KAFKA_BOOTSTRAP_SERVERS": "", "ADMIN_KEYS": KEY}
    with connect(shared_stack.settings) as connection, serve(shared_stack, **env) as http:
        books = Books(shared_stack, Store(connection, 1000), http)
        books.watch(SHOP, IDLE)
        shared_stack.query("UPDATE watched_addresses SET label = %s", HOSTILE)
        yield books


def open_wallet(page, books, place):
    page.add_init_script(f"sessionStorage.setItem('prism-api-key', '{READER}')")
    visit(page, books.http, f"wallet/{place}", key=None)


def test_balances_a_chart_and_a_statement_with_its_file(page, books, monkeypatch):
    def pay(*calls, days_ago=0, **options):
        monkeypatch.setattr(build, "EPOCH", EPOCH - days_ago * 86_400)
        return books.block(books.send(*calls, **options))

    pay(sol_transfer(PAYER, SHOP, 5 * SOL), days_ago=3)
    paid = pay(sol_transfer(PAYER, SHOP, 2 * SOL), memo(HOSTILE), days_ago=2)
    pay(sol_transfer(SHOP, PAYER, SOL), payer=SHOP, days_ago=1)
    books.held[token_transfer(PAYER, SHOP, 1, USDC).moves[0].source] = 2**60
    last = pay(token_transfer(PAYER, SHOP, 2**53 + 1, USDC))
    tokens = USDC, token_account(SHOP, USDC)
    books.observe(SHOP, tokens)
    open_wallet(page, books, SHOP)
    statement, balances = panel(page, "Statement"), panel(page, "Balances")
    expect(page.get_by_role("heading", level=1)).to_contain_text(HOSTILE)
    for text in ("5.999995 SOL", "at least 9,007,199,254.740993 USDC", "through slot 103"):
        expect(balances).to_contain_text(text)
    for text in (HOSTILE, "\N{MINUS SIGN}1.000005 SOL", "It adds up to the node's"):
        expect(statement).to_contain_text(text)
    expect(panel(page, "Balance over time")).to_contain_text("Highest 7 SOL")
    expect(statement).not_to_contain_text("Finalized")
    sound(page, "wallet")

    day = f"{datetime.fromtimestamp(paid.block_time, UTC):%F}"
    for end in ("From (UTC)", "Through (UTC)"):
        page.get_by_label(end).fill(day)
    finalize(books.store, last.slot, last.blockhash)
    pay(sol_transfer(PAYER, SHOP, SOL))
    books.observe(SHOP, tokens)
    expect(balances).to_contain_text("6.999995 SOL")
    expect(statement).to_contain_text("Finalized")
    press(page, "Show")
    page.reload()
    expect(figure(statement, "Opening")).to_have_text("5 SOL")
    expect(figure(statement, "Closing")).to_have_text("7 SOL")
    with page.expect_download() as saving:
        press(page, "Download CSV")
    told(page, "It is complete.")
    rows = csv.DictReader(saving.value.path().read_text("utf-8-sig").splitlines())
    assert [int(row["balance"]) // SOL for row in rows] == [5, 7, 7]

    page.route("**/*format=csv*", lambda route: route.fulfill(body="kind\r\nopening\r\n"))
    press(page, "Download CSV")
    told(page, "cut short")

    page.get_by_label("Through (UTC)").fill("2999-01-01")
    page.get_by_label("Asset").select_option(label="USDC")
    expect(figure(statement, "Closing")).to_have_text("at least 9,007,199,254.740993 USDC")
    expect(statement).to_contain_text("Not complete It ends after the reconciled range.")
    polled(page, "/balances")
    expect(page.get_by_label("Asset")).to_have_value(USDC)


def test_what_is_not_known_is_never_zero(page, books):
    books.block()
    open_wallet(page, books, IDLE)
    expect(panel(page, "Balances")).to_contain_text("Not known")
    expect(figure(page, "Closing")).to_have_text("Not known")
    expect(panel(page, "Statement")).to_contain_text("Not complete")
    sound(page, "idle")
    page.goto(page.url.replace(IDLE, address("stranger")))
    expect(panel(page, "Watching")).to_contain_text("This wallet is not watched")
    expect(panel(page, "Balances")).to_contain_text("Not checked against the node")


def test_an_evm_wallet_has_the_same_books_on_each_chain_and_its_payments(page, books):
    def block(*place, **options):
        raw = evm.block(*place, withdrawals=[], **options)
        through(books.stack, books.store, decode_block(books.rules, raw))
        return raw.header

    books.watch_evm(evm.SHOP)
    books.observe_evm(block(1, 9), evm.SHOP, native=0, **{evm.COIN: 0})
    paid = block(1, 10, [evm.sent("paid", evm.SHOP, 15 * 10**17, logs=[evm.transfer(evm.SHOP, 7)])])
    books.observe_evm(paid, evm.SHOP, differs=True, native=2 * 10**18)
    books.observe_evm(paid, evm.SHOP, spam=True, **{evm.COIN: 0})
    block(8453, 20, traced=False)
    open_wallet(page, books, evm.SHOP)
    shows(page, "Balances", "2 ETH", "Spam", "Reconciled with the node's balances from block 10")
    shows(page, "Statement", "Complete", "+1.5 ETH", "Unexplained", "+0.5 ETH")
    shows(page, "Balance over time", "Highest 2 ETH")
    shows(page, "Payments on Ethereum", "1.5 ETH", "Complete from block 9 through block 10")
    for text in ("None found", "Not looked for in all of that range: payments from contracts"):
        expect(panel(page, "Payments on Base")).to_contain_text(text)
    sound(page, "evm-wallet")
    with page.expect_download():
        press(page, "Download CSV")
    told(page, "It is complete.")
    page.get_by_label("Books by chain").get_by_role("link", name="Base").click()
    shows(page, "Balances", "Base", "Not known", "Not checked against the node")
