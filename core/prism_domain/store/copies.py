"""Compares a copy of a stored block with its rows, since a provider may leave some out."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from prism_core.family import EVM_FAMILY, SOLANA_FAMILY, ChainFamily
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_decode.evm.lenient_fields import read_pair
from prism_decode.records import Undecodable
from prism_decode.rules import Rules
from prism_decode.solana.block import READERS
from prism_domain.store.blocks import decode_block
from prism_domain.store.chain_tables import tables_of
from prism_nodes.block import SourceBlock
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import Connection

_TRANSACTIONS = """
SELECT tx_index, {transaction}
FROM {table} t, (SELECT %(hash)s::text AS {hash}, block_mark(%(hash)s) AS mark) m
WHERE {on_t} AND t.{height} = %(height)s AND NOT ({foreign})
"""
_NAMES: dict[ChainFamily, Callable[[RawBlock, bytes], str]] = {
    SOLANA_FAMILY: lambda header, payload: READERS[header.encoding](payload).signature,
    EVM_FAMILY: lambda _, payload: read_pair(payload)[0].transaction.hash.lower(),
}


def shift_of(connection: Connection, block: SourceBlock) -> int:
    """How many places later this copy has the last stored transaction.

    A row's key is its transaction's place, which moves when a provider leaves an earlier one out.
    Negative if it is the copy that lacks some.
    """
    header, tables = block.header, tables_of(block.header.chain_id)
    parts = (
        tables.sql(_TRANSACTIONS, table=table, transaction=tables.family.transaction)
        for table in tables.family.payer_tables
    )
    query = tables.sql("{all} ORDER BY 1 DESC LIMIT 1", all=joined(parts, " UNION ALL "))
    last = connection.execute(query, {"height": header.height, "hash": header.hash}).fetchone()
    if not last:
        return 0
    place, name = last
    with suppress(Undecodable):  # it becomes a dead letter, and tells nothing here
        for index, payload in block.transactions:
            if index >= place and _NAMES[tables.family](header, payload) == name:
                return int(index - place)
        return -1
    return 0


def has_more_rows(
    block: SourceBlock, rules: Rules, projections: Collection[str], counts: Mapping[str, int]
) -> bool:
    """Than a manifest of the same rules counts. This shows what moves no transaction's place."""
    found = Counter(topic.kind for topic, _ in decode_block(rules, block))
    return any(found[kind] > counts.get(kind, 0) for kind in projections)
