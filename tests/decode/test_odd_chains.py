"""EVM chains that bend a field, repeat a number, or list what never ran."""

import copy
import json

import pytest

from prism_core import topics
from prism_decode.rules import Rules
from prism_dev.simulator.evm.chain import TRANSFER_TOPIC
from prism_domain.store.blocks import decode_block
from prism_nodes.errors import SourceError
from prism_nodes.evm_json import read_saved_block
from tests.support.evm_blocks import ANN, COIN, SHOP, transfer

HASH, TX = "0x" + "11" * 32, "0x" + "22" * 32
ABSENT = object()
BENT = [ABSENT, None, "", "0x", "soon", "0x" + "f" * 70, -1, 1.5, [], {}]
SAVED = {
    "block": {
        "number": "0x5",
        "hash": HASH,
        "parentHash": TX,
        "timestamp": "0x6ab13be4",
        "gasUsed": "0x9",
        "gasLimit": "0x99",
        "baseFeePerGas": "0x1",
        "logsBloom": "0x00",
        "transactions": [
            {"hash": TX, "from": ANN, "to": COIN, "value": "0x7", "nonce": "0x1", "type": "0x2"}
            | {"gasPrice": "0x3", "gas": "0x9", "transactionIndex": "0x0", "input": "0x"}
        ],
    },
    "receipts": [
        {"transactionHash": TX, "blockHash": HASH, "status": "0x1", "gasUsed": "0x9"}
        | {"effectiveGasPrice": "0x3", "l1Fee": "0x1", "contractAddress": None}
        | {"logs": [transfer(SHOP, 5) | {"logIndex": "0x4"}]}
    ],
}
PARTS = {
    "header": lambda saved: saved["block"],
    "transaction": lambda saved: saved["block"]["transactions"][0],
    "receipt": lambda saved: saved["receipts"][0],
    "log": lambda saved: saved["receipts"][0]["logs"][0],
}
# What identifies a block or a transaction, and what makes up a payment.
VITAL = {"number", "hash", "parentHash", "transactions", "transactionHash", "blockHash"}
VITAL |= {"value", "logs", "address", "topics", "data"}


def decode(saved):
    found = {topic: [] for topic in topics.TOPICS}
    for topic, record in decode_block(Rules(), read_saved_block(json.dumps(saved).encode(), 1)):
        found[topic].append(record)
    return found


def counts(found):
    good, failed = len(found[topics.EVM_SUCCESS]), len(found[topics.EVM_FAILED])
    assert not found[topics.DLQ], found[topics.DLQ][0].reason
    return good + failed, failed, len(found[topics.EVM_TOKEN_TRANSFER])


def bent(part, **fields):
    own = PARTS[part](saved := copy.deepcopy(SAVED))
    own.update(fields)
    for name in [name for name in own if own[name] is ABSENT]:
        del own[name]
    return saved


@pytest.fixture
def odd(recorded):
    return lambda name: json.loads((recorded / f"evm/odd/{name}.json").read_text())


@pytest.mark.parametrize(
    ("name", "expected", "left_out", "oddities"),
    [
        ("hash-listed-twice", (2, 0, 2), 1, 0),
        ("cronos-no-receipt", (2, 0, 9), 1, 0),
        ("celo-no-gas-limit", (2, 0, 2), 0, 1),
        ("timestamp-nanoseconds", (2, 0, 2), 0, 0),
    ],
)
def test_each_real_movement_gives_one_record(odd, name, expected, left_out, oddities):
    found = decode(odd(name))
    (block,) = found[topics.EVM_BLOCKS]
    assert (counts(found), block.left_out, block.oddities) == (expected, left_out, oddities)
    assert 1.6e9 < block.timestamp < 1.8e9


def test_a_transaction_with_no_receiver_of_its_own_has_the_receipts_unless_it_creates(odd):
    saved = odd("tempo-calls-recipient")
    receivers = [record.to_address for record in decode(saved)[topics.EVM_SUCCESS]]
    assert receivers == [receipt["to"] for receipt in saved["receipts"]]
    created = bent("transaction", to=None)
    created["receipts"][0] |= {"to": COIN, "contractAddress": COIN}
    assert not decode(created)[topics.EVM_SUCCESS][0].HasField("to_address")


@pytest.mark.parametrize(
    ("part", "name"), [(p, name) for p in PARTS for name in PARTS[p](SAVED) if name not in VITAL]
)
def test_no_other_field_costs_the_transaction_or_its_transfer(part, name):
    for value in BENT:
        found = decode(bent(part, **{name: value}))
        assert counts(found) == (1, 0, 1), value
        (moved,) = found[topics.EVM_TOKEN_TRANSFER]
        assert (moved.to_address, moved.value, found[topics.EVM_SUCCESS][0].value) == (
            SHOP,
            "5",
            "7",
        )


