"""`prism dlq`: the dead letters that are not resolved, and another try at their blocks."""

import logging
from contextlib import suppress
from typing import Any

from psycopg.rows import dict_row

from prism_core.chain import SOLANA
from prism_core.errors import PrismError
from prism_decode.chunks import read_chunk, read_payloads
from prism_decode.records import Undecodable
from prism_decode.rules import Rules
from prism_domain.coverage.watermark import OPEN_DEAD_LETTERS, advance
from prism_domain.journal import read_journal
from prism_domain.store.blocks import decode_block, has_dead_letters
from prism_domain.store.readback import read_copy
from prism_domain.store.republish import Republisher
from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.chain_identity import same_cluster
from prism_nodes.connected import with_node
from prism_nodes.node import Node
from prism_ops.waiting import wait_for_rows
from prism_runtime.logs import describe
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import connect
from prism_runtime.settings import Settings

Letter = dict[str, Any]

_LETTERS = """
SELECT DISTINCT ON (chain_id, coalesce(height, -1 - "offset"), tx_index)
    chain_id, height, tx_index, reason, topic, partition, "offset"
FROM {open_letters}
ORDER BY chain_id, coalesce(height, -1 - "offset"), tx_index, created_at DESC LIMIT %s
"""

log = logging.getLogger(__name__)


def open_letters(settings: Settings, limit: int | None = None) -> list[Letter]:
    """One for each transaction, however many copies of its block came through."""
    query = sql(_LETTERS, open_letters=sql(OPEN_DEAD_LETTERS))
    with connect(settings) as connection:
        return connection.cursor(row_factory=dict_row).execute(query, [limit]).fetchall()


def dismiss_strays(settings: Settings) -> int:
    with connect(settings) as connection:
        dismissed = connection.execute("DELETE FROM dead_letters WHERE height IS NULL").rowcount
        advance(connection, every_chain=True)  # for status
    return dismissed


def retry_block(settings: Settings, letter: Letter) -> str | None:
    """Sends the letter's whole block through again, if it decodes now; else returns why not."""
    reason: str = letter["reason"]
    with Republisher(settings) as republisher:
        for fetch in (_from_kafka, _from_node):
            block = fetch(settings, letter)
            if block and not has_dead_letters(decode_block(Rules(), block)):
                if not (refused := republisher.publish(block)):
                    wait_for_rows(settings, [block.header], clean=True)
                    return None
                reason = refused
    return reason


def _from_kafka(settings: Settings, letter: Letter) -> SourceBlock | None:
    copy = read_copy(settings, letter["topic"], letter["partition"], letter["offset"]) or []
    with suppress(Undecodable):  # damaged chunks are what some dead letters are about
        chunks = [read_chunk(value) for _, value in copy]
        if chunks and len(chunks) == chunks[0].chunk_count:
            return SourceBlock(
                chunks[0].block, [payload for c in chunks for payload in read_payloads(c)]
            )
    return None


def _from_node(settings: Settings, letter: Letter) -> SourceBlock | None:
    async def fetch(node: Node) -> SourceBlock:
        await same_cluster(node, read_journal(settings))
        return await node.block(letter["height"])

    # Never the default endpoint: the block may have been imported from any cluster.
    chosen = settings.rpc_http_endpoint or "rpc_ws_endpoint" in settings.model_fields_set
    if letter["chain_id"] == SOLANA and not chosen:
        return None
    try:
        return with_node(settings, letter["chain_id"], fetch)
    except (Unavailable, PrismError) as error:  # other blocks may not need this node
        log.warning("cannot get %d from the node: %s", letter["height"], describe(error))
    return None
