"""The tests' Kafka and PostgreSQL: from the environment, else Docker, else this machine."""

import tempfile
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from prism_dev.local.kafka import LocalKafka
from prism_dev.local.postgres import LocalPostgres


@dataclass(frozen=True)
class Servers:
    kafka: str
    postgres: str


@contextmanager
def find_servers(kafka, postgres):
    with ExitStack() as cleanup:
        if not (kafka and postgres):
            start_kafka, start_postgres = (
                (_kafka_container, _postgres_container)
                if _docker_answers()
                else (_local_kafka, _local_postgres)
            )
            kafka = kafka or start_kafka(cleanup)
            postgres = postgres or start_postgres(cleanup)
        yield Servers(kafka, postgres)


def _docker_answers():
    from docker.errors import DockerException
    from testcontainers.core.docker_client import DockerClient

    try:
        with closing(DockerClient(timeout=5).client) as client:
            return client.ping()
    except (DockerException, OSError):
        return False


def _kafka_container(cleanup):
    from testcontainers.community.kafka import KafkaContainer

    container = KafkaContainer().with_kraft()
    container.with_env("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "1000")
    container.with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
    container.with_env("KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS", "5000")
    return cleanup.enter_context(container).get_bootstrap_server()


def _postgres_container(cleanup):
    from testcontainers.community.postgres import PostgresContainer

    container = PostgresContainer("postgres:18", driver=None)
    container.with_command("postgres -c fsync=off -c max_connections=200")
    return cleanup.enter_context(container).get_connection_url()


def _local_kafka(cleanup):
    return _started(cleanup, LocalKafka, {}).address


def _local_postgres(cleanup):
    return _started(cleanup, LocalPostgres, {"fsync": "off"}).url


def _started(cleanup, kind, extra):
    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="prism-test-")))
    server = kind(home, extra)
    cleanup.callback(server.stop)
    server.start()
    return server
