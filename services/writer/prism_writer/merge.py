"""The merge on the natural key. Its result never depends on the order in which rows arrive."""

from typing import Any

from prism_core.topics import Topic
from prism_writer.rows import Layout

# Of two rows with one key, the one that sorts first by these stays.
_EARLIEST = "{0}created_at"
_PREFERRED = {
    "blocks": "{0}dead_letters, {0}created_at",
    "account": "-{0}slot, -{0}tx_index, {0}created_at",
}


def merge_sql(topic: Topic[Any], layout: Layout, source: str) -> str:
    """Sorting by key also makes concurrent writers lock rows in one order."""
    key, rank = ", ".join(layout.key), _PREFERRED.get(topic.kind, _EARLIEST)
    return f"""
        INSERT INTO {layout.table} AS old ({layout.listed()})
        SELECT DISTINCT ON ({key}) {layout.listed()} FROM {source} AS new
        ORDER BY {key}, {rank.format("")}
        ON CONFLICT ({key}) DO UPDATE SET ({layout.listed()}) = ({layout.listed("excluded.")})
        WHERE ({rank.format("excluded.")}) < ({rank.format("old.")})
    """
