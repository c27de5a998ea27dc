"""`prism demo`: `prism up` on a simulated chain, in a home of its own."""

import logging
import os
import re
import time
from pathlib import Path

from prism_cli.local import up
from prism_cli.local.child import Child
from prism_cli.local.ports import LOOPBACK, free_port
from prism_core.logs import configure_logging
from prism_core.settings import DEMO_FOLDER, load_settings

# Whatever names a real server, node, account or height.
_REAL = re.compile(
    r"DATABASE_(READ_)?URL|KAFKA_(BOOTSTRAP|SECURITY|SASL|SSL|REPLICATION)_\w+"
    r"|(RPC_\w+|GRPC)_ENDPOINT|EVM_\w+|X_TOKEN|START_SLOT|WATCH_ADDRESSES",
    re.IGNORECASE,
)
_NOTE = (
    " Both chains are SIMULATED: none of this data is real.\n"
    "Other `prism` commands find this demo while no `prism up` runs and neither\n"
    "DATABASE_URL nor KAFKA_BOOTSTRAP_SERVERS is set."
)

log = logging.getLogger(__name__)


class _Simulator(Child):
    """Its chain stands still while it is down, so that a long pause leaves nothing to repair."""

    def __init__(self, home: Path, port: int, grpc_port: int, evm_port: int) -> None:
        self._flags = (
            f"simulate --port {port} --grpc-port {grpc_port} --evm-port {evm_port}".split()
        )
        super().__init__("simulator", self._flags, {})
        self._age_file, self._epoch = home / "chain-age", 0

    def start(self) -> None:
        age = int(self._age_file.read_text() or 0) if self._age_file.exists() else 0
        self._epoch = int(time.time()) - age
        self.arguments = [*self._flags, "--epoch", str(self._epoch)]
        super().start()

    def probe(self, path: str) -> None:
        """It has no probes; the supervisor's round is when the chain's age is saved."""
        self._save_age()

    def stop(self) -> None:
        was_running = self.running
        super().stop()
        if was_running:
            self._save_age()

    def _save_age(self) -> None:
        # Rounded well up: after a crash the tip must not lie behind blocks that were served.
        draft = self._age_file.with_suffix(".new")
        draft.write_text(str(int(time.time()) - self._epoch + 2))
        draft.replace(self._age_file)


def run() -> None:
    for name in list(filter(_REAL.fullmatch, os.environ)):
        del os.environ[name]
    chosen = load_settings()
    home = chosen.prism_home / DEMO_FOLDER
    port, grpc_port, evm_port = free_port(), free_port(), free_port()
    defaults = {"stream_mode": "grpc", "bench_log": str(home / "benchmark.log")}
    os.environ.update(
        {n.upper(): value for n, value in defaults.items() if n not in chosen.model_fields_set},
        PRISM_HOME=str(home),
        RPC_WS_ENDPOINT=f"ws://{LOOPBACK}:{port}",
        RPC_HTTP_ENDPOINT=f"http://{LOOPBACK}:{port}",
        GRPC_ENDPOINT=f"http://{LOOPBACK}:{grpc_port}",
        EVM_RPC_ENDPOINT=f"http://{LOOPBACK}:{evm_port}",
        no_proxy=f"{LOOPBACK},{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}",
    )
    settings = load_settings()
    configure_logging(settings, "up")
    log.info("this demo indexes a SIMULATED chain, in %s", home)
    up.run(settings, [_Simulator(home, port, grpc_port, evm_port)], _NOTE)
