"""Pairs a block's transactions with their receipts, each as the node's own bytes."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Annotated, Any

import msgspec

from prism_core.chain import MAX_HEIGHT
from prism_core.evm_coin import ALWAYS_LOGGED, COIN_LOGGERS
from prism_core.pb.pipeline_pb2 import ENCODING_EVM_JSON, PROOF_COUNTS, RawBlock
from prism_decode.evm.lenient_fields import quantity, seconds
from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.errors import SourceError
from prism_nodes.evm_traces import calls_of
from prism_nodes.rpc import Reply, parse
from prism_runtime.clock import now_us

NULL = msgspec.Raw(b"null")
_NO_PARENT = "0x" + "0" * 64
_COIN_LOG = re.compile(rb'"address"\s*:\s*"(?i:%b)"' % "|".join(COIN_LOGGERS).encode())

Quantity = Annotated[str, msgspec.Meta(pattern=r"^0x[0-9a-fA-F]{1,64}\Z")]
_Hash = Annotated[str, msgspec.Meta(pattern=r"^0x[0-9a-fA-F]{64}\Z")]

_Json = dict[str, Any]
_Pairs = Sequence[tuple[_Json, _Json | None]]


class Header(msgspec.Struct, rename="camel"):
    """What identifies a block, and its time."""

    number: Quantity | Annotated[int, msgspec.Meta(ge=0)]
    hash: _Hash
    parent_hash: _Hash | None = None
    timestamp: Any = None

    def __post_init__(self) -> None:
        if self.height > MAX_HEIGHT:
            raise ValueError("the block's number is out of range")
        if self.height and not self.parent_hash:
            raise ValueError("the block has no `parentHash`")
        self.hash = self.hash.lower()

    @property
    def height(self) -> int:
        return int(self.number, 16) if isinstance(self.number, str) else self.number

    @property
    def parent(self) -> str:
        """Its hash."""
        return (self.parent_hash or _NO_PARENT).lower()


class _Transaction(msgspec.Struct):
    hash: _Hash


class _Receipt(msgspec.Struct, rename="camel"):
    transaction_hash: Any = None
    block_hash: Any = None  # null when it is pending again, after a reorg
    status: Any = None


class _Unlisted(msgspec.Struct, rename="camel"):
    transaction_hash: _Hash
    sender: Any = msgspec.field(name="from", default=None)
    to: Any = None


def _raw(chain_id: int, header: Header, fields: dict[str, msgspec.Raw]) -> RawBlock:
    return RawBlock(
        chain_id=chain_id,
        height=header.height,
        parent=max(header.height - 1, 0),
        hash=header.hash,
        parent_hash=header.parent,
        block_time=seconds(header.timestamp) or 0,
        created_at_us=now_us(),
        encoding=ENCODING_EVM_JSON,
        proof=PROOF_COUNTS,
        header=msgspec.json.encode(fields),
    )


def read_header(chain_id: int, data: msgspec.Raw) -> RawBlock | None:
    """Of a block whose transactions are not wanted."""
    if data == NULL:
        return None
    fields = parse(data, dict[str, msgspec.Raw])
    fields.pop("transactions", None)
    return _raw(chain_id, parse(data, Header), fields)


class Pairing:
    """A block that waits for its receipts. A hash that it lists twice ran once."""

    def __init__(self, chain_id: int, data: bytes | msgspec.Raw) -> None:
        self.header = header = parse(data, Header)
        fields = parse(data, dict[str, msgspec.Raw])
        listed = parse(fields.pop("transactions", b"null"), list[msgspec.Raw])
        if listed and bytes(listed[0]).startswith(b'"'):
            raise SourceError("the block lists only hashes; ask for it with full transactions")
        self._listed = [(parse(raw, _Transaction).hash.lower(), raw) for raw in listed]
        self._places: dict[str, int] = {}
        for place, (name, _) in enumerate(self._listed):
            self._places.setdefault(name, place)
        self._receipts: dict[str, msgspec.Raw] = {}
        self._calls: dict[str, bytes] = {}
        self._raw = _raw(chain_id, header, fields)

    @property
    def lacking(self) -> list[str]:
        return [name for name in self._places if name not in self._receipts]

    def add(self, receipts: Iterable[msgspec.Raw]) -> None:
        """A null, or a receipt from another fork, leaves its transaction lacking."""
        for raw in receipts:
            receipt: _Receipt | None = parse(raw, _Receipt | None)  # type: ignore[arg-type]
            if receipt and str(receipt.block_hash).lower() == self.header.hash:
                name = str(receipt.transaction_hash).lower()
                if name not in self._receipts or quantity(receipt.status) == 1:
                    self._receipts[name] = raw

    def settle(self) -> None:
        """After the last receipt. Raises Unavailable unless those that lack one never ran."""
        if lacking := self.lacking:
            pairs = [(self._listed[p][1], self._receipts.get(n)) for n, p in self._places.items()]
            if not never_ran(self._raw.header, pairs):
                count = len(self._places)
                raise Unavailable(
                    f"{len(lacking)} of its {count} transactions have no receipt from it"
                )
            for name in lacking:
                del self._places[name]
        if unlisted := [raw for name, raw in self._receipts.items() if name not in self._places]:
            self._add_unlisted(unlisted)

    def _add_unlisted(self, receipts: list[msgspec.Raw]) -> None:
        """A chain's own transactions, such as Polygon's state sync, may show only as receipts."""
        used = quantity(parse(self._raw.header, _Json).get("gasUsed"))
        if _gas_of(receipts) and _gas_of(self._receipts.values()) == used:
            raise Unavailable("it omits a transaction that used some of its gas")
        for raw in (raw for raw in receipts if parse(raw, _Json).get("logs")):
            ran = parse(raw, _Unlisted)
            name = ran.transaction_hash.lower()
            sent = {"hash": name, "from": ran.sender, "to": ran.to, "unlisted": True}
            self._places[name] = len(self._listed)
            self._listed.append((name, msgspec.Raw(msgspec.json.encode(sent))))

    @property
    def is_empty(self) -> bool:
        return not self._places

    def add_traces(self, reply: msgspec.Raw) -> None:
        found = calls_of([raw for _, raw in self._listed], reply, set(self._places.values()))
        self._calls = {self._listed[place][0]: b',"calls":%b' % found[place] for place in found}
        self._raw.traced = True

    def block(self) -> SourceBlock:
        """After `settle`."""
        self._raw.left_out = len(self._listed) - len(self._places)
        self._raw.coin_logged = self._raw.chain_id in ALWAYS_LOGGED or any(
            _COIN_LOG.search(memoryview(self._receipts[name])) for name in self._places
        )
        pair = b'{"transaction":%b,"receipt":%b%b}'
        pairs = [
            (place, pair % (self._listed[place][1], self._receipts[n], self._calls.get(n, b"")))
            for n, place in self._places.items()
        ]
        return SourceBlock(self._raw, pairs)


def _gas_of(receipts: Iterable[msgspec.Raw]) -> int:
    return sum(quantity(parse(raw, _Json).get("gasUsed")) or 0 for raw in receipts)


class _Saved(msgspec.Struct):
    block: msgspec.Raw
    receipts: msgspec.Raw
    traces: msgspec.Raw = NULL


def _result(saved: msgspec.Raw) -> msgspec.Raw:
    """People save the node's whole reply as often as its result."""
    if bytes(saved).startswith(b"{") and "jsonrpc" in parse(saved, dict[str, msgspec.Raw]):
        return parse(saved, Reply).unwrap(msgspec.Raw)
    return saved


