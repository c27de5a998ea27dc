"""One moment of the database, which can be read for as long as an export takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Executable, NullPool, create_engine

from prism_api.database import Database, Row
from prism_domain.retention.limits import PAUSE_RETENTION
from prism_ops.migrate import HOLD_MIGRATIONS
from prism_runtime.postgres.connection import connect
from prism_runtime.settings import Settings

BATCH_ROWS = 5000

# A role's own timeouts are meant for queries. One stays, so that a suspended export lets go.
_SESSION = """
SELECT set_config(name, '0', false) FROM pg_settings
WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout');
SET idle_in_transaction_session_timeout = '10min';
SET application_name = 'prism-export'; SET TimeZone = 'UTC'; SET DateStyle = 'ISO'
"""


class Snapshot(Database):
    """Answers the API's own queries, so that finality and completeness are judged by its code."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def rows(self, statement: Executable | str, **values: object) -> list[Row]:
        if isinstance(statement, str):
            result = self.connection.exec_driver_sql(statement, values)
        else:
            result = self.connection.execute(statement, values)
        return list(map(dict, result.mappings()))

    def batches(self, statement: Executable) -> Iterator[Sequence[Sequence[Any]]]:
        options = {"yield_per": BATCH_ROWS}  # through a cursor on the server
        with self.connection.execute(statement, execution_options=options) as result:
            yield from result.partitions(BATCH_ROWS)


@contextmanager
def snapshot(settings: Settings) -> Iterator[Snapshot]:
    """Readers do not hold up new partitions, but they do hold up a drop or a migration.

    Every writer would queue behind either. So retention passes its turns, and a migration waits
    before it asks for any table.
    """
    with connect(settings) as session:
        session.execute(_SESSION)
        session.execute(HOLD_MIGRATIONS)
        session.execute(PAUSE_RETENTION)
        engine = create_engine(
            "postgresql+psycopg://",
            creator=lambda: session,
            poolclass=NullPool,
            use_native_hstore=False,
            isolation_level="REPEATABLE READ",
        )
        with engine.connect() as connection:
            yield Snapshot(connection.execution_options(postgresql_readonly=True))
