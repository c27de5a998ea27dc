"""Check the tables and the API again and again, for as long as the faults go on."""

import threading
from contextlib import suppress
from random import Random

import httpx
import psycopg
from confluent_kafka import KafkaException

from prism_core.chain import SOLANA
from tests.chaos.checker import snapshot
from tests.chaos.claim import Claim
from tests.chaos.decoders import check_decoders
from tests.chaos.events import check_events


class Watcher(threading.Thread):
    def __init__(self, seconds):
        super().__init__(daemon=True)
        self._seconds, self._stopping = seconds, threading.Event()
        self.checks, self.failures = 0, []

    def run(self):
        try:
            while not self._stopping.wait(self._seconds):
                self.check()
        except Exception as error:
            self.failures.append(f"{type(self).__name__} ended: {error!r}")

    def stop(self):
        self._stopping.set()
        self.join()


class TableWatcher(Watcher):
    def __init__(self, url, truths, versions, shops):
        super().__init__(0.3)
        self._url, self._truths, self._versions = url, truths, versions
        self._shops, self._proven = shops, {}
        self.through = 0
        """Solana's watermark."""

    def check(self):
        with suppress(psycopg.OperationalError, KafkaException), snapshot(self._url) as connection:
            for truth in self._truths:
                stored = Claim(connection, truth, self._versions)
                if found := stored.check(self._proven.get(truth, {})):
                    self.failures.append(f"while {stored.claimed} was claimed: {found[:5]}")
                self.failures += check_events(connection, truth)
                self._proven[truth] = stored.checked
                if truth.layout.chain_id == SOLANA:
                    self.checks += bool(stored.claimed)
                    self.through = stored.claimed.stop - 1
            for shop in self._shops:
                self.failures += shop.check_unexplained(connection)
            if not self.checks % 4:
                self.failures += check_decoders(connection, self._truths)


class ApiWatcher(Watcher):
    def __init__(self, replies, apis, seed):
        """`apis` is the live list of the API's processes."""
        super().__init__(1)
        self._replies, self._apis, self._random = replies, apis, Random(seed)

    def check(self):
        for api in list(self._apis):
            try:
                self.failures += self._replies.sample(api.http, self._random)
                self.checks += 1
            except httpx.TransportError:
                pass
            except httpx.HTTPStatusError as error:
                early = not self.checks and error.response.status_code == 404  # no EVM block yet
                if not early and "the database is unavailable" not in error.response.text:
                    self.failures.append(f"{error.request.url}: {error.response.text}")
