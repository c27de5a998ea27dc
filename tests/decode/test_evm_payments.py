"""Withdrawals, value that contracts send, fees, and what a watch list keeps of them."""

from collections import defaultdict

import pytest

from prism_core.evm_coin import ZKSYNC_BASE_TOKEN, ZKSYNC_BOOTLOADER
from prism_decode.evm.token_logs import DEPOSIT, TRANSFER, WITHDRAWAL
from prism_decode.rules import Rules
from prism_domain.store.blocks import decode_block
from prism_ingest.files import read_file
from tests.support.evm_blocks import (
    ANN,
    COIN,
    OTHER,
    SAFE,
    SHOP,
    block,
    frame,
    sent,
    transfer,
    watching,
    withdrawal,
)
from tests.support.recorded import load

REVERTED = {"error": "execution reverted"}


def decoded(raw, rules=None):
    found = defaultdict(list)
    for topic, record in decode_block(rules or Rules(), raw):
        found[topic.kind].append(record)
    return found


def internal(*transactions):
    found = decoded(block(1, 5, transactions))
    assert not found["dlq"]
    return [(r.to_address, int(r.value), r.call_type) for r in found["internal-transfer"]]


def test_only_calls_that_last_and_move_value_are_internal_transfers():
    calls = [
        frame(SAFE, SHOP, 1),
        frame(SAFE, SHOP, 0),
        frame(SAFE, OTHER, 2, frame(OTHER, SHOP, 3, frame(SHOP, ANN, 4)), **REVERTED),
        frame(SAFE, OTHER, 5, frame(SAFE, SHOP, 6), type="DELEGATECALL"),
        frame(SAFE, OTHER, 7, frame(SAFE, SHOP, 8, **REVERTED), type="CALLCODE"),
        frame(SAFE, SHOP, 9, type="STATICCALL"),
        frame(SAFE, OTHER, 10, frame(OTHER, SHOP, 2**256 - 1, type="SELFDESTRUCT"), type="CREATE2"),
        frame(SAFE, SAFE, 11, type="SELFDESTRUCT"),
        frame(SAFE, None, 12, type="CREATE", error="out of gas"),
    ]
    assert internal(sent("a", SAFE, 100, *calls)) == [
        *((SHOP, 1, "call"), (SHOP, 6, "call")),
        *((OTHER, 10, "create"), (SHOP, 2**256 - 1, "selfdestruct")),
    ]
    assert internal(sent("a", SAFE, 100, *calls, status="0x0")) == []


def test_the_top_call_counts_only_where_the_transaction_names_no_receiver():
    assert internal(sent("a", SHOP, 5), sent("b", None, 6)) == [(OTHER, 6, "create")]


def test_before_byzantium_the_trace_says_whether_the_transaction_failed():
    tx, receipt, top = sent("a", SAFE, 5, frame(SAFE, SHOP, 1), status=None)
    assert internal((tx, receipt, top)) == [(SHOP, 1, "call")]
    assert internal((tx, receipt, top | REVERTED)) == []


@pytest.mark.parametrize(
    ("call", "top", "reason"),
    [
        (frame(SAFE, SHOP, 1, type="TELEPORT"), {}, "unknown type 'TELEPORT'"),
        (frame(SAFE, None, 1), {}, "address of a call"),
        (frame(SAFE, SHOP, 2**256), {}, "value of a call"),
        (frame(SAFE, SHOP, 1), REVERTED, "the trace that it failed"),
    ],
)
def test_a_payment_in_doubt_is_a_dead_letter(call, top, reason):
    tx, receipt, trace = sent("a", SAFE, 0, call)
    found = decoded(block(1, 5, [(tx, receipt, trace | top)]))
    assert reason in found["dlq"][0].reason
    assert not found["internal-transfer"]


@pytest.mark.parametrize(
    ("options", "lacking"),
    [
        ({}, set()),
        ({"traced": False}, {"internal-transfer"}),
        ({"withdrawalsRoot": "0x" + "12" * 32}, {"withdrawal"}),
        ({"withdrawalsRoot": "0x" + "12" * 32, "withdrawals": []}, set()),
        ({"withdrawals": [withdrawal(SHOP, 1), withdrawal("0x12", 1)]}, {"withdrawal"}),
    ],
)
def test_a_manifest_names_only_what_could_be_looked_for(options, lacking):
    found = decoded(block(1, 5, [sent("a", SHOP, 1)], **options))
    assert {"internal-transfer", "withdrawal"} - set(found["blocks"][0].projections) == lacking
    assert (len(found["success"]), found["withdrawal"]) == (1, [])


def test_a_withdrawal_on_gnosis_pays_no_coin():
    paid = {"withdrawals": [withdrawal(SHOP, 3)]}
    assert [r.value for r in decoded(block(1, 5, **paid))["withdrawal"]] == ["3000000000"]
    assert decoded(block(100, 5, **paid))["withdrawal"] == []


