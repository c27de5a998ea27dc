"""One service under `prism up`: a `prism` command, and the ports that it answers on."""

import json
import math
import os
import sys
import urllib.error
import urllib.request
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from http.client import HTTPException

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from prism_core.errors import FatalError, PrismError
from prism_dev.local.ports import LOOPBACK, free_port
from prism_dev.local.process import FEW_ARENAS, Member, Process

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(eq=False)
class Child(Member):
    name: str
    arguments: Sequence[str]
    env: Mapping[str, str]
    feeds: bool = False
    """It publishes to the raw topics, so it stops first."""
    probes: str | None = None
    """The URL of /health and /ready, if they are not beside /metrics."""
    _port: int = field(default_factory=free_port)

    def start(self) -> None:
        own = {"METRICS_HOST": LOOPBACK, "METRICS_PORT": str(self._port), "BENCH_LOG": ""}
        ours = {**self.env, **own}
        # Settings ignore letter case, so the user's spelling must not stand beside ours.
        env = {name: value for name, value in os.environ.items() if name.upper() not in ours}
        command = [sys.executable, "-P", "-m", "prism_cli", *self.arguments]
        self._process = Process(command, env=FEW_ARENAS | env | ours)

    def run(self) -> None:
        """For a command that ends, and whose imports `prism up` would otherwise hold for good."""
        self.start()
        assert self._process
        try:
            self._process.wait(math.inf)
        finally:
            self.kill()
        if self.exit_code:
            kind = FatalError if self.exit_code == FatalError.EXIT_CODE else PrismError
            raise kind(f"`prism {self.name}` failed; its own message above says why")

    def probe(self, path: str) -> int | None:
        """The status code, or None without an answer."""
        return _get((self.probes or self._url) + path)[0]

    def unready(self) -> str | None:
        """Why, in its own words."""
        status, body = _get(f"{self._url}/ready")
        if status is None:
            return f"{self.name} {'does not answer' if self.running else 'is not running'}"
        return None if status == 200 else f"{self.name}: {json.loads(body)['error']}"

    def metrics(self) -> bytes:
        return _get(f"{self._url}/metrics")[1]

    @property
    def _url(self) -> str:
        return f"http://{LOOPBACK}:{self._port}"


def _get(url: str) -> tuple[int | None, bytes]:
    try:
        with _direct.open(url, timeout=2) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()
    except (OSError, HTTPException):
        return None, b""


class MergedMetrics:
    """Every child's metrics as one page, told apart by a `service` label."""

    def __init__(self, children: Sequence[Child]) -> None:
        self._children = children

    def __call__(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterable[Metric]:
        up = GaugeMetricFamily("indexer_service_up", "1 if the service answers", labels=["service"])
        families: dict[str, Metric] = {}
        for child in self._children:
            page = child.metrics()
            up.add_metric([child.name], bool(page))
            for family in text_string_to_metric_families(page.decode()):
                empty = Metric(family.name, family.documentation, family.type)
                merged = families.setdefault(family.name, empty)
                for sample in family.samples:
                    labels = {**sample.labels, "service": child.name}
                    merged.add_sample(sample.name, labels, sample.value)
        return [up, *families.values()]
