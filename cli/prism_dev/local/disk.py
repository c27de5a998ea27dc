"""Keeps the local servers from filling the disk: finite limits, and a stop when room runs out.

The limits are on the chain's bulk. Nothing here makes room by deleting a wallet's books.
"""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from prism_core.chain import WATCHED
from prism_core.errors import PrismError
from prism_dev.local.child import Child
from prism_dev.local.process import Member
from prism_dev.local.supervisor import Supervisor
from prism_runtime.settings import Settings

_POSTGRES = {"retention_days": 7, "retention_gb": 20}
_KAFKA = {"kafka_retention_days": 7, "kafka_retention_gb": 2}
_RESERVE, _SERVERS_NEED = 96 << 20, 64 << 20

log = logging.getLogger(__name__)


def local_limits(settings: Settings) -> dict[str, int]:
    """Defaults for the servers that `prism up` is to start. A server of the user's gets none."""
    limits = {} if settings.kafka_bootstrap_servers else dict(_KAFKA)
    if not settings.database_url:
        limits |= _POSTGRES
        if settings.index_scope == WATCHED:  # its bulk is small: blocks, and decoders' rows
            del limits["retention_days"]
    return {name: value for name, value in limits.items() if name not in settings.model_fields_set}


class Reserve:
    """A file that is given up when the disk fills, so that the servers can stop in order."""

    def __init__(self, home: Path) -> None:
        self._home, self._file = home, home / "reserve"

    def has_room(self, times: int = 1) -> bool:
        """Whether a server may run. Kafka can lose every topic by starting on a full disk."""
        if self._free() < _SERVERS_NEED and self._file.exists():
            log.error("the disk of %s is full, so its reserve is given up", self._home)
            self._file.unlink()
            return False
        if self._free() > 3 * _RESERVE and not self._file.exists():
            with suppress(OSError):
                self._file.write_bytes(os.urandom(_RESERVE >> 4) * 16)  # zeros may take no room
        return self._free() >= times * _SERVERS_NEED

    def require_room(self) -> None:
        if not (self.has_room() or self.has_room()):  # the first may have freed the reserve
            raise PrismError(f"PRISM_HOME: the disk of {self._home} is full; make room")

    def _free(self) -> int:
        return shutil.disk_usage(self._home).free


class DiskGuard:
    """Holds ingest while the disk is nearly full, and the servers too while it is full."""

    def __init__(
        self,
        settings: Settings,
        feeds: Sequence[Child],
        servers: Sequence[Member],
        supervisor: Supervisor,
    ) -> None:
        self._home, self._least = settings.prism_home, settings.min_free_gb
        self._feeds, self._servers, self._supervisor = feeds, servers, supervisor
        self._reserve = Reserve(self._home)
        self._holding = self.full = False

    @property
    def problem(self) -> str | None:
        if self.full:
            return f"the disk of {self._home} is full, so the servers are stopped"
        if self._holding:
            return "ingest has stopped, since the disk has less room than MIN_FREE_GB"
        return None

    def check(self) -> None:
        self._guard_servers()
        if not self.full:
            self._guard_feeds()

    def _guard_servers(self) -> None:
        room = self._reserve.has_room(2 if self.full else 1)
        if not room and not self.full:
            log.error("the servers are stopped until the disk has room")
            self._supervisor.hold(self._servers[::-1])  # Kafka first, which is the more fragile
        elif room and self.full:
            log.info("the disk has room, so the servers start")
            self._supervisor.release(self._servers)
        self.full = not room

    def _guard_feeds(self) -> None:
        free = shutil.disk_usage(self._home).free / 1e9
        enough = 1.5 * self._least  # or it would start and stop with every block
        if free < self._least and not self._holding:
            log.error(
                "only %.1f GB are free in %s, less than MIN_FREE_GB: ingest is stopped until "
                "%.1f GB are. Make room, or lower RETENTION_GB or KAFKA_RETENTION_GB",
                *(free, self._home, enough),
            )
            self._supervisor.hold(self._feeds)
            self._holding = True
        elif free >= enough and self._holding:
            log.info("%.1f GB are free, so ingest goes on", free)
            self._supervisor.release(self._feeds)
            self._holding = False
