"""Balance changes equal post less pre, by a reading of the raw data that shares no code."""

import base64
import gzip
import json
from collections import Counter
from dataclasses import replace

import pytest
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from prism_core import raw
from prism_core.pb import simulator_pb2 as pb
from prism_decode.projections import balance_changes
from prism_decode.refract import Refractor
from prism_decode.rules import Rules
from prism_dev.simulator import build
from prism_dev.simulator.build import DOLLAR, PAYER, address, transaction
from prism_dev.simulator.solana.addresses import token_account
from tests.decode.test_recorded import as_update, fields
from tests.support.recorded import load
from tests.support.refracting import header, in_every_format, refract

ALL = Rules(balance_changes="all", version=1)
ANN, BOB = address("ann"), address("bob")
TILL = token_account(BOB, DOLLAR)


def watching(*wallets):
    return Rules(watch_addresses=frozenset(wallets), index_scope="all", version=1)


def differences(keys, lamports, tokens):
    """By (account, owner, mint), as [pre, post]. Each of the last two has the two sides."""
    held = {(key, key, None): list(pair) for key, *pair in zip(keys, *lamports, strict=True)}
    for side, entries in enumerate(tokens):
        for index, owner, mint, amount in entries:
            held.setdefault((keys[index], owner or None, mint), [0, 0])[side] = int(amount)
    return {key: pair for key, pair in held.items() if pair[0] != pair[1]}


def of_json(entry):
    body, meta = entry["transaction"], entry["meta"]
    if isinstance(body, list):
        keys = VersionedTransaction.from_bytes(base64.b64decode(body[0])).message.account_keys
    else:
        keys = body["message"]["accountKeys"]
    if isinstance(keys[0], dict):
        keys = [key["pubkey"] for key in keys]
    elif loaded := meta.get("loadedAddresses"):
        keys = [*keys, *loaded["writable"], *loaded["readonly"]]
    tokens = [
        [(e["accountIndex"], e.get("owner"), e["mint"], e["uiTokenAmount"]["amount"]) for e in side]
        for side in (meta["preTokenBalances"], meta["postTokenBalances"])
    ]
    return differences(list(map(str, keys)), (meta["preBalances"], meta["postBalances"]), tokens)


def of_protobuf(entry):
    meta = entry.meta
    keys = [*entry.transaction.message.account_keys, *meta.loaded_writable_addresses]
    keys = [str(Pubkey(key)) for key in (*keys, *meta.loaded_readonly_addresses)]
    tokens = [
        [(e.account_index, e.owner, e.mint, e.ui_token_amount.amount) for e in side]
        for side in (meta.pre_token_balances, meta.post_token_balances)
    ]
    return differences(keys, (meta.pre_balances, meta.post_balances), tokens)


def assert_equal(form, payloads, wanted):
    chunks = raw.pack(header(form=form), list(enumerate(payloads)))
    found = refract(chunks, Refractor(lambda _: ALL))
    assert not found["dlq"]
    changes, rows = [{} for _ in wanted], found["balance-change"]
    assert all(row.pre != row.post or row.other_credit for row in rows)
    assert len({row.id for row in rows}) == len(rows)
    rows = [row for row in rows if row.pre != row.post]
    for row in rows:
        changes[row.tx_index][row.account, row.owner or None, row.mint or None] = [
            row.pre,
            row.post,
        ]
    assert changes == wanted
    assert len(rows) == sum(map(len, wanted))
    net = Counter()
    for row in (row for row in rows if not row.mint):
        net[row.tx_index] += row.pre - row.post
    assert net == Counter({tx.tx_index: tx.fee for tx in found["success"] + found["failed"]})


def test_every_account_of_every_recorded_json_block_and_transaction(recorded):
    blocks = [load(file)["transactions"] for file in (recorded / "solana/blocks").iterdir()]
    singles = [json.loads(f.read_bytes()) for f in (recorded / "solana/transactions").iterdir()]
    assert len(blocks) >= 8
    for entries in (*blocks, singles):
        assert_equal("json", [json.dumps(e).encode() for e in entries], list(map(of_json, entries)))


def test_every_account_of_every_recorded_protobuf_block(recorded):
    files = list((recorded / "solana/protobuf").rglob("*.ConfirmedBlock.pb.gz"))
    assert len(files) >= 90
    for file in files:
        block = gzip.decompress(file.read_bytes())
        wanted = list(map(of_protobuf, pb.ConfirmedBlock.FromString(block).transactions))
        assert_equal("geyser", list(map(as_update, fields(block, 4))), wanted)


def changes(tx, rules=ALL):
    return in_every_format(tx, rules)["balance-change"]


def test_a_row_is_watched_by_its_account_or_owner_and_is_the_same_under_any_list():
    tx = transaction(build.sol_transfer(PAYER, ANN, 5), build.token_transfer(PAYER, BOB, 7))
    every = {row.account: row for row in changes(tx)}
    assert len(every) == 4
    for wallets, accounts in [([ANN], [ANN]), ([BOB], [TILL]), ([TILL, ANN], [ANN, TILL])]:
        assert changes(tx, watching(*wallets)) == [every[account] for account in accounts]


def test_with_nobody_to_watch_or_with_none_the_rule_does_not_run(monkeypatch):
    monkeypatch.setattr(balance_changes, "find_changes", None)
    tx = transaction(build.sol_transfer(PAYER, ANN, 5))
    for rules, looked in (
        (watching(), True),
        (replace(watching(ANN), balance_changes="none"), False),
    ):
        found = in_every_format(tx, rules)
        assert ("balance-change" in found["blocks"][0].projections) == looked


def test_a_failed_transaction_changes_its_payer_by_the_fee():
    (row,) = changes(transaction(build.token_transfer(PAYER, BOB, 7), error=build.FAILURE))
    assert (row.account, row.success, row.pre - row.post) == (PAYER, False, 5000)


def test_an_account_that_changes_owner_gives_two_rows():
    tx = transaction(build.token_transfer(PAYER, BOB, 7), holding={TILL: 3})
    tx.meta.post_token_balances[1].owner = ANN
    rows = [(r.owner, r.pre, r.post, r.other_credit) for r in changes(tx) if r.account == TILL]
    assert rows == [(BOB, 3, 0, 0), (ANN, 0, 10, 10)]
    assert [row.owner for row in changes(tx, watching(ANN))] == [ANN]


def test_another_credit_is_the_rise_that_transfers_do_not_explain():
    paid = build.sol_transfer(PAYER, BOB, 5), build.token_transfer(PAYER, BOB, 7)
    more = build.close_account(address("spare"), BOB, PAYER, 900), build.mint_to(PAYER, BOB, 40)
    for calls, credits in (paid, [0, 0]), (more, [900, 40]), (paid + more, [900, 40]):
        assert [r.other_credit for r in changes(transaction(*calls), watching(BOB))] == credits


@pytest.mark.parametrize("amount", ["", "-1", str(2**64)])
def test_a_balance_that_cannot_be_read_is_a_dead_letter_only_if_it_is_wanted(amount):
    tx = transaction(build.token_transfer(PAYER, BOB, 7))
    tx.meta.post_token_balances[1].ui_token_amount.amount = amount
    for wallet, letters in (BOB, 1), (ANN, 0):
        packed = raw.pack(header(form="geyser"), [(0, tx.to_update(100, 0))])
        assert len(refract(packed, Refractor(lambda _, w=wallet: watching(w)))["dlq"]) == letters
