"""The advisory locks that order the writers' transactions.

Whatever adds a chain's rows shares its lock. Whatever removes them takes it alone, so that no batch
can slip in rows of a block that has just been withdrawn.
"""

from contextlib import suppress

from psycopg.errors import LockNotAvailable, QueryCanceled
from psycopg.sql import Composable, Composed, Literal

from prism_core.chain import SOLANA
from prism_runtime.postgres.compose import Part, sql
from prism_runtime.postgres.connection import Connection, scalar

BRIEFLY = sql("SET LOCAL statement_timeout = '500ms'")
"""Everyone queues behind a waiting lock, so it waits for less than a deadlock check."""

_ATTEMPTS = 3
_AWAITED = """
SELECT true FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))
"""


def rows_key(chain_id: int) -> Composed:
    name = "prism.rows" if chain_id == SOLANA else f"prism.rows.{chain_id}"
    return sql("hashtext({name})", name=Literal(name))


def share_rows(chain_id: int) -> Composed:
    return sql("SELECT pg_advisory_xact_lock_shared({key})", key=rows_key(chain_id))


def own_rows(chain_id: int) -> Composed:
    return sql("SELECT pg_advisory_xact_lock({key})", key=rows_key(chain_id))


def own_watermark(chain_id: int) -> Composed:
    """With the rows shared. Whoever owns them needs no more."""
    return sql("SELECT pg_advisory_xact_lock(hashtext('prism.watermark.' || {c}))", c=chain_id)


def partition_key(chain_id: int, low: Part) -> Composed:
    """Retention holds this while it counts a range's rows, and asks to own the rows next.

    So a batch for that range must wait for it without sharing them.
    """
    return sql("hashtext('prism.span.' || {chain} || '.' || {low})", chain=chain_id, low=low)


def give_way(connection: Connection) -> None:
    """Raises if another session waits for a lock that this one holds."""
    if is_awaited(connection):
        raise LockNotAvailable("it gives way to others")


def is_awaited(connection: Connection) -> bool:
    return bool(scalar(connection, _AWAITED))


def shut_out(connection: Connection, locks: Composable, polite: bool = False) -> None:
    """Takes locks that are asked for BRIEFLY, in a few turns. Without `polite`, one who began to
    wait for this session earlier could find a deadlock in a later turn, and fail."""

    def attempt() -> None:
        if polite:
            give_way(connection)
        with connection.transaction():
            connection.execute(sql("{locks}; SET LOCAL statement_timeout = 0", locks=locks))

    for _ in range(_ATTEMPTS - 1):
        with suppress(QueryCanceled):
            return attempt()
    attempt()
