"""Finds what a provider left out of a block, by asking every provider for it again."""

import logging
from collections import Counter
from collections.abc import Collection
from contextlib import aclosing
from typing import Any, NamedTuple

from psycopg.sql import Literal

from prism_core.chain import ALL, NATIVE, chain_name
from prism_core.family import EVM_FAMILY, family_of
from prism_decode.evm.token_logs import TRANSFER
from prism_decode.rules import Rules
from prism_domain.ledger.entry import Holding
from prism_domain.ledger.posting import ADDRESSES
from prism_domain.store.blocks import decode_block, has_dead_letters, publish_block
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.republish import read_stored, refusal
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError
from prism_nodes.evm_logs import EvmLogs
from prism_nodes.solana_addresses import SolanaAddresses
from prism_reconciler.nodes import ANSWER_SECONDS, BLOCK_SECONDS, Nodes
from prism_runtime import metrics
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import Connection, column

_MOST_SUSPECTS = 16
_MOST_SIGNATURES = 3000

_EVERYTHING = Rules(index_scope=ALL, balance_changes=ALL)

_UNSTORED = """
SELECT slot FROM unnest(%(slots)s::int8[], %(signatures)s::text[]) named (slot, signature)
WHERE (slot, signature) NOT IN (
    SELECT slot, signature FROM transactions WHERE slot = ANY(%(slots)s::int8[])
    UNION ALL SELECT slot, signature FROM failed_transactions WHERE slot = ANY(%(slots)s::int8[]))
"""
_LOGGED = """
SELECT block_number, count(*)
FROM evm_token_transfers, unnest(ARRAY[from_address, to_address]) party
WHERE chain_id = %(chain)s AND block_number > %(low)s AND block_number <= %(high)s
    AND token_address = %(asset)s AND party = %(wallet)s
    AND %(wallet)s IN (from_address, to_address)
GROUP BY 1
"""
_ROWS = """
SELECT {name}, party, count(*) FROM {table} t, unnest(ARRAY[{columns}]) party
WHERE {on_t} AND {height} = %(height)s AND party = ANY(%(accounts)s) GROUP BY 2
"""

log = logging.getLogger(__name__)


class Suspects(NamedTuple):
    heights: list[int]
    opened: bool = False
    """One of them has a transaction of the Solana account, and no earlier stretch has any."""


class _Indexed(NamedTuple):
    heights: list[int]
    older: bool = True
    """Whether the account may have had transactions before the stretch."""


class Repair(NamedTuple):
    height: int
    revision: int


