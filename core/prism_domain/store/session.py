"""A session whose work is done through a Store."""

from collections.abc import Callable
from typing import TypeVar

from prism_domain.store.partitions import range_size
from prism_domain.store.store import Store
from prism_runtime.health import Health
from prism_runtime.postgres.connection import Connection
from prism_runtime.postgres.session import Session
from prism_runtime.settings import Settings

T = TypeVar("T")


class StoreSession:
    def __init__(self, settings: Settings, health: Health, name: str) -> None:
        self._session = Session(settings, health, name)
        self._range_size = range_size(settings)
        self._store: Store | None = None

    def run(self, work: Callable[[Store], T]) -> T:
        """`work` must be safe to repeat."""
        return self._session.run(lambda connection: work(self._store_on(connection)))

    def _store_on(self, connection: Connection) -> Store:
        if self._store is None or self._store.connection is not connection:
            self._store = Store(connection, self._range_size)
        return self._store

    def close(self) -> None:
        self._session.close()
