"""A Kafka and a PostgreSQL that nobody else uses, so that they can be killed."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from prism_dev.local.kafka import LocalKafka
from prism_dev.local.postgres import LocalPostgres
from prism_ops.migrate import migrate
from tests.support.servers import Servers
from tests.support.stack import Stack


@contextmanager
def killable_stack(folder, **env):
    """Yields a stack, its Kafka and its PostgreSQL, which runs with fsync on."""
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="prism-chaos-")))
        kafka, postgres = (
            LocalKafka(home),
            LocalPostgres(home, {"fsync": "on", "max_wal_size": "256MB"}),
        )
        cleanup.callback(kafka.kill)
        cleanup.callback(postgres.stop)

        def start_both():
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda server: server.start(), (kafka, postgres)))

        start_both()
        stack = cleanup.enter_context(Stack(Servers(kafka.address, postgres.url), folder, **env))
        cleanup.callback(start_both)  # the stack needs them to clean up
        migrate(stack.settings)
        yield stack, kafka, postgres
