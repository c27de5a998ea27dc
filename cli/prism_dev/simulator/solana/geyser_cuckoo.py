"""Looks a key up in a client's cuckoo filter, as Yellowstone does."""

import struct
from functools import lru_cache

_WORD = 2**64 - 1
_BUCKET = struct.Struct("<4H")


def contains(table: bytes, seed: int, key: bytes) -> bool:
    """The table's size gives the number of buckets, whatever the request states."""
    if (last := len(table) // _BUCKET.size - 1) < 0:
        return False
    hashed = _siphash(seed, struct.pack("<Q", len(key)) + key)  # Rust hashes a length first
    fingerprint = hashed >> 32 & 0xFFFF or 1
    buckets = hashed & last, (hashed ^ _siphash(seed, struct.pack("<H", fingerprint))) & last
    return any(fingerprint in _BUCKET.unpack_from(table, at * _BUCKET.size) for at in buckets)


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 64 - bits) & _WORD


@lru_cache(maxsize=16384)
def _siphash(seed: int, data: bytes) -> int:
    """SipHash-2-4, keyed with the seed and with its halves swapped."""
    start = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [word ^ key for word, key in zip(start, (seed, _rotated(seed, 32)) * 2, strict=True)]

    def mix(rounds: int) -> None:
        for to, of, bits in ((0, 1, 13), (2, 3, 16), (2, 1, 17), (0, 3, 21)) * rounds:
            v[to] = v[to] + v[of] & _WORD
            v[of] = _rotated(v[of], bits) ^ v[to]
            if of == 1:
                v[to] = _rotated(v[to], 32)

    padded = data + bytes(7 - len(data) % 8) + bytes([len(data)])
    for (word,) in struct.iter_unpack("<Q", padded):
        v[3] ^= word
        mix(2)
        v[0] ^= word
    v[2] ^= 0xFF
    mix(4)
    return int(v[0] ^ v[1] ^ v[2] ^ v[3])
