"""Who called whom in a transaction, and which call logged what. Only decoders pay to parse it."""

import binascii
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
from google.protobuf.message import DecodeError
from msgspec import Struct
from msgspec.json import Decoder

from prism_core.pb.geyser_pb2 import HeightsUpdate, LogsUpdate
from prism_core.pb.pipeline_pb2 import ENCODING_SOLANA_GEYSER
from prism_decode.solana.transaction import Transaction, address

_MALFORMED = (DecodeError, msgspec.DecodeError, UnicodeError, RecursionError)

_TRUNCATED = "Log truncated"
_DATA = "Program data: "
_LONGEST_FRAME_LINE = len("Program  invoke [1]") + 44


class _Logs(Struct, rename="camel"):
    log_messages: list[str] | None = None


class _WithLogs(Struct):
    meta: _Logs


class _Call(Struct, rename="camel"):
    stack_height: int | None = None


class _Group(Struct):
    index: int
    instructions: list[_Call]


class _Heights(Struct, rename="camel"):
    inner_instructions: list[_Group] | None = None


class _WithHeights(Struct):
    meta: _Heights


_LOGS = Decoder(_WithLogs)
_HEIGHTS = Decoder(_WithHeights)


def read_logs(payload: bytes, encoding: int) -> list[str]:
    """Empty if the node kept none, or none that can be read: the calls are still good."""
    try:
        if encoding == ENCODING_SOLANA_GEYSER:
            return LogsUpdate.FromString(payload).body.info.meta.log_messages[:]
        return _LOGS.decode(payload).meta.log_messages or []
    except _MALFORMED:
        return []


def read_heights(payload: bytes, encoding: int) -> dict[int, list[int]]:
    """The stack heights of each top-level instruction's inner ones. Old blocks give 0."""
    try:
        groups = (
            HeightsUpdate.FromString(payload).body.info.meta.inner_instructions
            if encoding == ENCODING_SOLANA_GEYSER
            else _HEIGHTS.decode(payload).meta.inner_instructions or []
        )
    except _MALFORMED:
        return {}
    return {g.index: [call.stack_height or 0 for call in g.instructions] for g in groups}


class Logged(NamedTuple):
    emitter: int | None
    """The place of the call that logged it, unless the node left that call out."""
    after: int
    """The place of the last call that had begun."""
    program: str
    text: str

    def data(self) -> bytes | None:
        """`sol_log_data` writes each of its slices apart."""
        try:
            parts = [binascii.a2b_base64(part, strict_mode=True) for part in self.text.split()]
        except ValueError:
            return None
        return b"".join(parts)


class Logs(NamedTuple):
    cut: bool
    logged: list[Logged]
    callers: dict[int, int]


class Trace:
    """A call is known by its place in execution order. The payload is parsed only on demand."""

    def __init__(self, tx: Transaction, payload: bytes, encoding: int) -> None:
        self._tx, self._payload, self._encoding = tx, payload, encoding
        self.calls = tx.executed()
        self.programs = [tx.program(call) for call in self.calls]

    def caller(self, place: int) -> int | None:
        """None at top level. Where neither logs nor heights tell, the same program's last call."""
        index = bisect_right(self._tops, place) - 1
        if place == (top := self._tops[index]):
            return None
        if place in self.logs.callers:
            return self.logs.callers[place]
        earlier = range(place - 1, top - 1, -1)
        heights = [1, *self._heights.get(index, ())]
        if place - top < len(heights) and (height := heights[place - top]) > 1:
            return next(at for at in earlier if heights[at - top] < height)
        return next((at for at in earlier if self.programs[at] == self.programs[place]), None)

    @cached_property
    def _tops(self) -> list[int]:
        """The places of the top-level calls, and then the end."""
        sizes = {group.index: len(group.instructions) for group in self._tx.inner_instructions}
        tops = [0]
        for index in range(len(self._tx.instructions)):
            tops.append(tops[-1] + 1 + sizes.get(index, 0))
        return tops

    @cached_property
    def _heights(self) -> dict[int, list[int]]:
        return read_heights(self._payload, self._encoding)

    @cached_property
    def logs(self) -> Logs:
        lines = read_logs(self._payload, self._encoding)
        if _TRUNCATED not in lines:
            return self._follow(lines, cut=not lines)[0]
        # Past the limit, the runtime drops the lines that do not fit and keeps shorter ones. While
        # one as long as an `invoke` still fits, no call can have begun or ended unseen.
        cut = lines.index(_TRUNCATED)
        long = (at for at in range(cut, len(lines)) if len(lines[at]) >= _LONGEST_FRAME_LINE)
        logs, consistent = self._follow(lines[: max(long, default=cut) + 1], cut=True)
        return logs if consistent else self._follow(lines[:cut], cut=True)[0]

    def _follow(self, lines: list[str], cut: bool) -> tuple[Logs, bool]:
        """Also tells whether each call began and ended where the stack said that it could."""
        logs, consistent = Logs(cut, [], {}), True
        stack: list[tuple[str, int | None]] = []
        last = -1
        for line in lines:
            if line.startswith(_DATA):
                if stack:
                    logs.logged.append(Logged(stack[-1][1], last, stack[-1][0], line[len(_DATA) :]))
                continue
            # All that a program can write comes after a word with a colon, as in "Program log:".
            words = line.split(" ", 3)
            if len(words) < 3 or words[0] != "Program" or words[1].endswith(":"):
                continue
            program, verb = words[1], words[2]
            if verb == "invoke" and len(words) == 4:
                top_level = words[3] == "[1]"
                consistent &= words[3] == f"[{len(stack) + 1}]"
                if top_level:
                    stack.clear()
                if (place := self._next_call(program, last, top_level)) is not None:
                    last = place
                    if stack and (caller := stack[-1][1]) is not None:
                        logs.callers[place] = caller
                stack.append((program, place))
            elif verb in ("success", "failed:"):
                consistent &= bool(stack) and stack.pop()[0] == program
        return logs, consistent

    def _next_call(self, program: str, last: int, top_level: bool) -> int | None:
        """Lines and calls do not pair off: a precompile logs nothing, and old blocks lack calls."""
        tops = self._tops
        following = bisect_right(tops, last)
        places: Sequence[int] = (
            tops[following:-1] if top_level else range(last + 1, tops[following])
        )
        for place in places:
            if address(self.programs[place]) == program:
                return place
        return None