def test_a_watch_list_keeps_each_transaction_that_touches_it_whole():
    transactions = [
        sent("to it", SHOP, 1),
        sent("failed", SHOP, 1, status="0x0"),
        sent("tokens", COIN, logs=[transfer(OTHER, 1), transfer(SHOP, 2)]),
        sent("its tokens", SAFE, logs=[transfer(OTHER, 1, sender=SHOP)]),
        sent("by a contract", SAFE, 0, frame(SAFE, OTHER, 1), frame(SAFE, SHOP, 2)),
        sent("undone", SAFE, 0, frame(SAFE, SHOP, 2, **REVERTED)),
        sent("another's", OTHER, 1, logs=[transfer(OTHER, 1)]),
    ]
    paid = [withdrawal(OTHER, 1), withdrawal(SHOP, 2)]

    def kept(chain_id, *listed):
        raw = block(chain_id, 5, transactions, withdrawals=paid)
        found = decoded(raw, watching(*listed)[0].in_force)
        assert (found["blocks"][0].transaction_count, found["blocks"][0].scope) == (7, "watched")
        indexes = sorted(r.tx_index for r in found["success"] + found["failed"])
        sizes = len(found["token-transfer"]), len(found["internal-transfer"])
        return indexes, sizes, [r.ordinal for r in found["withdrawal"]]

    assert kept(1, (SHOP, 0)) == kept(8, (SHOP, 8)) == ([0, 1, 2, 3, 4], (3, 2), [1])
    assert kept(1, (SHOP, 8)) == kept(1) == ([], (0, 0), [])
    assert kept(1, (ANN, 0))[0] == list(range(7))
    assert kept(1, (COIN, 0))[0] == [2, 3, 6]


def test_a_log_whose_amount_is_not_read_is_a_hint_and_keeps_its_transaction():
    ann, shop, five = (f"{end[2:]:0>64}" for end in (ANN, SHOP, "0x5"))
    logs = [
        ([DEPOSIT, f"0x{shop}"], five),
        ([WITHDRAWAL, f"0x{shop}"], five),
        ([DEPOSIT, f"0x{ann}"], five),
        ([TRANSFER], shop + shop),
        ([TRANSFER, f"0x{ann}", f"0x{shop}"], ""),
        ([TRANSFER, f"0x{ann}", f"0x{shop}", f"0x{five}"], ""),  # an NFT
    ]
    transactions = [
        sent(str(n), COIN, logs=[{"address": COIN, "topics": topics, "data": f"0x{data}"}])
        for n, (topics, data) in enumerate(logs)
    ]

    def hints(rules):
        found = decoded(block(1, 5, transactions), rules)
        rows = {(r.tx_index, r.event, r.to_address) for r in found["token-hint"]}
        return rows, [r.tx_index for r in found["success"]]

    unreadable = {(3, "transfer", SHOP), (4, "transfer", SHOP), (4, "transfer", ANN)}
    wrapping = {(0, "deposit", SHOP), (1, "withdrawal", SHOP)}
    assert hints(watching((SHOP, 0))[0].in_force) == (unreadable | wrapping, [0, 1, 3, 4])
    assert hints(Rules())[0] == unreadable


@pytest.mark.parametrize(
    ("kind", "receipt", "fees"),
    [
        ("0x2", {}, ("0", "0", "10")),
        ("0x2", {"l1Fee": "0x5", "blobGasUsed": "0x9"}, ("5", "0", "15")),
        ("0x2", {"l1Fee": 1.5}, (None, "0", None)),
        ("0x2", {"l1Fee": "0x5", "operatorFeeScalar": "0x1"}, ("5", "0", None)),
        ("0x2", {"effectiveGasPrice": None}, ("0", "0", None)),
        ("0x3", {"blobGasUsed": "0x2", "blobGasPrice": "0x3"}, ("0", "6", "16")),
        ("0x3", {"blobGasUsed": "0x2"}, ("0", None, None)),
        ("0x3", {"blobGasUsed": hex(2**255), "blobGasPrice": "0x4"}, ("0", None, None)),
    ],
)
def test_a_fee_in_doubt_is_absent_and_costs_no_row(kind, receipt, fees):
    tx, *rest = sent("a", SHOP, **{"effectiveGasPrice": "0xa"} | receipt)
    (row,) = decoded(block(1, 5, [(tx | {"type": kind}, *rest)]))["success"]
    assert tuple(getattr(row, name) or None for name in ("l1_fee", "blob_fee", "fee")) == fees


@pytest.mark.parametrize(
    ("fields", "payer", "fee"),
    [
        ({}, ANN, "10"),
        ({}, SAFE, "0"),
        ({"type": "0xff"}, ANN, "0"),
        ({"feeCurrency": COIN}, ANN, "0"),
    ],
)
def test_the_fee_is_only_what_the_sender_paid_in_the_coin(fields, payer, fee):
    logs = [transfer(ZKSYNC_BOOTLOADER, 10, ZKSYNC_BASE_TOKEN, payer)]
    tx, *rest = sent("a", SHOP, logs=logs, effectiveGasPrice="0xa")
    assert decoded(block(324, 5, [(tx | fields, *rest)]))["success"][0].fee == fee


def test_the_recorded_blocks_give_their_fees_and_withdrawals(recorded):
    def of(name):
        path = recorded / f"evm/blocks/{name}.json.gz"
        found = decoded(read_file(path, None, 1))
        rows = found["success"] + found["failed"]
        sums = [sum(int(getattr(r, fee)) for r in rows) for fee in ("l1_fee", "blob_fee", "fee")]
        return load(path), found["withdrawal"], *sums

    _, _, l1, blobs, fees = of("base-goerli-1041847")
    assert (round(100 * l1 / fees), blobs) == (47, 0)
    assert of("arbitrum-sepolia-185232421")[2] == 0

    saved, withdrawals, l1, blobs, _ = of("ethereum-19433903")
    (price,) = {int(r["blobGasPrice"], 16) for r in saved["receipts"] if "blobGasPrice" in r}
    assert (l1, blobs) == (0, int(saved["block"]["blobGasUsed"], 16) * price)
    first = withdrawals[0]
    assert (len(withdrawals), first.value) == (16, "18371526000000000")
    assert (first.withdrawal_index, first.validator_index) == (0x249ADE6, 0x3433B)
