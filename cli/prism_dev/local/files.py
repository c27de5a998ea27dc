"""The home's files: closed to other users, and locked against a second `prism up`."""

import fcntl
import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prism_core.errors import PrismError


def private_folder(folder: Path) -> None:
    """Makes it, or closes one that exists. Somebody else's, or /tmp, is not Prism's to close."""
    if not folder.parent.exists():  # such as PRISM_HOME, above a demo's home
        private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.stat()
    if found.st_uid == os.geteuid() and not found.st_mode & stat.S_ISVTX:
        folder.chmod(0o700)


def private_file(file: Path) -> Path:
    file.touch(mode=0o600)
    file.chmod(0o600)
    return file


def remembered_password(file: Path) -> str:
    """Random, and the same from one run to the next."""
    if not private_file(file).read_text().strip():
        file.write_text(secrets.token_hex(16))
    return file.read_text().strip()


@contextmanager
def locked(path: Path, seconds: float, refusal: str) -> Iterator[int]:
    """The kernel releases the lock however its holders end.

    Yields the descriptor: a child that inherits it holds the lock for as long as it lives.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + seconds
    with path.open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise PrismError(refusal) from None
                time.sleep(0.05)
        yield file.fileno()
