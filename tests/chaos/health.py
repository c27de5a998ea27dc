"""Holds `healthy` against what can be seen from outside: frozen stages, and work that waits."""

import time
from contextlib import contextmanager, suppress

import httpx
import psycopg

from prism_core.chain import SOLANA
from tests.chaos.checker import snapshot
from tests.chaos.watchers import Watcher

STILL_SECONDS = 15

_NOTIFIER = """SELECT read_through FROM notifier
    WHERE read_through < (SELECT max(sequence) FROM block_events)"""


def check_health(status, still, owed):
    """`still` has seconds by (stage, chain), where None is every chain. `owed` has heights."""
    chains = {SOLANA: status} | {int(name): found for name, found in status["evm"].items()}
    for chain_id, found in chains.items():
        if not found["healthy"]:
            continue
        for (stage, of_chain), seconds in still.items():
            if seconds > STILL_SECONDS and of_chain in (None, chain_id):
                yield f"chain {chain_id} is healthy, and {stage} stood still for {seconds:.0f} s"
        if (through := found["complete_through"] or 0) < owed.get(chain_id, 0):
            yield f"chain {chain_id} is healthy at {through}, and lacks up to {owed[chain_id]}"


class HealthWatcher(Watcher):
    def __init__(self, url, truths, apis):
        super().__init__(0.5)
        self._url, self._truths, self._apis = url, truths, apis
        self._frozen, self._waiting = {}, {}
        self.healthy_at = self.unhealthy_at = 0
        """When the latest request for the status that said so was sent."""
        self.owed = {}
        """By chain, a height that was confirmed while nothing ran."""

    @contextmanager
    def standing_still(self, stage):
        self._frozen = {(stage, None): time.monotonic()}
        try:
            yield
        finally:
            self._frozen = {}

    def check(self):
        with suppress(psycopg.OperationalError, httpx.HTTPError):
            for api in list(self._apis):
                before, owed, asked = self._standing(), self.owed, time.monotonic()
                status = api.http.get("/api/status").raise_for_status().json()
                after = self._standing()
                still = {key: asked - at for key, at in before.items() if after.get(key) == at}
                self.failures += check_health(status, still, owed)
                if all(chain["healthy"] for chain in (status, *status["evm"].values())):
                    self.healthy_at, self.checks = asked, self.checks + 1
                else:
                    self.unhealthy_at = asked

    def _standing(self):
        """Since when each stage has been frozen, or has been where it is while work waits."""
        with snapshot(self._url) as connection:
            read = connection.execute(_NOTIFIER).fetchone()
            through = dict(connection.execute("SELECT chain_id, complete_through FROM watermarks"))
        places = {("the notifier", None): read} if read else {}
        for truth in self._truths:
            chain_id = truth.layout.chain_id
            if (at := through.get(chain_id) or 0) < max(truth.blocks, default=0):
                places["the watermark", chain_id] = at
        now = time.monotonic()
        self._waiting = {place: self._waiting.get(place, now) for place in places.items()}
        return {key: since for (key, _), since in self._waiting.items()} | self._frozen