@pytest.mark.parametrize(
    ("part", "name", "column"),
    [
        ("header", "gasLimit", "gas_limit"),
        ("header", "timestamp", "timestamp"),
        ("transaction", "from", "from_address"),
        ("transaction", "to", "to_address"),
        ("transaction", "nonce", "nonce"),
        ("transaction", "type", "tx_type"),
        ("receipt", "gasUsed", "gas_used"),
        ("receipt", "status", "status"),
        ("log", "logIndex", "log_index"),
    ],
)
def test_an_unreadable_field_is_named_and_counted(part, name, column):
    found = decode(bent(part, **{name: "soon"}))
    (block,), (transaction,) = found[topics.EVM_BLOCKS], found[topics.EVM_SUCCESS]
    assert ([*block.odd, *transaction.odd], block.oddities) == ([column], 1)
    assert transaction.HasField("fee") == (name != "gasUsed")


def test_other_spellings_of_a_value_are_read_exactly():
    saved = bent("transaction", value=7, nonce="0X00000000000000000001", to=f"0x{COIN[2:]:0>64}")
    saved["receipts"][0] |= {"status": True}
    saved["receipts"][0]["logs"][0]["topics"] = [TRANSFER_TOPIC, ANN, SHOP, None]
    plain, found = decode(SAVED), decode(saved)
    for topic in (topics.EVM_SUCCESS, topics.EVM_TOKEN_TRANSFER):
        found[topic][0].created_at_us = plain[topic][0].created_at_us
        assert found[topic] == plain[topic]


def test_a_failed_transaction_stays_whatever_its_value():
    saved = bent("transaction", value="0x" + "f" * 70)
    saved["receipts"][0] |= {"status": "0x0", "logs": []}
    assert decode(saved)[topics.EVM_FAILED][0].odd == ["value"]


@pytest.mark.parametrize(
    ("part", "fields"),
    [
        ("receipt", {"status": "0x7", "logs": []}),
        ("receipt", {"logs": "gone"}),
        ("log", {"data": None}),
        ("log", {"data": "12"}),
        ("log", {"address": "soon"}),
        ("log", {"topics": [TRANSFER_TOPIC, ANN, "soon"]}),
    ],
)
def test_doubt_about_a_payment_holds_the_block(part, fields):
    found = decode(bent(part, **fields))
    assert (len(found[topics.DLQ]), found[topics.EVM_SUCCESS]) == (1, [])


@pytest.mark.parametrize(
    ("logs", "amounts"),
    [
        ([(5, "0x4"), (5, "0x4"), (6, "0x5")], ["5", "6"]),  # one is listed twice
        ([(5, "0x4"), (5, "0x5")], ["5", "5"]),
        ([(5, "0x0"), (5, "0x0"), (6, "0x0")], ["5", "5", "6"]),  # the node does not number them
        ([(5, None), (5, None)], ["5", "5"]),
    ],
)
def test_a_logs_index_is_not_trusted_as_a_key(logs, amounts):
    listed = [transfer(SHOP, amount) | {"logIndex": index} for amount, index in logs]
    found = decode(bent("receipt", logs=listed))[topics.EVM_TOKEN_TRANSFER]
    assert [record.value for record in found] == amounts
    assert len({record.log_index for record in found}) == len(found)


@pytest.mark.parametrize("statuses", [("0x0", "0x1"), ("0x1", "0x0")])
def test_of_two_receipts_for_one_hash_the_success_counts_in_either_order(statuses):
    receipts = [SAVED["receipts"][0] | {"status": status} for status in statuses]
    assert counts(decode(SAVED | {"receipts": receipts})) == (1, 0, 1)


def with_one_more(**fields):
    other = SAVED["block"]["transactions"][0] | {"hash": HASH} | fields
    return bent("header", transactions=[*SAVED["block"]["transactions"], other])


def test_a_transaction_with_no_receipt_is_left_out_if_the_others_used_all_the_blocks_gas():
    found = decode(with_one_more())
    assert (counts(found), found[topics.EVM_BLOCKS][0].left_out) == ((1, 0, 1), 1)


def test_a_receipt_that_may_only_be_late_is_waited_for(odd):
    unspent, logged, paying = with_one_more(), with_one_more(), odd("cronos-no-receipt")
    unspent["block"]["gasUsed"] = "0x12"
    logged["block"]["logsBloom"], logged["receipts"][0]["logsBloom"] = "0x03", "0x01"
    paying["block"]["transactions"][1]["value"] = "0x1"
    late = odd("cronos-failed-then-ran-68215")
    del late["receipts"][1]
    for saved in (unspent, logged, with_one_more(gas="0x0"), paying, late):
        with pytest.raises(SourceError, match="no receipt"):
            decode(saved)
