"""EVM blocks made by hand, as a node would give them with their receipts and traces."""

import json

from prism_core.pb.pipeline_pb2 import ControlRecord, WatchChange
from prism_decode.rulebook import Rulebook
from prism_decode.rules import Rules
from prism_dev.simulator.evm.chain import TRANSFER_TOPIC, digest
from prism_nodes.evm_json import read_saved_block

ANN, SHOP, SAFE, COIN, OTHER = (digest(n, 40) for n in ("ann", "shop", "safe", "coin", "other"))


def frame(sender, to, value, *calls, type="CALL", **more):
    return {"type": type, "from": sender, "to": to, "value": hex(value), "calls": calls} | more


def transfer(to, amount, token=COIN, sender=ANN):
    ends = [f"0x{end[2:]:0>64}" for end in (sender, to)]
    return {"address": token, "topics": [TRANSFER_TOPIC, *ends], "data": f"0x{amount:064x}"}


def sent(name, to, value=0, *calls, logs=(), status="0x1", **receipt):
    """A transaction from Ann, its receipt and its trace."""
    tx = {"hash": digest(name), "from": ANN, "to": to, "value": hex(value), "nonce": "0x0"}
    receipt |= {"transactionHash": tx["hash"], "status": status, "gasUsed": "0x1", "logs": logs}
    top = frame(ANN, to or OTHER, value, *calls, type="CALL" if to else "CREATE")
    return tx, receipt, top | ({"error": "execution reverted"} if status == "0x0" else {})


def withdrawal(to, gwei, index=0):
    return {"index": hex(index), "validatorIndex": "0x7", "address": to, "amount": hex(gwei)}


def block(chain_id, number, transactions=(), traced=True, fork="", revision=0, **header):
    name, logs = digest(f"{number}{fork}"), iter(range(10**6))
    fields = {"number": hex(number), "hash": name, "parentHash": digest(f"{number - 1}")}
    fields |= {"timestamp": hex(1000 + number), "gasUsed": "0x0", "gasLimit": "0x1"}
    saved = {
        "block": fields | header | {"transactions": [tx for tx, _, _ in transactions]},
        "receipts": [
            receipt
            | {"blockHash": name}
            | {"logs": [log | {"logIndex": hex(next(logs))} for log in receipt["logs"]]}
            for _, receipt, _ in transactions
        ],
        "traces": [{"result": top} for _, _, top in transactions] if traced else None,
    }
    raw = read_saved_block(json.dumps(saved).encode(), chain_id)
    raw.header.revision = revision
    return raw


def watching(*changes):
    """INDEX_SCOPE=watched at version 1, then a version for each (address, chain id)."""
    records = [ControlRecord(configuration=Rules(index_scope="watched").configuration)]
    for number, (address, chain_id) in enumerate(changes):
        change = WatchChange(id=number + 1, parts=1, addresses=[address], chain_id=chain_id)
        records.append(ControlRecord(watch=change))
    book = Rulebook()
    for record in records:
        book.add(record)
    return book, records


def as_the_release_stores(records):
    known = [
        r for r in records if r[0].kind not in ("withdrawal", "internal-transfer", "token-hint")
    ]
    for _, record in known:
        for name in ("rules_version", "projections", "scope", "l1_fee", "blob_fee", "fee"):
            if name in record.DESCRIPTOR.fields_by_name:
                record.ClearField(name)
    return known
