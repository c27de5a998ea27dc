"""What `prism import` can learn of a saved block from the other files and the tables."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from prism_core.errors import PrismError
from prism_core.family import (
    family_of,
)
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_ingest.cluster import LEEWAY
from prism_ingest.files import read_file
from prism_runtime.postgres.connection import Connection, scalar

_STORED_PARENT = """
SELECT height FROM (
    SELECT * FROM manifests WHERE chain_id = %s AND height < %s ORDER BY height DESC LIMIT 1
) below WHERE hash = %s
"""


class KnownBlocks:
    def __init__(self, connection: Connection | None, files: Sequence[Path], chain_id: int) -> None:
        self._connection = connection
        self._heights: dict[str, int] = {}
        self._states_parent = family_of(chain_id).states_parent
        for path in files if not self._states_parent and files[1:] else ():
            with suppress(PrismError):  # it is refused in its turn
                if path.is_file():  # a pipe can be read only once
                    header = read_file(path, None, chain_id).header
                    self._heights[header.hash] = header.height

    def link(self, block: RawBlock) -> None:
        """An EVM block names its parent by hash alone, and some chains skip numbers."""
        if not self._states_parent:
            parent = self._heights.get(block.parent_hash)
            if parent is None and self._connection:
                asked = [block.chain_id, block.height, block.parent_hash]
                parent = scalar(self._connection, _STORED_PARENT, asked)
            block.parent = min(block.parent if parent is None else parent, block.parent)

    def warning(self, block: RawBlock) -> str | None:
        query = "SELECT tip FROM chains WHERE chain_id = %s"
        tip = scalar(self._connection, query, [block.chain_id]) if self._connection else None
        if tip is None or block.height <= tip + LEEWAY:
            return None
        return (
            f"block {block.height} is {block.height - tip:,} above the tip that ingest last saw; "
            "check its number, and that it is of this chain"
        )
