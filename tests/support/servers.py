"""Where the tests' Kafka and PostgreSQL come from."""

from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Servers:
    kafka: str
    postgres: str


@contextmanager
def find_servers(kafka, postgres):
    yield Servers(kafka, postgres)
