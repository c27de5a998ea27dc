"""What is known of a block apart from its rows: that it was withdrawn, is final, or came short."""

from collections.abc import Collection, Iterable

from prism_core.pb.pipeline_pb2 import ShortBlock
from prism_domain.coverage.folding import FOLDED_HEIGHTS
from prism_domain.coverage.plans import planned
from prism_domain.store.chain_tables import tables_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

_WITHDRAWN = """
INSERT INTO withdrawn_blocks AS old VALUES (%s, %s, %s, to_timestamp(%s / 1e6))
ON CONFLICT (chain_id, height, hash)
DO UPDATE SET withdrawn_at = least(old.withdrawn_at, excluded.withdrawn_at)
"""
_WITHDRAWAL = """
UPDATE revisions SET withdrawal = greatest(withdrawal, %s) WHERE chain_id = %s AND height = %s
"""
_FINAL = sql(
    """
INSERT INTO final_blocks AS old (chain_id, height, hash)
SELECT %(chain)s, * FROM unnest(%(heights)s::int8[], %(hashes)s::text[]) claim (height, hash)
WHERE NOT height <@ {folded} ORDER BY 2
ON CONFLICT (chain_id, height) DO UPDATE SET hash = excluded.hash, stored = false
WHERE %(overrule)s AND old.hash <> excluded.hash
""",
    folded=FOLDED_HEIGHTS,
).as_string()
_SHORT = "INSERT INTO short_blocks VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING"


def note_withdrawn(
    connection: Connection, chain_id: int, height: int, hash_: str, revision: int
) -> None:
    connection.execute(_WITHDRAWN, [chain_id, height, hash_, revision])
    connection.execute(_WITHDRAWAL, [revision, chain_id, height])


def note_final(
    connection: Connection, chain_id: int, hashes: dict[int, str], overrule: bool = False
) -> None:
    """The first claim on a height stands, until a repair that asked the node overrules it."""
    if hashes:
        claims = {"chain": chain_id, "heights": list(hashes), "hashes": list(hashes.values())}
        planned(connection, _FINAL, claims | {"overrule": overrule})


def note_short(connection: Connection, chain_id: int, blocks: Iterable[ShortBlock]) -> None:
    for block in blocks:
        with connection.transaction():
            row = [chain_id, block.height, block.hash, block.most_votes]
            if connection.execute(_SHORT, row).rowcount:
                ask_for_check(connection, chain_id, [block.height])


def ask_for_check(connection: Connection, chain_id: int, heights: Collection[int]) -> None:
    """The watermark looks at these again, though no row changed."""
    if heights:
        connection.execute(
            "INSERT INTO changes SELECT %s, unnest(%s::int8[]), %s, 0",
            [chain_id, list(heights), tables_of(chain_id).manifest.table],
        )
