"""Follows the chain over Yellowstone gRPC, with as much replay and proof as the server gives."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from grpc import StatusCode

from prism_ingest.events import Counting, Missing
from prism_ingest.ledger import Ledger
from prism_ingest.sources.blocks import Blocks, NoBlocks
from prism_ingest.sources.geyser import PATH_IS_NOT_SENT, Compresses, Refused, has_path, subscribe
from prism_ingest.sources.geyser_config import FOR_STATUSES
from prism_ingest.sources.grpc_call import Server
from prism_ingest.sources.reconnect import Stream
from prism_ingest.sources.slots import Slots
from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.errors import SourceError
from prism_nodes.node import Fetched
from prism_runtime.logs import describe

_REPLAY_REACH = 100  # servers keep about 150 slots
_NO_REPLAY = re.compile(r"from_slot|replay|is not available")
_NO_FILTER = (StatusCode.INVALID_ARGUMENT, StatusCode.PERMISSION_DENIED, StatusCode.UNIMPLEMENTED)

log = logging.getLogger(__name__)


class Yellowstone:
    def __init__(self, server: Server, blocks: bool) -> None:
        """`blocks` is whether to ask for whole blocks before single transactions."""
        self._server = server
        if has_path(server.url):
            log.warning("GRPC_ENDPOINT: %s", PATH_IS_NOT_SENT)
        self._counted, self._counting_works = True, False
        self._blocks, self._blocks_work = blocks, False
        self.no_blocks: str | None = None
        """Why single transactions were last read, though blocks were asked for."""

    async def stream(self, ledger: Ledger | None) -> Stream:
        """With no ledger to resume, from the tip."""
        from_slot, counted = _resume_slot(ledger) if ledger else None, True
        no_blocks: str | None = None
        for_blocks: str | None = None
        while True:
            reader = self._reader(from_slot, counted, self._blocks and not no_blocks)
            told = None
            try:
                async with aclosing(subscribe(self._server, reader, from_slot)) as events:
                    async for event in events:
                        if isinstance(event, SourceBlock):
                            self._note_blocks(reader, no_blocks)
                            if told != (counting := self._note_counting(reader)):
                                yield (told := counting)
                        yield event
            except NoBlocks as error:
                no_blocks, from_slot = str(error), error.resume_slot
            except Compresses:
                if self._server.gzip:
                    raise
                self._server = replace(self._server, gzip=True)
            except Refused as refusal:
                no_replay = refusal.code == StatusCode.OUT_OF_RANGE or _NO_REPLAY.search(
                    str(refusal)
                )
                if from_slot is not None and no_replay:
                    log.info(
                        "no replay from slot %d, so joining at the tip: %s", from_slot, refusal
                    )
                    from_slot = None
                elif isinstance(reader, Blocks) and refusal.code in _NO_FILTER:
                    no_blocks, for_blocks = str(refusal), refusal.remedy
                elif counted and refusal.code in _NO_FILTER:
                    counted = False
                elif for_blocks and refusal.remedy:
                    raise SourceError(f"{refusal}; or {for_blocks}") from refusal
                else:
                    raise

    def _reader(self, from_slot: int | None, counted: bool, blocks: bool) -> Blocks | Slots:
        return Blocks(from_slot) if blocks else Slots(counted, from_slot, self._counting_works)

    def _note_blocks(self, reader: Blocks | Slots, no_blocks: str | None) -> None:
        """Not before a block has come: a bad token is refused just as a filter is."""
        self._blocks_work |= isinstance(reader, Blocks)
        if no_blocks:
            if not self.no_blocks:
                log.warning(
                    "reading single transactions, at a higher cost in CPU, since the provider "
                    "serves no blocks: %s",
                    no_blocks,
                )
            # A server that has sent blocks is asked for them again on the next connection.
            self.no_blocks, self._blocks = no_blocks, self._blocks_work

    def _note_counting(self, slots: Blocks | Slots) -> Counting:
        if isinstance(slots, Blocks):
            return Counting(works=True)
        if self._counted and not slots.counted:
            log.warning(
                "the provider sends no vote statuses, so a slot's transactions cannot be counted: "
                "completeness rests on parent links alone; %s",
                FOR_STATUSES,
            )
        self._counted, self._counting_works = slots.counted, slots.counted and slots.counting_works
        return Counting(slots.counted)

    async def replay(self, first: int, last: int) -> AsyncGenerator[Fetched, None]:
        """Repair without RPC: a second stream, from the gap's first slot until it is past it."""
        try:
            # Some versions stream blocks and replay none, and a block can outgrow a message.
            for blocks in (True, False) if self._blocks else (False,):
                try:
                    async with aclosing(self._replay(first, last, blocks)) as results:
                        async for height, result in results:
                            first = height + 1
                            yield height, result
                    return
                except (NoBlocks, Refused, Unavailable):
                    if not blocks:
                        raise
        except (SourceError, Unavailable, TimeoutError) as error:
            raise SourceError(f"set RPC_HTTP_ENDPOINT to fetch it: {describe(error)}") from error

    async def _replay(self, first: int, last: int, blocks: bool) -> AsyncGenerator[Fetched, None]:
        reader = self._reader(first, self._counted, blocks)
        async with aclosing(subscribe(self._server, reader, first)) as events:
            while True:
                async with asyncio.timeout(15):
                    while not isinstance(event := await anext(events), SourceBlock | Missing):
                        pass
                height, result = _fetched(event)
                if height > last:
                    raise Unavailable("the server did not replay it")
                if blocks and isinstance(result, Unavailable):
                    raise result
                yield height, result
                if height == last:
                    return


def _fetched(event: SourceBlock | Missing) -> Fetched:
    if isinstance(event, Missing):
        return event.height, Unavailable(event.reason)
    return event.header.height, event


def _resume_slot(ledger: Ledger) -> int | None:
    """A slot that the server is known to have: asking for one ahead of it is an error."""
    if not ledger.links:
        return ledger.start
    whole = max(ledger.links)
    return min([whole, *(gap.first for gap in ledger.gaps if gap.first >= whole - _REPLAY_REACH)])
