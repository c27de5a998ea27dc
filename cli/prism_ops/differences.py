"""Where the real tables differ from a private copy, and how to say so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from prism_core.topics import Topic
from prism_domain.store.chain_tables import ChainTables
from prism_ops.temp_tables import BASIS, copy_of, same_key, same_row
from prism_runtime.postgres.connection import Connection

_NAMES = ("signature", "tx_hash", "pubkey", "address")
_DIFFERENCES = """
SELECT coalesce(s.{height}, t.{height}), to_jsonb(t), to_jsonb(s)
FROM (SELECT * FROM {copy} s WHERE {on_s} AND {height} = ANY(%(heights)s)) s
{real} t ON {same_key} WHERE {differs} ORDER BY 1
"""
_EVENTS = "FULL JOIN (SELECT * FROM {table} t WHERE {on_t} AND {height} = ANY(%(heights)s))"


@dataclass(frozen=True)
class Difference:
    topic: Topic[Any]
    height: int
    stored: dict[str, Any] | None
    wanted: dict[str, Any] | None

    def __str__(self) -> str:
        stored, wanted = self.stored, self.wanted
        row = wanted or stored or {}
        name = next((f" {row[column]}" for column in _NAMES if column in row), "")
        where = f"{self.height}: {self.topic.table}{name}"
        if not stored or not wanted:
            return f"{where}: {'not on the node' if stored else 'missing'}"
        changed = [c for c in wanted if c not in ("created_at", *BASIS) and stored[c] != wanted[c]]
        return f"{where}: " + "; ".join(f"{c} is {stored[c]!r}, not {wanted[c]!r}" for c in changed)


def find_differences(
    connection: Connection, tables: ChainTables, topic: Topic[Any], heights: Sequence[int]
) -> list[Difference]:
    real = tables.sql(_EVENTS, table=str(topic.table))
    differs = tables.sql("({same}) IS NOT TRUE", same=same_row(topic))
    if topic is tables.accounts:  # a later block's balance is no difference
        real = tables.sql("LEFT JOIN {accounts}")
        differs = tables.sql("{account_differs} AND (t.{height} > s.{height}) IS NOT TRUE")
    query = tables.sql(
        _DIFFERENCES, copy=copy_of(topic), real=real, same_key=same_key(topic), differs=differs
    )
    return [
        Difference(topic, *row) for row in connection.execute(query, {"heights": list(heights)})
    ]


def describe_block(differences: list[Difference]) -> list[str]:
    """A block that never came would otherwise take a line for each of its rows."""
    if not any(d.topic.kind == "blocks" and not d.stored for d in differences):
        return list(map(str, differences))
    lacking = sum(not d.stored for d in differences)
    rest = [str(d) for d in differences if d.stored]
    return [f"{differences[0].height}: the block is missing (rows: {lacking:,})", *rest]
