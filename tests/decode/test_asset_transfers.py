"""The asset transfer rule and WATCH_ADDRESSES, on transactions made to order."""

import json
import struct
from dataclasses import replace

import pytest

from prism_core.chain import UNKNOWN_MINT
from prism_core.errors import PrismError
from prism_decode.refract import Refractor
from prism_decode.rules import Rules
from prism_dev.simulator import build
from prism_dev.simulator.build import DOLLAR, Call, address, batch, invoke, transaction
from prism_dev.simulator.solana.addresses import SYSTEM, TOKEN, TOKEN_2022, key_bytes, token_account
from prism_domain.watchlist.control import rules_from
from prism_runtime.settings import load_settings
from tests.support.refracting import as_row, chunks, header, in_every_format, refract

ANN, BOB, EVE, X, Y, Z, COIN = map(address, ("ann", "bob", "eve", "x", "y", "z", "coin"))
ANNS, BOBS = token_account(ANN, DOLLAR), token_account(BOB, DOLLAR)
ASSOCIATED = "ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL"
OWNERS = ("source_owner", "destination_owner")


def columns(tx, *names):
    found = in_every_format(tx)
    assert not found["dlq"]
    return [tuple(as_row(record)[name] for name in names) for record in found["asset-transfer"]]


def pay(amount=5, **options):
    return build.token_transfer(ANN, BOB, amount, **options)


def bare(source, destination, amount=5):
    """It leaves no token balances, and a delegate signs it."""
    return Call(TOKEN, (source, destination, EVE), struct.pack("<BQ", 3, amount))


def opened(account, owner, mint=COIN, tag=18):
    if tag == 1:
        return Call(TOKEN, (account, mint, owner), b"\x01")
    return Call(TOKEN, (account, mint), bytes([tag]) + key_bytes(owner))


def closed(account):
    return Call(TOKEN, (account, EVE, EVE), b"\x09")


def handed(account, old, new, authority=2):
    return Call(TOKEN, (account, old), bytes([6, authority, 1]) + key_bytes(new))


def test_top_level_batched_and_inner_transfers_come_in_execution_order():
    seeded = Call(SYSTEM, (X, ANN, BOB), struct.pack("<IQQ", 11, 4, 0) + key_bytes(SYSTEM))
    both = batch(pay(2), closed(Z), pay(3, checked=False))
    tx = transaction(build.sol_transfer(ANN, BOB, 1), invoke(both, seeded), batch(pay(5), pay(6)))
    token = ANNS, BOBS, ANN, BOB, DOLLAR, 6
    assert columns(tx, "amount", "source", "destination", *OWNERS, "mint", "decimals") == [
        (1, ANN, BOB, ANN, BOB, None, 9),
        (2, *token),
        (3, *token),
        (4, X, BOB, X, BOB, None, 9),
        (5, *token),
        (6, *token),
    ]
    assert columns(tx, "ordinal", "id", "received") == [(n, 100 << 31 | n, n + 1) for n in range(6)]


def test_a_failed_transaction_gives_no_transfer():
    assert columns(transaction(pay(), error=build.FAILURE), "amount") == []


def test_a_recipient_named_only_in_a_lookup_table_is_resolved():
    calls = invoke(pay()), build.sol_transfer(ANN, EVE, 1)
    tx = transaction(*calls, version=0, lookup=[BOBS, EVE])
    assert columns(tx, "destination", "destination_owner") == [(BOBS, BOB), (EVE, EVE)]


@pytest.mark.parametrize("amount", [0, 2**64 - 1])
def test_the_least_and_greatest_amounts_are_exact(amount):
    tx = transaction(build.sol_transfer(ANN, BOB, amount), pay(amount, program=TOKEN_2022))
    assert columns(tx, "amount", "received") == [(amount, amount)] * 2


@pytest.mark.parametrize("tag", [1, 16, 18])
def test_an_account_opened_closed_and_opened_again_has_each_owner_and_mint_in_turn(tag):
    first = opened(X, ANN, COIN, tag), bare(X, Y), closed(X)
    tx = transaction(*first, opened(X, BOB, DOLLAR, tag), bare(Z, X), closed(X))
    assert columns(tx, *OWNERS, "mint") == [(ANN, None, COIN), (None, BOB, DOLLAR)]


def test_the_owner_is_the_one_at_the_time_of_the_transfer():
    tx = transaction(pay(), handed(BOBS, BOB, X, authority=3), pay(), handed(BOBS, BOB, EVE), pay())
    assert columns(tx, "destination_owner") == [(BOB,), (BOB,), (EVE,)]
    tx = transaction(bare(X, Y), handed(Y, ANN, BOB), bare(X, Y))
    assert columns(tx, "destination_owner") == [(ANN,), (BOB,)]


def test_an_associated_account_tells_its_owner_and_its_mint_spreads_along_transfers():
    create = Call(ASSOCIATED, (EVE, Z, BOB, COIN), b"\x01")
    tx = transaction(Call(TOKEN, (COIN,), b"\x14\x00"), bare(X, Y), create, bare(Y, Z))
    assert columns(tx, *OWNERS, "mint", "decimals") == [(None, None, COIN, 0), (None, BOB, COIN, 0)]


def test_what_the_transaction_does_not_tell_is_marked_and_never_looks_like_sol():
    assert columns(transaction(bare(X, Y)), *OWNERS, "mint", "decimals") == [
        (None, None, UNKNOWN_MINT, None)
    ]


