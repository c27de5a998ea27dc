"""Gives a block back the calls that it was stored with, once its node no longer traces it."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from prism_core.topics import EVM_FAILED, EVM_INTERNAL_TRANSFER, EVM_SUCCESS
from prism_nodes.block import SourceBlock
from prism_runtime.postgres.connection import Connection

_CALLS = """
SELECT tx_index, call_type, from_address, to_address, value FROM evm_internal_transfers
WHERE (chain_id, block_number, block_hash) = (%s, %s, %s) ORDER BY tx_index, ordinal
"""


def restore_traces(connection: Connection, block: SourceBlock, counts: Mapping[str, int]) -> None:
    """Only if the tables hold every call. `counts` are the stored manifest's."""
    header = block.header
    rows = connection.execute(_CALLS, [header.chain_id, header.height, header.hash]).fetchall()
    traced = sum(counts.get(topic.kind, 0) for topic in (EVM_SUCCESS, EVM_FAILED))
    if len(rows) != counts.get(EVM_INTERNAL_TRANSFER.kind, 0) or traced != len(block.transactions):
        return
    calls = defaultdict(list)
    for index, kind, sender, to, wei in rows:
        call = {"depth": 1, "type": kind, "from": sender, "to": to, "value": hex(int(wei))}
        calls[index].append(call)
    block.transactions = [
        (
            index,
            b'%b,"calls":%b}' % (bytes(pair).removesuffix(b"}"), msgspec.json.encode(calls[index])),
        )
        for index, pair in block.transactions
    ]
    header.traced = True
