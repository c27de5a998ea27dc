"""Reads one event's logs."""

from binascii import a2b_hex
from typing import Any

from Crypto.Hash import keccak

from prism_decode.abi.declared import AbiEvent, Input
from prism_decode.abi.values import Data, reader_of
from prism_decode.abi.words import HASH, WORD, Misfit, ReadWord, Word, word_type
from prism_decode.decoders.layout import (
    CUT,
    EXACT,
    INVALID,
    SHORT,
    TRAILING,
    Field,
    Layout,
    Reading,
)
from prism_decode.evm.read_json import Log


def _word_of(declared: Input) -> Word | None:
    """A topic holds only the hash of what is not a single word."""
    word = None if declared.lengths else word_type(declared.base)
    return word or (HASH if declared.indexed else None)


def _field(declared: Input) -> Field:
    if word := _word_of(declared):
        return Field(declared.name, word.column)
    nested = declared.lengths or declared.base == "tuple"
    return Field(declared.name, "jsonb" if nested else "text", long=True)


def _from_hex(text: str) -> bytes | None:
    try:
        return a2b_hex(text[2:])
    except ValueError:
        return None


class EventReader:
    def __init__(self, event: AbiEvent) -> None:
        self.topic0 = "0x" + keccak.new(digest_bits=256, data=event.signature.encode()).hexdigest()
        indexed = "".join("01"[each.indexed] for each in event.inputs)
        selector = f"{self.topic0}/{indexed}" + "/anonymous" * event.anonymous
        fields = tuple(map(_field, event.inputs))
        self.layout = Layout("evt", event.name, selector, fields)

        self._width, self._topics = len(fields), int(not event.anonymous)
        self._indexed: list[tuple[int, int, ReadWord]] = []
        self._unindexed = []
        size, dynamic = 0, False
        for place, each in enumerate(event.inputs):
            word = _word_of(each)
            if word and each.indexed:
                self._indexed.append((place, self._topics, word.read))
                self._topics += 1
                continue
            reader = reader_of(each)
            read_word = word.read if word else None
            self._unindexed.append((place, size, size + reader.size, read_word, reader.read))
            size, dynamic = size + reader.size, dynamic or reader.dynamic
        self._heads = size
        self._characters = None if dynamic or event.any_length else 2 + 2 * size

    def read(self, log: Log) -> Reading | None:
        """None for a log of another shape. The caller has matched topic0."""
        if len(log.topics) != self._topics or self._characters not in (None, len(log.data)):
            return None
        values: list[Any] = [None] * self._width
        valid = self._read_topics(log.topics, values)
        if (raw := _from_hex(log.data)) is None:
            return Reading(INVALID, values, log.data.encode(errors="replace"))
        try:
            end = self._read_data(raw, values)
        except Misfit as misfit:
            return Reading(misfit.fit, values, raw)
        if not valid:
            return Reading(INVALID, values, raw)
        return Reading(TRAILING if end < len(raw) else EXACT, values, raw[end:])

    def _read_topics(self, topics: list[str], values: list[Any]) -> bool:
        valid = True
        for place, topic, read_word in self._indexed:
            word = _from_hex(topics[topic])
            try:
                if word is None or len(word) != WORD:
                    raise Misfit(INVALID)
                values[place] = read_word(word)
            except Misfit:
                valid = False
        return valid

    def _read_data(self, raw: bytes, values: list[Any]) -> int:
        """Returns where the last value ends."""
        data, size = None, len(raw)
        for place, start, end, read_word, read in self._unindexed:
            if end > size:
                raise Misfit(SHORT if start == size else CUT)
            if read_word:  # most fields, and too few to need a budget
                values[place] = read_word(raw[start:end])
            else:
                data = data or Data(raw)
                values[place] = read(data, 0, start)
        return max(self._heads, data.reached) if data else self._heads
