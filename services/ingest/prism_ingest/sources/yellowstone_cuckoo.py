"""A cuckoo filter in Yellowstone's layout: a set of addresses in about two bytes for each.

It never misses a member, and takes up to one in 9,000 other addresses for one.
"""

import secrets
import struct
import sys
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from threading import Lock

from prism_core.pb.geyser_pb2 import CuckooFilter
from prism_decode.solana.transaction import key_of

_ENTRIES = 4  # of a bucket
_LOAD = 0.9
_KICKS = 500
_AT_ONCE = 2048
_WORD = 2**64 - 1
# SipHash ends a message with its length. Rust hashes an array's own length before it.
_BEFORE_KEY, _AFTER_KEY = struct.pack("<Q", 32), struct.pack(">Q", 40)
_FINGERPRINT = struct.Struct("<H5xB")


class Cuckoo:
    def __init__(self, seed: int | None = None) -> None:
        """The seed is random, or everyone with a false match on a busy program would keep it."""
        self._seed = secrets.randbits(64) if seed is None else seed
        self._members: frozenset[str] = frozenset()
        self._table = array("H")
        self._offsets: list[int] = []  # by fingerprint, from one of its buckets to the other
        self._random, self._lock = Random(0), Lock()

    def holding(self, addresses: frozenset[str]) -> CuckooFilter:
        """Only the difference from the last call is hashed. For any thread."""
        with self._lock:
            if not self._offsets:
                messages = b"".join(_FINGERPRINT.pack(each, 2) for each in range(1 << 16))
                self._offsets = siphashes(self._seed, messages, 1)
            size = max(len(self._table), _ENTRIES)
            while len(addresses) > size * _LOAD:
                size *= 2
            while not self._fill(addresses, size):
                size *= 2
            table = self._table[:]
        if sys.byteorder == "big":
            table.byteswap()
        return CuckooFilter(
            data=table.tobytes(),
            bucket_count=size // _ENTRIES,
            entries_per_bucket=_ENTRIES,
            fingerprint_bits=16,
            hash_seed=self._seed,
        )

    def _fill(self, addresses: frozenset[str], size: int) -> bool:
        if size != len(self._table):
            self._table, self._members = array("H", bytes(2 * size)), frozenset()
        for fingerprint, bucket in self._places(self._members - addresses):
            self._swap(bucket, fingerprint, fingerprint, 0)
        added, self._members = addresses - self._members, addresses
        return all(self._insert(*place) for place in self._places(added))

    def _places(self, addresses: frozenset[str]) -> Iterator[tuple[int, int]]:
        """The fingerprint and the first bucket of each."""
        keys = map(key_of, addresses)
        while part := [_BEFORE_KEY + key + _AFTER_KEY for key in islice(keys, _AT_ONCE)]:
            for hashed in siphashes(self._seed, b"".join(part), 6):
                yield hashed >> 32 & 0xFFFF or 1, hashed

    def _start(self, bucket: int) -> int:
        return bucket * _ENTRIES % len(self._table)

    def _swap(self, bucket: int, fingerprint: int, old: int, new: int) -> bool:
        """One entry, in either of the fingerprint's buckets."""
        for start in self._start(bucket), self._start(bucket ^ self._offsets[fingerprint]):
            if old in (entries := self._table[start : start + _ENTRIES]):
                self._table[start + entries.index(old)] = new
                return True
        return False

    def _insert(self, fingerprint: int, bucket: int) -> bool:
        for _ in range(_KICKS):
            if self._swap(bucket, fingerprint, 0, fingerprint):
                return True
            at = self._start(bucket) + self._random.randrange(_ENTRIES)
            fingerprint, self._table[at] = self._table[at], fingerprint
            bucket ^= self._offsets[fingerprint]
        return False


def siphashes(seed: int, padded: bytes, words: int) -> list[int]:
    """SipHash-2-4 of messages of so many words each, with Yellowstone's keys for the seed.

    They run side by side, each in 128 bits of one long integer: one at a time, a million keys
    would take Python a minute.
    """
    source = memoryview(padded).cast("Q")
    count = len(source) // words
    ones = int.from_bytes((b"\1" + bytes(15)) * count, "little")
    mask, lanes = ones * _WORD, memoryview(bytearray(16 * count)).cast("Q")

    def turn(value: int, bits: int) -> int:
        value <<= bits
        return (value | value >> 64) & mask

    def mix(state: Sequence[int], rounds: int) -> Sequence[int]:
        a, b, c, d = state
        for _ in range(rounds):
            a, c = a + b & mask, c + d & mask
            b, d = turn(b, 13) ^ a, turn(d, 16) ^ c
            a, c = turn(a, 32) + d & mask, c + b & mask
            b, d = turn(b, 17) ^ c, turn(d, 21) ^ a
            c = turn(c, 32)
        return a, b, c, d

    keys = (seed, (seed << 32 | seed >> 32) & _WORD) * 2
    start = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    a, b, c, d = ((word ^ key) * ones for word, key in zip(start, keys, strict=True))
    for place in range(words):
        lanes[::2] = source[place::words]
        word = int.from_bytes(lanes, "little")
        a, b, c, d = mix((a, b, c, d ^ word), 2)
        a ^= word
    a, b, c, d = mix((a, b, c ^ 0xFF * ones, d), 4)
    hashes = (a ^ b ^ c ^ d).to_bytes(16 * count, "little")
    return [each for (each,) in struct.iter_unpack("<Q8x", hashes)]
