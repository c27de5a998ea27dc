"""Which wallets are watched, under any version of the rules."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from typing import Generic, NamedTuple, TypeVar

from solders.pubkey import Pubkey

from prism_core.chain import SOLANA
from prism_core.family import EVM_FAMILY
from prism_core.native import kernel
from prism_core.pb.pipeline_pb2 import WatchChange
from prism_decode.records import Undecodable
from prism_decode.solana.transaction import key_of, uncached_key_of

T = TypeVar("T")

EVERY_CHAIN = 0
"""An EVM address's chain id, when it is watched on all of them."""

_EVM_PREFIX = EVM_FAMILY.address_prefix
_KEYS = kernel("keys")
_OPERATOR, _NOBODY = frozenset([""]), frozenset[str]()


def wallet_key(address: str, chain_id: int = EVERY_CHAIN) -> bytes:
    """32 bytes for Solana; for an EVM address 20, after 8 for its chain if it has one."""
    if not address.startswith(_EVM_PREFIX):
        return uncached_key_of(address)  # a long list would only flush the cache
    return (chain_id.to_bytes(8) if chain_id else b"") + bytes.fromhex(address[2:])


def address_on(chain_id: int, key: bytes) -> str | None:
    """The wallet of a key, unless the key is for another chain."""
    if chain_id == SOLANA:
        return str(Pubkey(key)) if len(key) == 32 else None
    return _EVM_PREFIX + key[-20:].hex() if key[:-20] in (b"", chain_id.to_bytes(8)) else None


class PartialChanges(Generic[T]):
    """A change in several parts takes effect with the last, or never."""

    def __init__(self) -> None:
        self._begun: dict[int, dict[int, T]] = {}

    def complete(self, part: WatchChange, kept: T) -> list[T]:
        """What was kept of each part if this is the last to come, and else nothing."""
        if part.parts <= 1:
            return [kept]
        (parts := self._begun.setdefault(part.id, {}))[part.part] = kept
        return list(self._begun.pop(part.id).values()) if len(parts) >= part.parts else []


class Owners(NamedTuple):
    """The merchants that have a wallet. The operator is the one with an empty name."""

    names: frozenset[str]
    since: int


@cache
def _shared(names: frozenset[str]) -> frozenset[str]:
    """A million wallets of one merchant hold one set."""
    return names


class WatchList:
    """What `prism watch` has listed. It only grows, so every version shares it."""

    def __init__(self) -> None:
        self.added: dict[bytes, int] = {}
        """The version that first listed each."""
        self.turns: dict[bytes, list[int]] = {}
        """For the few that were removed: the versions that removed it, added it again, etc."""
        self.owners: dict[bytes, Owners] = {}
        """Only for those that a merchant has ever had, in the order of their last change."""
        self.chains = {EVERY_CHAIN}
        self._partial = PartialChanges[list[bytes]]()
        self.sieve = bytearray()
        """A bit for the last three bytes of each, by which the kernel rules most keys out."""

    def apply(self, version: int, change: WatchChange) -> None:
        """A removal that names no chain takes an address off every one."""
        self.chains.add(change.chain_id)
        everywhere = change.remove and change.chain_id == EVERY_CHAIN
        chains = self.chains if everywhere else [change.chain_id]
        own = [wallet_key(address, chain) for chain in chains for address in change.addresses]
        for keys in self._partial.complete(change, own):
            self.flip((key, version) for key in keys if self._changes_hands(key, version, change))

    def _changes_hands(self, key: bytes, version: int, change: WatchChange) -> bool:
        """Notes who has it now. Returns whether its first owner came, or its last one left."""
        listed = key in self.added and not len(self.turns.get(key, ())) % 2
        if not (known := self.owners.get(key)) and not change.merchant:
            return listed == change.remove
        before = known.names if known else _OPERATOR if listed else _NOBODY
        names = before - {change.merchant} if change.remove else before | {change.merchant}
        if names != before:
            self.hand_over(key, names, version)
        return listed != bool(names)

    def hand_over(self, key: bytes, names: Iterable[str], version: int) -> None:
        self.owners.pop(key, None)
        self.owners[key] = Owners(_shared(frozenset(names)), version)

    def owners_after(self, version: int) -> list[tuple[bytes, Owners]]:
        changed = takewhile(lambda each: each[1].since > version, reversed(self.owners.items()))
        return list(changed)[::-1]

    def flip(self, flips: Iterable[tuple[bytes, int]]) -> None:
        """Each key joins the list at its version, or leaves it if it is on it."""
        added = self.added
        sieve = self.sieve = self.sieve or bytearray(2**24 // 8)
        for key, version in flips:
            if key in added:
                self.turns.setdefault(key, []).append(version)
            else:
                added[key] = version
                bit = int.from_bytes(key[-3:])
                sieve[bit >> 3] |= 1 << (bit & 7)

    def flips_after(self, version: int) -> list[tuple[bytes, int]]:
        flips = list(takewhile(lambda each: each[1] > version, reversed(self.added.items())))[::-1]
        return flips + [(key, v) for key, own in self.turns.items() for v in own if v > version]


class Watch:
    """The wallets of one version. A lookback also has those that were removed before it."""

    def __init__(
        self,
        addresses: Iterable[str],
        listed: WatchList | None = None,
        version: int = 0,
        lookback: bool = False,
    ) -> None:
        """`addresses` are the environment's."""
        self._own = frozenset(map(key_of, addresses))
        self._listed, self._version, self._lookback = listed or WatchList(), version, lookback
        self._ever = self._listed.added.keys()

    def __bool__(self) -> bool:
        """False only if no lookup can succeed."""
        return bool(self._own or self._ever)

    def has_any(self, keys: list[bytes]) -> bool:
        if self._own and not self._own.isdisjoint(keys):
            return True
        if _KEYS and not (keys := _KEYS.sift(self._listed.sieve, keys)):
            return False
        return not self._ever.isdisjoint(keys) and any(map(self.has_key, keys))

    def has_key(self, key: bytes) -> bool:
        if key in self._own:
            return True
        added = self._listed.added.get(key)
        if added is None or added > self._version:
            return False
        return (
            self._lookback or not bisect_right(self._listed.turns.get(key, ()), self._version) % 2
        )

    def has(self, address: str | None, chain_id: int = SOLANA) -> bool:
        """Takes a block's own text, which may be absent or no address at all."""
        if not address:
            return False
        if chain_id == SOLANA:  # its keys are cached, and it has no second chain
            try:
                return self.has_key(key_of(address))
            except Undecodable:
                return False
        return self.has_key(wallet_key(address)) or self.has_key(wallet_key(address, chain_id))
