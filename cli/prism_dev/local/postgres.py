"""PostgreSQL on loopback, with its data in a home."""

import os
import shutil
import signal
from collections.abc import Mapping
from pathlib import Path

import psycopg

from prism_core.errors import PrismError
from prism_dev.local import programs
from prism_dev.local.files import locked, private_folder, remembered_password
from prism_dev.local.ports import LOOPBACK, remembered_port
from prism_dev.local.process import Member, Process
from prism_dev.local.unprivileged import Identity, owner_of
from prism_runtime.logs import describe

_USER = "prism"
_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "max_connections": "200",
    "max_locks_per_transaction": "256",  # a query locks every partition that it might read
    "shared_buffers": "256MB",
    "work_mem": "16MB",
    "maintenance_work_mem": "128MB",
    "max_wal_size": "4GB",
    "checkpoint_timeout": "15min",
    "random_page_cost": "1.1",
    "jit": "off",
    "timezone": "UTC",
    "log_checkpoints": "off",
}


class LocalPostgres(Member):
    """Keeps its port and data from one `start` to the next. `extra` adds server settings."""

    name = "PostgreSQL"
    _stop_seconds = 60  # its last checkpoint

    def __init__(self, home: Path, extra: Mapping[str, str] = {}) -> None:
        self._folder, self._extra = home.absolute() / "postgres", extra
        self._cluster = self._folder / "cluster"  # all that the server's own user touches
        private_folder(self._folder)
        self._port = remembered_port(self._folder / "port")
        self._password = remembered_password(self._folder / "password")
        self.url = f"postgresql://{_USER}:{self._password}@{LOOPBACK}:{self._port}/postgres"

    def start(self) -> None:
        """Returns when the server accepts connections."""
        if self.running:
            return
        if self._cluster.is_symlink() and not self._cluster.exists():
            raise PrismError(f"PostgreSQL's data in {self._cluster.readlink()} is gone")
        version = self._cluster / "data/PG_VERSION"
        bin = programs.postgres_bin(int(version.read_text()) if version.exists() else None)
        busy = f"PostgreSQL already runs in {self._folder}"
        with locked(self._folder / "lock", 30, busy) as lock, owner_of(self._cluster) as identity:
            data = identity.folder / "data"
            if not data.exists():
                self._initialise(bin, data, identity, lock)
            # The lock proves that no server is left, whatever process now has the id in this file.
            (data / "postmaster.pid").unlink(missing_ok=True)
            settings = {**_SETTINGS, "port": str(self._port), **self._extra}
            flags = [f"--{name}={value}" for name, value in settings.items()]
            self._process = self._run([bin / "postgres", "-D", data, *flags], identity, lock)
        self._process.wait_until(self._answers, self.name)

    def _run(self, command: list[str | Path], identity: Identity, lock: int) -> Process:
        env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        return Process(
            command,
            self._folder / "postgres.log",
            signal.SIGINT,  # SIGTERM would wait for every client to leave
            cwd="/",
            env=env | {"LC_ALL": "C"},
            pass_fds=[lock, *identity.descriptors],
            **identity.options,
        )

    def _initialise(self, bin: Path, data: Path, identity: Identity, lock: int) -> None:
        draft, password = data.with_name("data.new"), data.with_name("password")
        shutil.rmtree(draft, ignore_errors=True)
        password.write_text(self._password)  # in a folder that only its owner can enter
        password.chmod(0o644)
        flags = ["--encoding=UTF8", "--locale=C", "--auth=scram-sha-256", f"--pwfile={password}"]
        if self._extra.get("fsync") == "off":
            flags.append("--no-sync")
        try:
            command: list[str | Path] = [bin / "initdb", "-D", draft, "-U", _USER, *flags]
            self._run(command, identity, lock).finish("initdb")
        finally:
            password.unlink()
        draft.rename(data)

    def _answers(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=5).close()
        except psycopg.OperationalError as error:
            if "authentication failed" in str(error):
                self.stop()
                file = self._folder / "password"
                raise PrismError(f"PostgreSQL refuses {file}: {describe(error)}") from None
            return False
        return True
