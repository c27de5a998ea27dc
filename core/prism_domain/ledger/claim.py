"""The heights in which every block has given a wallet's entries."""

from typing import Any

from psycopg.sql import SQL

from prism_core import topics
from prism_core.chain import NATIVE
from prism_core.family import SOLANA_FAMILY, family_of
from prism_domain.coverage.claims import claim_query
from prism_domain.coverage.grants import THIS_CHAIN

POSTED_CLAIM = claim_query(
    THIS_CHAIN,
    SQL("%(projections)s::text[]"),
    SQL("%(upto)s::int8"),
    SQL("%(wallet)s::text"),
    posted=True,
).as_string()
"""Takes `asked_for`, and gives a row for `Claim.of` or none."""

_SOLANA = (topics.ASSET_TRANSFER, topics.BALANCE_CHANGE)
# What only traces or a later release would show is left to the balances.
_COIN, _TOKEN = (topics.EVM_SUCCESS, topics.EVM_FAILED), (topics.EVM_TOKEN_TRANSFER,)


def asked_for(chain_id: int, wallet: str, asset: str | None, upto: int | None) -> dict[str, Any]:
    needed: tuple[topics.Topic[Any], ...] = _SOLANA
    if family_of(chain_id) is not SOLANA_FAMILY:
        needed = _COIN + _TOKEN if asset is None else _COIN if asset == NATIVE else _TOKEN
    kinds = [topic.kind for topic in needed]
    return {"chain": chain_id, "wallet": wallet, "projections": kinds, "upto": upto}
