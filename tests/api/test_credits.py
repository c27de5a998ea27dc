"""`/api/payments` holds each sum once, whether it is asked by wallet or by token account."""

import struct
from dataclasses import replace

import pytest

from prism_dev.simulator.build import (
    DOLLAR,
    PAYER,
    Call,
    address,
    memo,
    sol_transfer,
    token_transfer,
    transaction,
)
from prism_dev.simulator.solana.addresses import TOKEN, TOKEN_2022, key_bytes, token_account
from prism_dev.simulator.solana.calls import Move
from prism_domain.store.store import Store
from prism_runtime.postgres.connection import connect
from tests.support.books import Books
from tests.support.serving import get, serve

WRAPPED = "So11111111111111111111111111111111111111112"
SHOP, HEIR = address("shop"), address("heir")
NATIVE, TILL = token_account(SHOP, WRAPPED), token_account(SHOP, DOLLAR)


@pytest.fixture(scope="module")
def served(shared_stack):
    with connect(shared_stack.settings) as connection, serve(shared_stack) as http:
        yield Store(connection, 10), http


@pytest.fixture
def books(shared_stack, served):
    books = Books(shared_stack, *served)
    books.watch(SHOP, HEIR, NATIVE, TILL)
    return books


def sums(books, to, **filters):
    page = get(books.http, "/api/payments", to=to, **filters)
    assert page["complete_through"] is not None
    return [r["received"] for r in page["data"]], [r["amount"] for r in page["other_credits"]]


def test_wrapped_sol_is_one_sum(books):
    sent = token_transfer(PAYER, SHOP, 4, WRAPPED, 9)
    sent.moves += (Move(token_account(PAYER, WRAPPED), NATIVE, 4),)
    synced = Move("", NATIVE, 3, WRAPPED, 9, destination_owner=SHOP, transfer=False)
    sync = Call(TOKEN, (NATIVE,), b"\x11", moves=(synced,))
    books.block(transaction(sent), transaction(sol_transfer(PAYER, NATIVE, 3), sync))
    assert sums(books, SHOP) == (["4"], ["3"])
    assert sums(books, NATIVE) == (["3", "4"], [])


def test_an_empty_account_that_is_paid_and_handed_over_gets_the_sum_once(books):
    handed = Call(TOKEN, (TILL, SHOP), b"\x06\x02\x01" + key_bytes(HEIR))
    tx = transaction(token_transfer(PAYER, SHOP, 7), handed)
    tx.meta.post_token_balances[1].owner = HEIR
    books.block(tx)
    assert (sums(books, TILL), sums(books, HEIR)) == ((["7"], []), ([], ["7"]))


def test_a_confidential_transfer_leaves_only_its_own_wallet_and_mint_in_doubt(books):
    plain = token_transfer(PAYER, SHOP, 0, program=TOKEN_2022)
    hidden = replace(plain, data=b"\x1b\x07" + bytes(164) + b"\x01\x02\x03")
    books.block(transaction(memo("invoice 1"), hidden))
    assert sums(books, SHOP, mint=DOLLAR, memo="invoice 1") == sums(books, TILL) == ([None], [])
    assert sums(books, SHOP, mint="SOL") == sums(books, HEIR) == ([], [])


def entries(books, wallet):
    rows = get(books.http, "/api/entries", wallet=wallet, chain="solana")["data"]
    return sorted((row["asset"], row["kind"], int(row["change"])) for row in rows)


def test_an_unwrap_leaves_the_payers_ledger_once(books):
    spent = Move(NATIVE, token_account(PAYER, WRAPPED), 5, WRAPPED, 9, SHOP, PAYER)
    data, accounts = struct.pack("<BBQ", 45, 1, 5), (NATIVE, HEIR, SHOP, spent.destination)
    books.block(transaction(Call(TOKEN, accounts, data, moves=(spent, Move(NATIVE, HEIR, 5)))))
    assert entries(books, HEIR) == [("native", "transfer", 5)]
    assert entries(books, SHOP) == [(WRAPPED, "other", -5)]


def test_a_watched_native_account_is_told_of_lamports_and_not_of_their_sync(books):
    books.watch(NATIVE)
    synced = Move("", NATIVE, 3, WRAPPED, 9, destination_owner=SHOP, transfer=False)
    sync = Call(TOKEN, (NATIVE,), b"\x11", moves=(synced,))
    books.block(transaction(sol_transfer(PAYER, NATIVE, 3), sync))
    assert entries(books, NATIVE) == [(WRAPPED, "other", 3), ("native", "transfer", 3)]
    assert not books.stack.query("SELECT 1 FROM entries WHERE credit")