def read_saved_block(data: bytes, chain_id: int) -> SourceBlock:
    saved = parse(data, _Saved)
    pairing = Pairing(chain_id, _result(saved.block))
    pairing.add(map(_result, parse(_result(saved.receipts), list[msgspec.Raw])))
    try:
        pairing.settle()
    except Unavailable as error:
        raise SourceError(str(error)) from error
    if saved.traces != NULL:
        pairing.add_traces(_result(saved.traces))
    return pairing.block()


def never_ran(header: bytes, listed: Sequence[tuple[msgspec.Raw, msgspec.Raw | None]]) -> bool:
    """Whether the block itself shows that nothing happened in the transactions with no receipt."""
    block = parse(header, _Json)
    pairs = [(parse(tx, _Json), None if r is None else parse(r, _Json)) for tx, r in listed]
    receipts = [receipt for _, receipt in pairs if receipt]
    used, spent = quantity(block.get("gasUsed")), [quantity(r.get("gasUsed")) for r in receipts]
    # A system transaction runs on no gas, so no sum would miss it.
    if not used or None in spent or any(quantity(tx.get("gas")) == 0 for tx, r in pairs if not r):
        return False
    logged = _has_every_log(block, receipts)
    if sum(filter(None, spent)) == used:
        return logged is not False
    overfull = used > (quantity(block.get("gasLimit")) or used)
    return bool(overfull and logged) and _were_charged_in_full(pairs, used)


def _has_every_log(block: _Json, receipts: Sequence[_Json]) -> bool | None:
    """None if the node gives no blooms to tell by."""
    whole, *parts = (_bloom(each.get("logsBloom")) for each in (block, *receipts))
    if whole is None or None in parts:
        return None
    return not whole & ~reduce(or_, filter(None, parts), 0)


def _bloom(text: object) -> int | None:
    try:
        return int(text, 16) if isinstance(text, str) else None
    except ValueError:
        return None


def _were_charged_in_full(pairs: _Pairs, used: int) -> bool:
    """Ethermint charges a transaction that overflows its block all its gas, and reverts it."""
    total = 0
    for tx, receipt in pairs:
        if receipt:
            total += quantity(receipt.get("gasUsed")) or 0
            if total != quantity(receipt.get("cumulativeGasUsed")):
                return False
        elif quantity(tx.get("value")) != 0:  # a plain payment also uses exactly its limit
            return False
        else:
            total += quantity(tx.get("gas")) or 0
    return pairs[-1][1] is not None or total == used
