"""PostgreSQL refuses to run as root, so root runs it as another user.

That user cannot enter the home. It inherits its own folder as an open descriptor instead.
"""

import logging
import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OUTSIDE = Path("/var/lib/prism")
_DESCRIPTORS = Path("/proc/self/fd")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    """How to run a program as the user: its path to the folder, and what to give Popen."""

    folder: Path
    options: dict[str, Any] = field(default_factory=dict)
    descriptors: tuple[int, ...] = ()


def can_run(program: Path) -> bool:
    if os.geteuid() != 0:
        return True
    user = _user()
    test: list[str | Path] = ["/bin/sh", "-c", 'test -x "$0"', program]
    return subprocess.run(test, **_as(user.pw_uid, user.pw_gid)).returncode == 0


@contextmanager
def owner_of(folder: Path) -> Iterator[Identity]:
    """Makes `folder` for PostgreSQL's data, and says how to run programs on it."""
    folder.mkdir(mode=0o700, exist_ok=True)
    if os.geteuid() != 0:
        yield Identity(folder)
        return
    if folder.stat().st_uid == 0:
        user = _user()
        for path in (folder, *folder.rglob("*")):  # a home that root copied has lost its owners
            os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)
    uid, gid = folder.stat().st_uid, folder.stat().st_gid
    if not _DESCRIPTORS.exists():  # macOS
        if not folder.is_symlink():
            _move_outside(folder, uid, gid)
        yield Identity(folder.resolve(), _as(uid, gid))
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield Identity(_DESCRIPTORS / str(descriptor), _as(uid, gid), (descriptor,))
    finally:
        os.close(descriptor)


def _as(uid: int, gid: int) -> dict[str, Any]:
    return {"user": uid, "group": gid, "extra_groups": []}


def _user() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _move_outside(folder: Path, uid: int, gid: int) -> None:
    """The name is random and only the link knows it, so a deleted home still starts afresh."""
    OUTSIDE.mkdir(parents=True, exist_ok=True)
    OUTSIDE.chmod(0o711)
    target = Path(tempfile.mkdtemp(prefix="postgres-", dir=OUTSIDE))
    shutil.copytree(folder, target, dirs_exist_ok=True)
    for path in (target, *target.rglob("*")):
        os.chown(path, uid, gid)
    shutil.rmtree(folder)
    folder.symlink_to(target)
    log.warning("PostgreSQL's user cannot enter %s, so its data is in %s", folder.parent, target)
