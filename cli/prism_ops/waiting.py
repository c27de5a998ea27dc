"""Waits for published blocks to come through the refractor and the writer."""

import logging
import time
from collections.abc import Collection

from psycopg.sql import SQL, Literal

from prism_core.errors import PrismError
from prism_core.family import FAMILIES
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_domain.coverage.grants import THIS_CHAIN
from prism_domain.decoders.coverage import proven_heights
from prism_domain.store.chain_tables import is_of_family
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, connect, scalar
from prism_runtime.settings import Settings

_PATIENCE_SECONDS = 120
_DECODER_SECONDS = 15

_CHECKS = """
SELECT w.height, c.dead_letters
FROM unnest(%(heights)s::int8[], %(revisions)s::int8[], %(versions)s::int8[])
    w (height, revision, version)
LEFT JOIN revisions r ON (r.chain_id, r.height) = (%(chain)s, w.height)
LEFT JOIN block_checks c ON (c.chain_id, c.height) = (%(chain)s, w.height)
WHERE coalesce(r.revision, 0) >= w.revision AND CASE
    WHEN c.height IS NOT NULL THEN c.problem IS NULL AND c.rules_version >= w.version
        AND (c.dead_letters = 0 OR NOT %(clean)s)
    ELSE EXISTS (SELECT FROM withdrawn_blocks x WHERE (x.chain_id, x.height) = (%(chain)s, w.height)
        AND x.withdrawn_at >= to_timestamp(r.revision / 1e6))
END
"""
_UNDECODED = sql(
    """
SELECT name FROM unnest(%(heights)s::int8[], %(versions)s::int4[]) w (h, version)
JOIN block_checks c ON (c.chain_id, c.height) = (%(chain)s, h) JOIN watermarks USING (chain_id)
JOIN decoders d ON active AND versions @> w.version
JOIN decoder_editions e ON (e.decoder, e.edition) = (d.id, d.edition)
WHERE ({of_its_family}) AND coalesce(e.chain_id, c.chain_id) = c.chain_id
    AND NOT h <@ {proven}
    AND ((h BETWEEN complete_from AND complete_through) IS TRUE OR NOT EXISTS (
        SELECT FROM decoded_blocks WHERE (chain_id, height, decoder) = (c.chain_id, h, d.id)))
LIMIT 1
""",
    proven=proven_heights(THIS_CHAIN, sql("d.id")),
    of_its_family=SQL(" OR ").join(
        sql("family = {name} AND {has}", name=Literal(name), has=is_of_family(THIS_CHAIN, family))
        for name, family in FAMILIES.items()
    ),
)

log = logging.getLogger(__name__)


def wait_for_rows(
    settings: Settings, blocks: Collection[RawBlock], clean: bool = False
) -> dict[int, int]:
    """Takes one chain's blocks, and returns each height's dead letters. `clean` waits for none."""
    (chain_id,) = {block.chain_id for block in blocks}
    done: dict[int, int] = {}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with connect(settings) as connection:
        while left := {block.height: block for block in blocks if block.height not in done}:
            params = {
                "heights": list(left),
                "revisions": [block.revision for block in left.values()],
                "versions": [block.rules_version for block in left.values()],
            }
            rows = connection.execute(_CHECKS, params | {"chain": chain_id, "clean": clean})
            if arrived := {height: dead_letters or 0 for height, dead_letters in rows}:
                done |= arrived
                deadline = time.monotonic() + _PATIENCE_SECONDS
            elif time.monotonic() > deadline:
                query = "SELECT retained_from > %s FROM chains WHERE chain_id = %s"
                old = scalar(connection, query, [min(left), chain_id])
                raise PrismError(
                    f"block {min(left)} is safe in Kafka, but its rows have not come in "
                    f"{_PATIENCE_SECONDS} s; are the refractor and the writer running?"
                    + (" If so, retention has dropped them again." if old else "")
                )
            else:
                time.sleep(0.1)
        _wait_for_decoders(connection, chain_id, blocks)
    return done


def _wait_for_decoders(connection: Connection, chain_id: int, blocks: Collection[RawBlock]) -> None:
    """Only briefly: a decoder in trouble fails no command."""
    versions = {b.height: b.rules_version for b in blocks if not b.withdrawn}
    asked = {"chain": chain_id, "heights": list(versions), "versions": list(versions.values())}
    deadline = time.monotonic() + _DECODER_SECONDS
    while (name := scalar(connection, _UNDECODED, asked)) and time.monotonic() < deadline:
        time.sleep(0.1)
    if name:
        log.warning("the decoder %s has not stored its rows yet; see `prism decoder list`", name)
