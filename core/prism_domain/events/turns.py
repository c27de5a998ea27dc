"""Events are made by one replica at a time, so that they commit in order."""

from collections.abc import Iterator
from contextlib import contextmanager

from prism_runtime.postgres.connection import Connection


@contextmanager
def turn(connection: Connection) -> Iterator[None]:
    """The lock comes before the snapshot, so that is never stale."""
    with connection.transaction():
        connection.execute(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; LOCK notifier IN EXCLUSIVE MODE"
        )
        yield
