"""The checks that both kinds of chain share."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from prism_core.errors import FatalError
from prism_nodes.block import Unavailable
from prism_nodes.errors import HttpError, RateLimited, RpcError, SourceError
from prism_nodes.pool import Pool, Provider
from prism_nodes.rpc import LARGEST_BATCH, Rpc
from prism_nodes.survey import Survey
from prism_ops.doctor.findings import Notes
from prism_runtime.logs import describe

SECONDS = 5
REACH = "check the URL and its key, and that this machine may reach it"
SLOW_DOWN = "set RPC_RATE_LIMIT to what your plan allows, or add a provider"

_BATCHES = (LARGEST_BATCH, 25, 10, 5, 2)


@asynccontextmanager
async def trying(
    note: Callable[[str, str, str], None], check: str, advice: str
) -> AsyncIterator[None]:
    """Notes a failure, and goes on after the block."""
    try:
        async with asyncio.timeout(SECONDS):
            yield
    except TimeoutError:
        note(check, f"no answer in {SECONDS} s", advice)
    except RateLimited as error:
        note(check, describe(error), SLOW_DOWN)
    except (SourceError, Unavailable, FatalError) as error:
        note(check, describe(error), advice)


def impatient(provider: Provider[Any]) -> None:
    """A doctor reports a rate limit, where a service would wait it out."""
    provider.node.rpc.pace.can_leave = lambda: True


def note_cluster(notes: Notes, name: str, genesis: str, expected: str | None, whose: str) -> bool:
    if not genesis:
        advice = "make sure by hand that it serves the chain that you mean"
        notes.warning("cluster", f"{name}; it does not tell its genesis hash", advice)
    elif expected in (None, genesis):
        notes.ok("cluster", name)
    else:
        finding = f"{name} has the genesis hash {genesis}, and {whose} {expected}"
        notes.fault("cluster", finding, "take this endpoint out, or use a new store for its chain")
        return False
    return True


async def check_batches(notes: Notes, rpc: Rpc, method: str) -> None:
    """Last of an endpoint's checks, since it may run into the rate limit."""
    async with trying(notes.warning, "batches", "nothing: Prism finds the limit as it goes"):
        for size in (s for s in _BATCHES if s <= max(rpc.pace.per_second or LARGEST_BATCH, 2)):
            with suppress(RpcError, HttpError):
                await rpc.together(method, [[]] * size)
                notes.ok("batches", f"it takes {size} calls at once")
                return
        advice = "prefer a provider that takes them: on an EVM chain, finality by number needs two"
        notes.warning("batches", "it takes none", advice)


async def check_agreement(notes: Notes, pool: Pool[Any]) -> None:
    if len(pool.providers) > 1:
        try:
            await Survey(pool).once()
        except FatalError as error:
            notes.fault("agreement", describe(error), "find out which is wrong, and take it out")
        else:
            tips = [p.health.tip for p in pool.in_order() if p.health.tip is not None]
            spread = f", with tips {max(tips) - min(tips):,} apart" if tips else ""
            notes.ok("agreement", f"none of {len(tips)} contradicts another{spread}")
