"""The EVM rules, from a saved block's bytes to records."""

import gzip
import json

import pytest

from prism_core import topics
from prism_core.errors import PrismError
from prism_dev.simulator.evm.chain import TRANSFER_TOPIC, EvmChain
from prism_domain.store.blocks import decode_block
from prism_domain.watchlist.control import rules_from
from prism_ingest.files import read_file
from prism_nodes.errors import SourceError
from prism_nodes.evm_json import read_saved_block
from prism_runtime.settings import Settings

WORD = "0x" + "0" * 63 + "1"
BLOCK, (RECEIPT,) = EvmChain(1, 1, 0, 1).mined(5, False)
(TRANSACTION,) = BLOCK["transactions"]


def decode(transaction=TRANSACTION, receipt=RECEIPT, **settings):
    receipt = receipt | {"blockHash": BLOCK["hash"], "transactionHash": transaction["hash"]}
    saved = {"block": BLOCK | {"transactions": [transaction]}, "receipts": [receipt]}
    found = {}
    for topic, record in decode_block(
        rules_from(Settings(**settings)), read_saved_block(dump(saved), 1)
    ):
        found.setdefault(topic, []).append(record)
    return found


def dump(value):
    return json.dumps(value).encode()


def log(topic_count=3, data=WORD):
    names = [TRANSFER_TOPIC, WORD, WORD, WORD][:topic_count]
    return {"address": "0x" + "Ab" * 20, "topics": names, "data": data, "logIndex": "0x0"}


@pytest.mark.parametrize(
    ("wei", "status", "large"),
    [(10**17, "0x1", 0), (10**17 + 1, "0x1", 1), (10**17 + 1, None, 1), (10**19, "0x0", 0)],
)
def test_a_large_transfer_is_strictly_above_the_threshold_and_did_not_fail(wei, status, large):
    transaction, receipt = TRANSACTION | {"value": hex(wei)}, RECEIPT | {"status": status}
    found = decode(transaction, receipt, evm_large_transfer="0.1")
    assert len(found.get(topics.EVM_TRANSFER, ())) == large
    (outcome,) = found[topics.EVM_FAILED if status == "0x0" else topics.EVM_SUCCESS]
    assert outcome.HasField("status") == (status is not None)


def test_only_three_topics_with_an_amount_are_an_erc20_transfer():
    others = [log(4, "0x"), log(4), log(1), log(0), log(3, "0x"), log(3, WORD[:-2])]
    found = decode(receipt=RECEIPT | {"logs": [*others, log(3, "0x" + "f" * 64 + WORD[2:])]})
    (transfer,) = found[topics.EVM_TOKEN_TRANSFER]
    assert (transfer.value, transfer.token_address) == (str(2**256 - 1), "0x" + "ab" * 20)


def test_absent_fields_stay_absent():
    bare = {name: TRANSACTION[name] for name in ("hash", "from", "value")}
    found = decode(bare, {"gasUsed": "0x1", "logs": []})
    optional = {"to_address", "status", "effective_gas_price", "tx_type", "nonce"}
    assert not any(map(found[topics.EVM_SUCCESS][0].HasField, optional))
    assert not found[topics.EVM_ACCOUNT][0].HasField("transaction_count")


@pytest.mark.parametrize("value", ["0x1" + "0" * 64, "5", "0xzz", -1, [1]])
def test_an_unreadable_amount_is_a_dead_letter_and_its_block_stays_incomplete(value):
    found = decode(TRANSACTION | {"value": value}, RECEIPT | {"status": "0x1"})
    assert found.keys() == {topics.DLQ, topics.EVM_WITHDRAWAL, topics.EVM_BLOCKS}
    assert (found[topics.EVM_BLOCKS][0].dead_letters, found[topics.DLQ][0].chain_id) == (1, 1)


def test_a_receipt_with_no_listed_transaction_counts_unless_the_block_counts_its_gas():
    unlisted = RECEIPT | {"transactionHash": WORD, "logs": [log()], "gasUsed": "0x5"}

    def read(gas_used):
        header = BLOCK | {"transactions": [], "gasUsed": gas_used}
        return read_saved_block(dump({"block": header, "receipts": [unlisted], "traces": []}), 1)

    kinds = [topic for topic, _ in decode_block(rules_from(Settings()), read("0x0"))]
    assert (topics.EVM_TOKEN_TRANSFER in kinds, topics.DLQ in kinds) == (True, False)
    with pytest.raises(SourceError, match="omits a transaction"):
        read("0x5")


def test_the_recorded_fragments_decode(recorded):
    def fragment(name):
        return json.loads(
            gzip.decompress((recorded / f"evm/fragments/{name}.json.gz").read_bytes())
        )

    sync = decode(**fragment("polygon-state-sync-tx"))
    assert sync[topics.EVM_SUCCESS][0].from_address == "0x" + "0" * 40
    assert sync[topics.EVM_TOKEN_TRANSFER]
    for name in ("ethereum-type4-tx", "testchain-type4-tx"):
        parts = {"receipt": RECEIPT | {"status": "0x1"}} | fragment(name)
        assert decode(**parts)[topics.EVM_SUCCESS][0].tx_type == 4
    receipts = fragment("ethereum-23839610-receipts")["receipts"]
    outcomes = [decode(receipt=receipt) for receipt in receipts]
    assert not any(topics.DLQ in found for found in outcomes)
    assert [topics.EVM_FAILED in found for found in outcomes] == [
        receipt["status"] == "0x0" for receipt in receipts
    ]


@pytest.mark.parametrize(
    ("saved", "chain_id", "cause"),
    [
        ({"block": BLOCK, "receipts": [RECEIPT]}, 0, "pass --chain-id"),
        ({"block": BLOCK, "receipts": []}, 1, "1 of its 1 transactions have no receipt"),
        ({"block": BLOCK, "receipts": [RECEIPT | {"blockHash": WORD}]}, 1, "no receipt"),
        ({"block": BLOCK | {"transactions": [WORD]}, "receipts": []}, 1, "only hashes"),
        ({"block": BLOCK | {"number": hex(2**32)}, "receipts": []}, 1, "out of range"),
        (BLOCK, 1, "`block`"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, saved, chain_id, cause):
    (tmp_path / "5.json").write_bytes(dump(saved))
    with pytest.raises(PrismError, match=f"5.json: .*{cause}"):
        read_file(tmp_path / "5.json", None, chain_id)
