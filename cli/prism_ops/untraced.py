"""Tells the user of each EVM chain on which the coin that contracts send is not seen."""

import asyncio
from contextlib import suppress

from prism_core.errors import FatalError
from prism_core.evm_coin import ALWAYS_LOGGED, COIN_LOGS
from prism_core.topics import EVM_INTERNAL_TRANSFER
from prism_nodes.connected import evm_providers
from prism_nodes.errors import SourceError
from prism_nodes.evm import EvmNode
from prism_runtime.postgres.connection import connect
from prism_runtime.settings import Settings

UNSEEN = (
    "coin that a contract sends, such as a Safe or an exchange, is not listed as a payment. "
    "For a watched wallet the reconciler finds it, as an `unexplained` credit with no sender"
)

_PROBE_SECONDS = 5
_NEWEST = """
SELECT chain_id, projections && %s::text[] FROM chains k, LATERAL (
    SELECT projections FROM block_checks WHERE chain_id = k.chain_id ORDER BY height DESC LIMIT 1) c
WHERE chain_id > 0 ORDER BY 1
"""


def by_nodes(settings: Settings) -> list[str]:
    """A sentence for each such chain. One whose nodes do not answer in time is left out."""
    return _sentences(asyncio.run(_ask_nodes(settings)))


def by_tables(settings: Settings, chain_id: int | None) -> list[str]:
    """The same from each chain's newest block, since ingest may have other settings."""
    with connect(settings) as connection:
        found = connection.execute(_NEWEST, [[EVM_INTERNAL_TRANSFER.kind, COIN_LOGS]]).fetchall()
    seen: dict[int, bool] = dict(found) or asyncio.run(_ask_nodes(settings))
    return _sentences({chain: seen[chain] for chain in seen if chain_id in (None, chain)})


def _sentences(seen: dict[int, bool]) -> list[str]:
    unseen = sorted(chain_id for chain_id in seen if not seen[chain_id])
    return [f"Chain {chain_id} is read without call traces, so {UNSEEN}." for chain_id in unseen]


async def _ask_nodes(settings: Settings) -> dict[int, bool]:
    seen: dict[int, bool] = {}

    async def ask(node: EvmNode) -> None:
        with suppress(SourceError, FatalError, TimeoutError):  # ingest reports those
            async with asyncio.timeout(_PROBE_SECONDS):
                await node.identify()
                traced = bool(settings.evm_traces) and not await node.tracer.probe()
                logged = node.chain_id in ALWAYS_LOGGED
                seen[node.chain_id] = seen.get(node.chain_id, logged) or traced
        await node.close()

    await asyncio.gather(*(ask(provider.node) for provider in evm_providers(settings)))
    return seen