def test_a_shortfall_is_a_fee_only_where_one_transfer_can_have_paid_it():
    def received(*calls):
        tx = transaction(*calls)
        arrived = tx.meta.post_token_balances[-1].ui_token_amount
        arrived.amount = str(int(arrived.amount) - 7)
        return [value for (value,) in columns(tx, "received")]

    unstated = pay(100, program=TOKEN_2022)
    stated = replace(unstated, data=struct.pack("<BBQBQ", 26, 1, 100, 6, 3))
    assert received(unstated) == [93]
    assert received(stated, unstated) == [97, 96]
    assert received(unstated, unstated) == [None, None]
    assert received(unstated, Call(TOKEN_2022, (DOLLAR, BOBS), b"\x1a\x02")) == [None]
    assert received(replace(unstated, moves=()), pay(9, program=TOKEN_2022)) == [None, None]


def test_parsed_instructions_give_the_same_records_as_their_bytes():
    def parsed(kind, **info):
        return {"type": kind, "info": info}

    def tokens(amount):
        return {"amount": str(amount), "decimals": 2}

    ends = {"source": X, "destination": Y}
    fee = {"mint": COIN, "tokenAmount": tokens(9), "feeAmount": tokens(1)}
    owner = {"authorityType": "accountOwner", "multisigAuthority": BOB, "newAuthority": EVE}
    stated = Call(TOKEN, (X, COIN, Y, ANN), struct.pack("<BBQBQ", 26, 1, 9, 2, 1))
    parts = [parsed("transfer", amount="5", **ends), parsed("closeAccount", account=X)]
    steps = [
        (opened(X, ANN, tag=1), parsed("initializeAccount", account=X, mint=COIN, owner=ANN)),
        (stated, parsed("transferCheckedWithFee", **ends, **fee)),
        (handed(Y, BOB, EVE), parsed("setAuthority", account=Y, **owner)),
        (batch(bare(X, Y), closed(X)), parsed("batch", instructions=parts)),
    ]
    tx = transaction(*(replace(call, program=TOKEN_2022) for call, _ in steps))
    entry = tx.to_json("json")
    message = entry["transaction"]["message"]
    message["accountKeys"] = [{"pubkey": key} for key in message["accountKeys"]]
    message["instructions"] = [{"programId": TOKEN_2022, "parsed": form} for _, form in steps]

    assert refract(chunks(header(), [json.dumps(entry).encode()])) == in_every_format(tx)
    assert columns(tx, *OWNERS, "received", "decimals") == [(ANN, BOB, 8, 2), (ANN, EVE, 5, 2)]
    parts[0]["info"]["amount"] = str(2**64)
    (letter,) = refract(chunks(header(), [json.dumps(entry).encode()]))["dlq"]
    assert letter.reason.startswith("a parsed instruction of")


@pytest.mark.parametrize(
    "call",
    [
        Call(SYSTEM, (ANN,), struct.pack("<IQ", 2, 1)),
        Call(TOKEN, (X, Y, ANN), b"\x03\x01"),
        Call(TOKEN, (X, Y, ANN), batch(bare(X, Y)).data[:-1]),
        batch(batch(bare(X, Y))),
        Call(TOKEN_2022, (X, COIN, Y, ANN), struct.pack("<BBQBQ", 26, 1, 1, 6, 2)),
    ],
)
def test_a_malformed_transfer_is_a_dead_letter_even_when_nobody_watches_it(call):
    entry = json.dumps(transaction(pay(), call).to_json("json")).encode()
    for rules in Rules(), Rules(watch_addresses=frozenset([Z])):
        found = refract(chunks(header(), [entry]), Refractor(lambda _, rules=rules: rules))
        assert (len(found["dlq"]), found["blocks"][0].counts) == (1, {})


def test_a_token_balance_whose_owner_is_no_address_is_a_dead_letter():
    tx = transaction(pay())
    tx.meta.pre_token_balances[0].owner = "a\0b"
    (letter,) = refract(chunks(header(form="geyser"), [tx.to_update(100, 0)]))["dlq"]
    assert "is not an address" in letter.reason


@pytest.mark.parametrize(
    ("tx", "kept"),
    [
        (transaction(payer=BOB), True),
        (transaction(build.sol_transfer(ANN, BOB, 1), version=0, lookup=[BOB]), True),
        (transaction(pay()), True),
        (transaction(pay(), error=build.FAILURE), True),
        (transaction(opened(X, BOB), bare(Y, X), closed(X)), True),
        (transaction(build.token_transfer(ANN, EVE, 1), build.memo(BOB)), False),
    ],
)
def test_a_transaction_is_kept_whole_when_it_touches_a_watched_wallet(tx, kept):
    found = in_every_format(
        tx, Rules(balance_changes="none", watch_addresses=frozenset([BOB, Z]), version=1)
    )
    assert found["blocks"][0].scope == "watched"
    if kept:
        found["blocks"][0].scope = "all"
        assert found == in_every_format(tx, Rules(balance_changes="none", version=1))
    else:
        assert [kind for kind, records in found.items() if records] == ["blocks"]
        assert found["blocks"][0].counts == {}


@pytest.mark.parametrize("form", ["{},{}", " {} ,\r\n{},\n", "{}\t{}", '["{}", "{}"]', '"{}" "{}"'])
def test_watched_addresses_are_read_as_people_paste_them(monkeypatch, form):
    monkeypatch.setenv("WATCH_ADDRESSES", form.format(ANN, BOB))
    assert rules_from(load_settings()).watch_addresses == {ANN, BOB}


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (f"{ANN},{BOB[:20]}", f"entry 2: '{BOB[:20]}' is not a Solana address"),
        (f"{ANN} {BOB}{EVE}", "holds what looks like a private key"),
        (",", "holds no address"),
    ],
)
def test_a_bad_watched_address_is_refused_by_name(monkeypatch, value, error):
    monkeypatch.setenv("WATCH_ADDRESSES", value)
    with pytest.raises(PrismError, match=f"WATCH_ADDRESSES: {error}"):
        load_settings()
