"""The watch list as the commands and the API read it."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from prism_core.errors import PrismError
from prism_core.key_material import servable
from prism_domain.coverage.history import HISTORY_OF_ENTRY, WalletHistory
from prism_domain.watchlist.wallets import MAX_WATCHED
from prism_runtime.postgres.compose import sql

# A wallet that is on every EVM chain's list has no one first block. An old block that is fetched
# again gets today's rules, so the first must also lie past the last run of earlier ones.
_WATCHED = """
SELECT address, CASE WHEN address NOT LIKE '0x%%' THEN 0 ELSE nullif(chain_id, 0) END AS chain_id,
    label, source, added AS rules_version,
    (SELECT created_at FROM rule_versions WHERE version = added) AS added_at,
    (SELECT height FROM block_checks b
    WHERE b.chain_id = coalesce(
            CASE WHEN address NOT LIKE '0x%%' THEN 0 ELSE nullif(w.chain_id, 0) END,
            (SELECT CASE count(*) WHEN 1 THEN min(chain_id) END FROM chains WHERE chain_id > 0))
        AND edge AND b.rules_version >= added AND NOT b.lookback AND origin = 'ingest'
        AND height > coalesce((SELECT height FROM block_checks e WHERE e.chain_id = b.chain_id
            AND e.edge AND e.rules_version < added AND e.origin = 'ingest'
            ORDER BY e.rules_version DESC, e.height DESC LIMIT 1), -1)
    ORDER BY b.rules_version, height LIMIT 1) AS watched_from,
    {history} AS history
FROM watched_addresses w WHERE removed IS NULL
"""
WATCHED_SQL = sql(_WATCHED, history=HISTORY_OF_ENTRY).as_string()
"""Takes more conditions, and an order."""

LISTED_SQL = "SELECT coalesce((SELECT listed FROM rule_versions ORDER BY version DESC LIMIT 1), 0)"

ENTRIES_SQL = """
SELECT address, chain_id, source FROM watched_addresses
WHERE address = ANY(%(addresses)s) AND removed IS NULL
"""

NOT_WATCHED = "it is not watched"


class WatchedWallet(BaseModel):
    address: str
    chain_id: int | None = Field(description="0 for Solana; null for every EVM chain")
    label: Annotated[str | None, AfterValidator(servable)]
    source: Literal["watch", "environment"] = Field(description="The latter is WATCH_ADDRESSES")
    rules_version: int = Field(description="The one that added it")
    added_at: datetime
    watched_from: int | None = Field(
        description="The stored slot or block from which ingest gave each with it on the list; "
        "null until then, and for a wallet of several EVM chains"
    )
    history: WalletHistory | None = Field(description="The latest that was asked for, if any was")


def has_room(listed: int, new: int) -> bool:
    return not new or listed + new <= MAX_WATCHED


def require_room(listed: int, new: int) -> None:
    if not has_room(listed, new):
        raise PrismError(
            f"the watch list holds {listed:,} addresses, and {new:,} more would pass its limit "
            f"of {MAX_WATCHED:,}"
        )


def why_not_removable(entries: list[tuple[int, str]], chain_id: int | None) -> str | None:
    """Takes the chain id and source of each of an address's entries."""
    if any(source == "watch" and chain_id in (None, chain) for chain, source in entries):
        return None
    if any(source == "environment" for _, source in entries):
        return "it is in WATCH_ADDRESSES; take it out there, and restart the refractor"
    if any(chain == 0 for chain, _ in entries):
        return "it is watched on every EVM chain; remove it with no chain id"
    return NOT_WATCHED
