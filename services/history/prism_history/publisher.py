"""Publishes the blocks that name some wallets, no faster than the writer stores them."""

from collections.abc import Collection
from dataclasses import replace

from prism_core.chain import WATCHED, chain_name
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import ORIGIN_FETCH, RawBlock
from prism_decode.rules import Rules
from prism_domain.coverage.folding import FOLDED_HEIGHTS
from prism_domain.coverage.history import LOOKED_AT, READ_WHOLE
from prism_domain.store.blocks import publish_block
from prism_domain.store.republish import Republisher, Stored
from prism_domain.watchlist.control import ControlLog
from prism_history.patience import PIPELINE, Patience
from prism_nodes.block import SourceBlock
from prism_runtime import metrics
from prism_runtime.clock import now_us
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.settings import Settings

_IN_FLIGHT = 32  # live blocks queue behind these

_HELD = sql(
    """
SELECT height FROM block_checks c
WHERE chain_id = %(chain)s AND height = ANY(%(heights)s) AND whole AND scope <> ''
    AND {looked_at} >= %(request)s AND projections @> %(projections)s::text[]
""",
    looked_at=LOOKED_AT,
)
# A block that the chain has left out meanwhile never comes.
_ARRIVED = sql(
    """
SELECT h, c.dead_letters FROM unnest(%(heights)s::int8[]) h
LEFT JOIN block_checks c ON (c.chain_id, c.height) = (%(chain)s, h)
WHERE CASE WHEN c.height IS NULL
    THEN h <@ {read_whole} AND NOT h <@ {folded}
    ELSE problem IS NULL AND {looked_at} >= %(request)s END
""",
    looked_at=LOOKED_AT,
    read_whole=READ_WHOLE,
    folded=FOLDED_HEIGHTS,
)
_COMPLETE_FROM = "SELECT complete_from FROM watermarks WHERE chain_id = %s"


class HistoryPublisher(Republisher):
    def __init__(
        self, settings: Settings, control: ControlLog, connection: Connection, request: int
    ) -> None:
        super().__init__(settings, control)
        self._tables, self._request = connection, request
        self._in_flight: set[int] = set()

    def held(self, chain_id: int, heights: Collection[int], projections: list[str]) -> set[int]:
        """Those that are stored whole, and were decoded with the request's wallets."""
        asked = {"chain": chain_id, "heights": list(heights), "request": self._request}
        return set(column(self._tables, _HELD, asked | {"projections": projections}))

    async def put(self, block: SourceBlock) -> str | None:
        """Returns the reason, if it is refused."""
        header = block.header
        await self.drain(header.chain_id, _IN_FLIGHT - 1)
        if not self.stamp([block]):
            return self.refused[header.height]
        if header.height in self.untraced:
            raise PrismError(f"block {header.height} would lose its call traces; see EVM_TRACES")
        publish_block(self.publisher, block)
        self._in_flight.add(header.height)
        metrics.HISTORY_BLOCKS.labels(chain_name(header.chain_id)).inc()
        return None

    async def drain(self, chain_id: int, most: int = 0) -> None:
        """Returns once no more than this many blocks are on their way."""
        patience = Patience()
        while len(self._in_flight) > most:
            asked = {"chain": chain_id, "heights": list(self._in_flight), "request": self._request}
            for height, dead_letters in self._tables.execute(_ARRIVED, asked).fetchall():
                if dead_letters:
                    raise PrismError(f"block {height} cannot be decoded whole; see `prism dlq`")
                self._in_flight.remove(height)
            if len(self._in_flight) > most:
                await patience.wait(
                    len(self._in_flight),
                    f"the rows of block {max(self._in_flight)} have not come; {PIPELINE} If so, "
                    "retention has dropped them again",
                )

    def widen(self, block: RawBlock, stored: Stored, rules: Rules, at_least: int = 0) -> Rules:
        """A stored block keeps its settings, so that only the wallets' rows are new."""
        in_force = rules
        if stored.rules_version:
            own = self.control.at(stored.rules_version)
            rules = replace(own, balance_changes=in_force.balance_changes)
        below = block.height < (scalar(self._tables, _COMPLETE_FROM, [block.chain_id]) or 0)
        if below and (not stored.hash or stored.scope == WATCHED):
            block.for_wallets, block.origin, block.created_at_us = True, ORIGIN_FETCH, now_us()
            block.rules_version = 0  # or a raw copy that was once whole would be so again
        # Always a lookback, so that no old block passes for the first one with a wallet listed.
        return super().widen(block, stored, rules, max(at_least, in_force.version + 1))
