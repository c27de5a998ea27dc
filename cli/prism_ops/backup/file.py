"""A backup's bytes: a line that names the format, and then sections.

A section is a series of zstd chunks that ends with an empty one. Each chunk is followed by a
digest of the file so far, so that nothing is used before it is checked, even from a pipe.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import zstandard

from prism_core.errors import PrismError

_KIND, _FORMAT = b"Prism backup ", b"1\n"
_CHUNK_BYTES, _LENGTH_BYTES, _DIGEST_BYTES = 2**20, 4, 8


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._digest = file, hashlib.sha256()
        self._compressor = zstandard.ZstdCompressor(level=1)
        file.write(_KIND + _FORMAT)

    def section(self, pieces: Iterable[bytes | bytearray | memoryview]) -> None:
        pending = bytearray()
        for piece in pieces:
            pending += piece
            while len(pending) >= _CHUNK_BYTES:
                self._chunk(self._compressor.compress(pending[:_CHUNK_BYTES]))
                del pending[:_CHUNK_BYTES]
        if pending:
            self._chunk(self._compressor.compress(pending))
        self._chunk(b"")

    def _chunk(self, packed: bytes) -> None:
        chunk = len(packed).to_bytes(_LENGTH_BYTES) + packed
        self._digest.update(chunk)
        self._file.write(chunk + self._digest.digest()[:_DIGEST_BYTES])


class Reader:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self.name, self._digest = file, name, hashlib.sha256()
        self._decompressor = zstandard.ZstdDecompressor()
        if file.read(len(_KIND)) != _KIND:
            raise PrismError(f"{name} was not written by `prism backup`")
        if self._read(len(_FORMAT)) != _FORMAT:
            raise PrismError(f"{name} is damaged, or in the format of a newer Prism")

    def section(self) -> Iterator[bytes]:
        return map(self._decompressor.decompress, iter(self._chunk, b""))

    def skip(self) -> None:
        while self._chunk():
            pass

    def end(self) -> None:
        if self._file.read(1):
            raise PrismError(f"{self.name} is damaged: it goes on after its end")

    def _chunk(self) -> bytes:
        length = self._read(_LENGTH_BYTES)
        packed = self._read(min(int.from_bytes(length), 2 * _CHUNK_BYTES))
        self._digest.update(length + packed)
        if self._read(_DIGEST_BYTES) != self._digest.digest()[:_DIGEST_BYTES]:
            raise PrismError(f"{self.name} is damaged: its checksum is wrong")
        return packed

    def _read(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise PrismError(f"{self.name} is damaged: it is cut short")
        return data


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A draft that only its owner can read, which takes the name once it is whole and on disk."""
    path = path.resolve()
    if path.exists() and not _may_replace(path):
        raise PrismError(f"{path} exists and is not a backup; choose another name")
    handle, draft = tempfile.mkstemp(".part", ".prism-backup-", path.parent)
    try:
        with open(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_KIND)) in (_KIND, b"")