class Refetch:
    def __init__(self, chain_id: int, nodes: Nodes, publisher: Publisher) -> None:
        self._chain_id, self._nodes, self._publisher = chain_id, nodes, publisher
        self._family = family_of(chain_id)
        self._repaired: dict[int, Counter[tuple[str, str]]] = {}
        # Token hints are made only for a list, and a copy is decoded here with none.
        named = ADDRESSES[self._family].items()
        self._columns = {t.name: columns for t, columns in named if t.name != "evm_token_hints"}

    async def suspects(
        self, connection: Connection, holding: Holding, low: int, high: int, patient: bool
    ) -> Suspects:
        """The blocks after `low` and up to `high` in which the holding may have moved unseen."""
        answers: Collection[_Indexed] = ()
        if self._family is not EVM_FAMILY or (holding.asset != NATIVE and high > low + 1):
            index = self._by_logs if self._family is EVM_FAMILY else self._by_signatures
            answers = await self._nodes.ask_all(
                lambda node: index(connection, node, holding, low, high), patient, ANSWER_SECONDS
            )
        if not answers and high - low <= 2 * _MOST_SUSPECTS:  # no index can tell
            found = read_stored(connection, self._chain_id, range(low + 1, high + 1))
            return Suspects(
                sorted(h for h, stored in found.items() if stored.hash or stored.stride)
            )
        heights = sorted({height for answer in answers for height in answer.heights})
        opened = bool(heights) and not any(answer.older for answer in answers)
        return Suspects(heights[:_MOST_SUSPECTS], opened)

    async def _by_signatures(
        self, connection: Connection, node: Any, holding: Holding, low: int, high: int
    ) -> _Indexed:
        found, seen, older = {}, 0, False
        mentions: Any = SolanaAddresses(node.rpc, high).mentions(holding.account)
        async with aclosing(mentions):
            async for mention in mentions:
                if older := mention.slot <= low or (seen := seen + 1) > _MOST_SIGNATURES:
                    break
                if mention.slot <= high:
                    found[mention.signature] = mention.slot
        asked = {"signatures": list(found), "slots": list(found.values())}
        return _Indexed(column(connection, _UNSTORED, asked), older)

    async def _by_logs(
        self, connection: Connection, node: Any, holding: Holding, low: int, high: int
    ) -> _Indexed:
        logs, party, logged = EvmLogs(node.rpc), f"0x{holding.wallet[2:]:0>64}", Counter[int]()
        for topics in ([TRANSFER, party], [TRANSFER, None, party]):
            logged.update(await logs.heights(low + 1, high, address=holding.asset, topics=topics))
        asked = holding._asdict() | {"chain": self._chain_id, "low": low, "high": high}
        stored = Counter[int](dict(connection.execute(_LOGGED, asked).fetchall()))
        return _Indexed(list(logged - stored))

    async def repair(
        self,
        connection: Connection,
        height: int,
        accounts: Collection[str],
        patient: bool,
        from_all: bool,
    ) -> Repair | None:
        """Publishes a copy that has more of these accounts' rows than the tables, if there is one.

        With `from_all`, it fails unless one has, or every provider gives a copy.
        """

        async def fetch(node: Any) -> SourceBlock:
            if must_be_final and (await node.finalized() or -1) < height:
                raise SourceError(f"{node.rpc.server} has yet to finalize block {height}")
            block: SourceBlock = await node.block(height)
            return block

        stored = read_stored(connection, self._chain_id, [height])[height]
        if not (stored.hash or stored.stride):
            return None
        if not stored.hash and stored.stride and not stored.stride.final:
            raise SourceError(f"block {height} can be added only once the next stored one is final")
        must_be_final = self._family is not EVM_FAMILY or not stored.hash
        copies = await self._nodes.ask_all(fetch, patient, BLOCK_SECONDS)
        stored = read_stored(connection, self._chain_id, [height])[height]
        best, most = None, self._stored_rows(connection, height, accounts)
        for copy in copies:
            header = copy.header
            fits = header.hash == stored.hash if stored.hash else not refusal(header, stored)
            if fits and not (copy.flaw or stored.loses_traces_to(header)):
                rows = self._rows_of(copy, accounts)
                if rows > most:
                    best, most = copy, rows
        if not best and from_all and len(copies) < len(self._nodes.providers):
            raise SourceError(f"a provider does not have block {height} yet")
        if not best or self._repaired.get(height) == most:
            return None
        self._repaired = {height: most}  # if the rules do not keep the new rows, once is enough
        header = best.header
        # One step up, so that a withdrawal on its way still outranks it.
        header.revision, header.rules_version = stored.revision + 1, stored.rules_version
        header.kept[:] = stored.kept
        if stride := stored.stride:
            stride.take_in(header)
            header.rules_version = stored.rules_version or stride.asked_version
        publish_block(self._publisher, best)
        metrics.BLOCKS_REPAIRED.labels(chain_name(self._chain_id)).inc()
        log.warning(
            "%s: block %d lacked a watched wallet's transaction, and is stored again",
            chain_name(self._chain_id),
            height,
        )
        return Repair(height, header.revision)

    def _rows_of(self, block: SourceBlock, accounts: Collection[str]) -> Counter[tuple[str, str]]:
        """By table and account. A copy that cannot be decoded whole has none."""
        records = decode_block(_EVERYTHING, block)
        named = (
            (str(topic.table), getattr(record, name))
            for topic, record in records
            for name in self._columns.get(str(topic.table), ())
        )
        rows = Counter(each for each in named if each[1] in accounts)
        return Counter() if has_dead_letters(records) else rows

    def _stored_rows(
        self, connection: Connection, height: int, accounts: Collection[str]
    ) -> Counter[tuple[str, str]]:
        tables = tables_of(self._chain_id)
        queries = (
            tables.sql(_ROWS, name=Literal(table), table=table, columns=joined(columns))
            for table, columns in self._columns.items()
        )
        asked = {"height": height, "accounts": list(accounts)}
        found = connection.execute(joined(queries, " UNION ALL "), asked)
        return Counter({(table, account): count for table, account, count in found})
