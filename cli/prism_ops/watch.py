"""`prism watch`: changes the list on the control topic, and reads it from the tables."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from psycopg.rows import class_row

from prism_core.errors import PrismError
from prism_domain.coverage.history import EVM_CHAINS, SEVERAL_CHAINS
from prism_domain.store.blocks import open_publisher
from prism_domain.watchlist.control import control_end
from prism_domain.watchlist.rule_rows import copy_rules
from prism_domain.watchlist.wallets import (
    ByChain,
    Wallets,
    by_chain,
    is_evm,
    require_one_chain,
    send_change,
)
from prism_domain.watchlist.watched import (
    ENTRIES_SQL,
    LISTED_SQL,
    WATCHED_SQL,
    WatchedWallet,
    require_room,
    why_not_removable,
)
from prism_runtime.postgres.connection import Connection, column, connect, scalar
from prism_runtime.settings import Settings


def add(
    settings: Settings, wallets: Wallets, chain_id: int | None, history_from: int | None
) -> tuple[int, int]:
    """Returns the version that has them, and how many are new."""
    lists = checked(wallets, chain_id, history_from)
    publisher = open_publisher(settings)
    with connect(settings) as connection:
        ambiguous = history_from is not None and any(map(is_evm, lists.get(None, ())))
        if ambiguous and len(column(connection, EVM_CHAINS)) > 1:
            raise PrismError(SEVERAL_CHAINS)
        entries = _entries(settings, connection, lists)
        new = sum(
            (chain or 0, "watch") not in entries.get(address, ())
            for chain, addresses in lists.items()
            for address in addresses
        )
        require_room(scalar(connection, LISTED_SQL), new)
        send_change(publisher, lists, history_from=history_from)
        version = control_end(settings)
        copy_rules(connection, settings)
    return version, new


def checked(wallets: Wallets, chain_id: int | None, history_from: int | None) -> ByChain:
    """All that can be refused with no server."""
    lists = by_chain(wallets, chain_id)
    if history_from is not None:
        require_one_chain(lists)
    return lists


def remove(settings: Settings, addresses: Collection[str], chain_id: int | None) -> int:
    """All of them or none. Returns the version that lacks them."""
    lists = by_chain(dict.fromkeys(addresses), chain_id)
    publisher = open_publisher(settings)
    with connect(settings) as connection:
        entries = _entries(settings, connection, lists)
        for chain, wallets in lists.items():
            for address in wallets:
                if reason := why_not_removable(entries.get(address, []), chain):
                    raise PrismError(f"cannot remove {address}: {reason}")
        send_change(publisher, lists, remove=True)
        version = control_end(settings)
        copy_rules(connection, settings)
    return version


def listed(settings: Settings) -> Iterator[WatchedWallet]:
    """In the order in which they were added, and in constant memory."""
    with connect(settings) as connection, connection.transaction():
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")  # for a pager
        with connection.cursor("watched", row_factory=class_row(WatchedWallet)) as cursor:
            cursor.itersize = 5000
            yield from cursor.execute(WATCHED_SQL + "ORDER BY id", [])


def _entries(
    settings: Settings, connection: Connection, lists: ByChain
) -> dict[str, list[tuple[int, str]]]:
    copy_rules(connection, settings)
    entries = defaultdict(list)
    asked = {"addresses": [address for wallets in lists.values() for address in wallets]}
    for address, chain_id, source in connection.execute(ENTRIES_SQL, asked):
        entries[address].append((chain_id, source))
    return entries
