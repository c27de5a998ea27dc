"""The part of `prism verify` that is for users' tables."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from itertools import chain

from psycopg.errors import UndefinedTable

from prism_core import topics
from prism_core.pb.decoded_pb2 import DecodedBlock
from prism_decode.decoders.alone import decode_alone
from prism_decode.decoders.block_rows import joined_parts
from prism_decode.decoders.running import ChainDecoders
from prism_domain.coverage.spans import Span, inside
from prism_domain.decoders.catalogue import Decoder, edition_of, every_decoder
from prism_domain.decoders.children import of_children
from prism_domain.decoders.coverage import read_coverage
from prism_domain.decoders.entries import Entry, entries_of, look_up
from prism_domain.decoders.inheriting import inherit, key_text
from prism_domain.decoders.schema import on_chain, table_of
from prism_domain.decoders.store import write_decoded
from prism_domain.store.blocks import open_publisher
from prism_domain.store.partitions import range_size
from prism_domain.store.store import Store
from prism_nodes.block import SourceBlock
from prism_nodes.node import Node, fetch_blocks
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import connect, scalar
from prism_runtime.settings import Settings

_DIFFERENCES = """
WITH s AS (
    SELECT {columns} FROM (
        SELECT r.* FROM unnest(%s::text[]) p, json_populate_recordset(NULL::{table}, p::json) r) w
), t AS (
    SELECT {columns} FROM {table} WHERE {on_chain} AND {height} = %s AND {key} <> ALL(%s::text[]))
SELECT (SELECT count(*) FROM (TABLE s EXCEPT TABLE t) missing),
    (SELECT count(*) FROM (TABLE t EXCEPT TABLE s) surplus)
"""
_EXISTS = "SELECT to_regclass(format('%%I.%%I', %s::text, %s::text)) IS NOT NULL"


class Comparison:
    """A block is compared under the edition that is claimed for it, or that still lacks it."""

    def __init__(self, store: Store, chain_id: int) -> None:
        self._store, self._connection, self._chain_id = store, store.connection, chain_id
        self._decoders = every_decoder(self._connection)
        self._compiled: dict[tuple[int, int], ChainDecoders] = {}

    def differences(self, block: SourceBlock, repair: Publisher | None) -> list[str]:
        height, lines = block.header.height, []
        found = read_coverage(self._connection, self._decoders, self._chain_id)
        for decoder, coverage in zip(self._decoders, found, strict=True):
            edition = coverage.edition_at(height)
            if not edition and inside(chain(*coverage.missing()), Span(height, height)):
                edition = decoder.edition
            if edition:
                parts = self._decode(block, decoder, edition)
                own = list(self._compare(decoder, edition, parts))
                if own and repair:
                    self._repair(repair, parts)
                lines += [f"{height}: {line}" for line in own]
        return lines

    def _decode(self, block: SourceBlock, decoder: Decoder, edition: int) -> list[DecodedBlock]:
        if (key := (decoder.id, edition)) not in self._compiled:
            self._compiled[key] = ChainDecoders([edition_of(self._connection, decoder, edition)])
        version, copy_id = decoder.version or 0, random.getrandbits(64)
        return decode_alone(block.header, block.transactions, self._compiled[key], version, copy_id)

    def _compare(self, decoder: Decoder, edition: int, parts: list[DecodedBlock]) -> Iterator[str]:
        wanted = defaultdict[str, list[str]](list)
        entry = self._as_stored(decoder, joined_parts(parts))
        for rows in entry.rows:
            wanted[rows.table].append(rows.json.decode())
        for table in self._compiled[decoder.id, edition].editions[0].plan.live:
            name = f"{decoder.name}.{table.name}"
            if not scalar(self._connection, _EXISTS, [decoder.name, table.name]):
                yield f"{name}: the table is missing"
                continue
            query = sql(
                _DIFFERENCES,
                columns=joined(column.name for column in table.columns),
                table=table_of(decoder, table.name),
                on_chain=on_chain(self._chain_id),
                height=decoder.plan.height,
                key=key_text(decoder.plan),
            )
            ((missing, surplus),) = self._connection.execute(
                query,
                [wanted[table.name], parts[0].height, list(entry.inherited.get(table.name, ()))],
            )
            if missing or surplus:
                yield f"{name}: {missing:,} rows are missing, and {surplus:,} are not on the node"

    def _as_stored(self, decoder: Decoder, block: DecodedBlock) -> Entry:
        """Earlier editions' rows that stay are not compared: this one cannot give them."""
        ((entry,),) = entries_of([block])
        of_children(self._connection, decoder, [entry])
        found = look_up(self._connection, self._chain_id, [entry])[entry.key]
        block.revision = found.revision
        with suppress(UndefinedTable):  # the comparison names it
            inherit(self._connection, decoder, self._chain_id, [(entry, found.earlier)])
        return entry

    def _repair(self, publisher: Publisher, parts: list[DecodedBlock]) -> None:
        """On the topic for later rebuilds, and at once here for the second check."""
        height = parts[0].height
        revision = self._store.revisions(self._chain_id, [height]).get(height, 0)
        for part in parts:
            part.revision, part.repair = revision, True
        publisher.deliver([(topics.decoded_topic(self._chain_id), part) for part in parts])
        write_decoded(self._store, parts)


async def mend_decoded(settings: Settings, node: Node, heights: Sequence[int]) -> None:
    """After a repair of whole blocks, which ran only the decoders that their own rules have."""
    with connect(settings) as connection:
        if every_decoder(connection):
            await node.finalized()
            users = Comparison(Store(connection, range_size(settings)), node.chain_id)
            publisher = open_publisher(settings)
            async with aclosing(fetch_blocks(node, heights, settings.rpc_concurrency)) as results:
                async for _, block in results:
                    if isinstance(block, SourceBlock):
                        users.differences(block, publisher)
