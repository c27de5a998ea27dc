"""Folders and files that other users of the machine cannot open."""

import os
import secrets
import stat
from pathlib import Path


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
