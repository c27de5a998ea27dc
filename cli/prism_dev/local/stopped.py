"""Starts the servers of a home in which no `prism up` runs, for a backup or a restore."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from prism_dev.local.disk import Reserve
from prism_dev.local.files import locked, private_folder
from prism_dev.local.kafka import LocalKafka
from prism_dev.local.postgres import LocalPostgres
from prism_dev.local.process import Member
from prism_runtime.logs import configure_logging
from prism_runtime.settings import Settings

log = logging.getLogger(__name__)


def has_tables(home: Path) -> bool:
    return (home / "postgres/cluster/data").exists()


@contextmanager
def home_servers(settings: Settings, command: str) -> Iterator[tuple[Settings, LocalKafka | None]]:
    """Those that the settings do not name, as `prism up` would. A Kafka with no data stays off."""
    home, kafka = settings.prism_home, None
    # A home's Kafka goes with the home's own tables, if it has any.
    has_topics = (home / "kafka/data").exists() and not (settings.database_url and has_tables(home))
    own_kafka = has_topics and not settings.kafka_bootstrap_servers
    servers: list[Member] = []
    with ExitStack() as cleanup:
        if own_kafka or not settings.database_url:
            private_folder(home)
            refusal = f"Prism is running in {home}; stop it, and run `prism {command}` again"
            cleanup.enter_context(locked(home / "up.lock", 0, refusal))
            Reserve(home).require_room()
        found = {}
        if not settings.database_url:
            servers.append(postgres := LocalPostgres(home))
            found["database_url"] = postgres.url
        if own_kafka:
            servers.append(kafka := LocalKafka(home, password=True))
            found |= {"kafka_bootstrap_servers": kafka.address, **kafka.security}
        settings = settings.model_copy(update=found)
        configure_logging(settings, command)  # now with the local passwords among the secrets
        for server in servers:
            log.info("starting %s in %s", server.name, home)
            cleanup.callback(server.stop)
            server.start()
        yield settings, kafka


@contextmanager
def emptied(kafka: LocalKafka) -> Iterator[None]:
    """Its data is put back after an error."""
    kafka.stop()
    aside = kafka.data.with_name("data.old")
    shutil.rmtree(aside, ignore_errors=True)
    kafka.data.rename(aside)
    try:
        yield
    except BaseException:
        aside.rename(kafka.data)
        raise
    shutil.rmtree(aside)
