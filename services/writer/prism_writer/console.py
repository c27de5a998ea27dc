"""The live lines on standard output. A thread prints them, so a slow terminal costs only lines."""

import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, TextIO

from prism_core import topics
from prism_core.topics import Topic
from prism_runtime.logs import inert, json_line, logs_are_json

CYAN, WHITE, RED, MAGENTA, YELLOW = 36, 37, 31, 35, 33
_WAITING_LINES = 1000
_LINES_A_SECOND = 100  # after a burst; more than anyone reads, and a twentieth of mainnet
_PAUSE_SECONDS, _NOTE_SECONDS = 0.1, 2


def _slot(block: Any) -> str:
    if block.withdrawn:
        return f"[SLOT] {block.slot} withdrawn"
    ok, failed = block.counts.get("success", 0), block.counts.get("failed", 0)
    return f"[SLOT] {block.slot} parent {block.parent_slot}: {ok} ok, {failed} failed"


def _evm_block(block: Any) -> str:
    start = f"[SLOT] evm-{block.chain_id} {block.block_number} {block.block_hash}"
    ok, failed = block.counts.get("success", 0), block.counts.get("failed", 0)
    return f"{start} withdrawn" if block.withdrawn else f"{start}: {ok} ok, {failed} failed"


def _evm_transaction(tx: Any, outcome: str) -> str:
    return f"[TX] evm-{tx.chain_id} {tx.tx_hash} block {tx.block_number} {outcome}"


def _evm_transfer(r: Any) -> str:
    ends = f"{r.from_address} -> {r.to_address or 'a new contract'}"
    return f"[TRANSFER] evm-{r.chain_id} {Decimal(r.value).scaleb(-18):,.4f} {ends}"


_LINES: dict[Topic[Any], tuple[int, Callable[[Any], str]]] = {
    topics.BLOCKS: (CYAN, _slot),
    topics.SUCCESS: (WHITE, lambda r: f"[TX] {r.signature} slot {r.slot} ok"),
    topics.FAILED: (RED, lambda r: f"[TX] {r.signature} slot {r.slot} failed {r.error}"),
    topics.MEMO: (MAGENTA, lambda r: f"[MEMO] {r.signature} {r.memo[:200]}"),
    topics.TRANSFER: (
        YELLOW,
        lambda r: f"[TRANSFER] {r.lamports / 1e9:,.4f} SOL {r.sender} -> {r.receiver or 'nobody'}",
    ),
    topics.EVM_BLOCKS: (CYAN, _evm_block),
    topics.EVM_SUCCESS: (WHITE, lambda r: _evm_transaction(r, "ok")),
    topics.EVM_FAILED: (RED, lambda r: _evm_transaction(r, "failed")),
    topics.EVM_TRANSFER: (YELLOW, _evm_transfer),
}


class Console:
    def __init__(self, verbose: bool, out: TextIO = sys.stdout) -> None:
        self._verbose = verbose
        self._out = out
        self._json = logs_are_json()
        self._colour = not os.environ.get("NO_COLOR") and bool(
            out.isatty() or os.environ.get("FORCE_COLOR")
        )
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Topic[Any], Any]] = deque()
        self._skipped = 0
        self._allowance = float(_WAITING_LINES)
        self._closing, self._woken = False, threading.Event()
        self._thread = threading.Thread(target=self._print, name="console", daemon=True)
        self._thread.start()

    def show(self, topic: Topic[Any], records: Sequence[Any]) -> None:
        is_block = topic.kind == "blocks"
        if topic in _LINES and (self._verbose or is_block):
            with self._lock:
                # Block lines have room of their own, so they are the last to go.
                room = max(_WAITING_LINES * (1 + is_block) - len(self._waiting), 0)
                if not is_block:
                    room = min(room, int(self._allowance), len(records))
                    self._allowance -= room
                self._waiting.extend((topic, record) for record in records[:room])
                self._skipped += max(len(records) - room, 0)
            self._woken.set()

    def close(self) -> None:
        self._closing = True
        self._woken.set()
        self._thread.join(1)

    def _print(self) -> None:
        last, skipped, note_at = False, 0, 0.0
        while not last:
            began = time.monotonic()
            self._woken.wait(_NOTE_SECONDS if skipped else None)
            time.sleep(_PAUSE_SECONDS)
            self._woken.clear()
            with self._lock:
                last, waiting, skipped = self._closing, self._waiting, skipped + self._skipped
                self._waiting, self._skipped = deque(), 0
                grown = self._allowance + _LINES_A_SECOND * (time.monotonic() - began)
                self._allowance = min(grown, _WAITING_LINES)
            text = "".join(self._record(topic, record) for topic, record in waiting)
            if skipped and (last or time.monotonic() >= note_at):
                note = f"[SAMPLED] {skipped} lines not shown, to keep up; every row was written"
                text += self._line(note)
                skipped, note_at = 0, time.monotonic() + _NOTE_SECONDS
            try:
                self._write(text.encode(self._out.encoding, "backslashreplace"))
            except OSError:  # nobody reads any more
                return

    def _write(self, data: bytes) -> None:
        """Past the stream's buffer and its lock, which a blocked write would hold at exit."""
        done = 0
        while done < len(data):
            # A pipe may mix a longer write with another writer's, which would break both records.
            end = data.rfind(b"\n", done, done + select.PIPE_BUF) + 1 if self._json else 0
            done += os.write(self._out.fileno(), data[done : end or None])

    def _record(self, topic: Topic[Any], record: Any) -> str:
        colour, describe = _LINES[topic]
        return self._line(describe(record), colour)

    def _line(self, text: str, colour: int | None = None) -> str:
        if self._json:
            return json_line("INFO", __name__, text) + "\n"
        text = inert(text)
        return f"\x1b[{colour}m{text}\x1b[0m\n" if colour and self._colour else f"{text}\n"
