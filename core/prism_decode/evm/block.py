"""Turns one EVM block into records: each transaction's, then its own and its manifest."""

from collections.abc import Mapping
from typing import Any

from prism_core.evm_coin import COIN_LOGS
from prism_core.pb import evm_pb2 as evm
from prism_core.pb import pipeline_pb2 as pipeline
from prism_decode.declaration import basis
from prism_decode.decoders.block_rows import BlockRows
from prism_decode.evm.executed import Executed, Sealed
from prism_decode.evm.lenient_fields import Fields, read_pair, seconds
from prism_decode.evm.read_json import ANY_OBJECT, WITHDRAWALS, read
from prism_decode.projections import evm_accounts, evm_blocks, evm_internal_transfers, of_chain
from prism_decode.records import Record, Undecodable
from prism_decode.rules import Rules

_RULES = [(p.topic, p.rule) for p in of_chain("evm") if p.rule and not p.per_block]
_BLOCK_RULES = [(p.topic, p.rule) for p in of_chain("evm") if p.rule and p.per_block]
_ENDS = ("from_address", "to_address", "token_address")
_EMPTY_ROOTS = (
    None,
    "0x" + "0" * 64,
    "0x56e81f171bcc55a6ff8345e692c0f86e5b48e01b996cadc001622fb5e363b421",  # of an empty trie
)


class EvmBlock:
    def __init__(
        self, block: pipeline.RawBlock, rules: Rules, users: BlockRows | None = None
    ) -> None:
        self._users = users
        self._rules, self._chain_id, self._kept = rules, block.chain_id, frozenset(block.kept)
        self._filtered, self._traced = rules.filters(block.chain_id), block.traced
        self._own: list[Record] = []
        self._unwatched: set[int] = set()
        self._oddities: dict[int, int] = {}  # by index, since a chunk may come twice
        place: dict[str, Any] = {
            "chain_id": block.chain_id,
            "block_number": block.height,
            "created_at_us": block.created_at_us,
            "revision": block.revision,
            "rules_version": rules.version,
        }
        self._shared: dict[str, Any] = dict(
            place, block_hash=block.hash, timestamp=block.block_time
        )
        self._senders = evm_accounts.Senders(place, block.block_time)
        if block.withdrawn:
            self._manifest = evm.Block(**place, block_hash=block.hash, withdrawn=True)
            return
        if block.encoding != pipeline.ENCODING_EVM_JSON:
            raise Undecodable(f"encoding {block.encoding} is not an EVM chain's")
        self._manifest = evm.Block(
            **self._shared,
            **basis(block, of_chain("evm"), filtered=self._filtered),
            **_of_header(block),
            parent_hash=block.parent_hash,
            parent_number=block.parent if block.parent + 1 < block.height else None,
            left_out=block.left_out,
        )
        if not block.traced:
            self._manifest.projections.remove(evm_internal_transfers.PROJECTION.name)
        if block.coin_logged:
            self._manifest.projections.append(COIN_LOGS)
        try:
            self._own = self._block_records(block.header)
        except Undecodable:  # the block is then claimed for its transactions alone
            for topic, _ in _BLOCK_RULES:
                self._manifest.projections.remove(topic.kind)

    def _block_records(self, header: bytes) -> list[Record]:
        listed = read(WITHDRAWALS, header)
        if listed.withdrawals is None and listed.withdrawals_root not in _EMPTY_ROOTS:
            raise Undecodable("the node left the withdrawals out")
        sealed = Sealed(self._chain_id, listed.withdrawals or [], self._shared)
        records = [(topic, r) for topic, rule in _BLOCK_RULES for r in rule(sealed)]
        return list(filter(self._is_watched, records)) if self._filtered else records

    def decode(self, index: int, payload: bytes) -> list[Record]:
        """All of a transaction's records, or Undecodable and none of them."""
        pair, odd = read_pair(payload)
        tx, receipt = pair.transaction, pair.receipt
        if self._users:
            self._users.add_evm(index, pair, odd)
        if self._traced and pair.calls is None:
            raise Undecodable("the block is traced, but this transaction has no calls")
        executed = Executed(
            tx,
            receipt,
            calls=(pair.calls or []) if self._traced else [],
            status=None if receipt.status is None else receipt.status == "0x1",
            nonce=None if tx.nonce is None else int(tx.nonce, 16),
            odd=odd,
            rules=self._rules,
            shared=self._shared | {"tx_hash": tx.hash.lower(), "tx_index": index},
        )
        records: list[Record] = [(topic, r) for topic, rule in _RULES for r in rule(executed)]
        if odd:
            self._oddities[index] = len(odd)
        if self._filtered and index not in self._kept and not any(map(self._is_watched, records)):
            self._unwatched.add(index)
            return []
        self._senders.add(executed)
        return records

    def _is_watched(self, record: Record) -> bool:
        ends = (getattr(record[1], end, None) for end in _ENDS)
        return any(self._rules.watch.has(address, self._chain_id) for address in ends)

    def closing(self) -> list[Record]:
        """The records that no one transaction gives."""
        topic = evm_accounts.PROJECTION.topic
        return self._own + [(topic, record) for record in self._senders.records()]

    def manifest(self, counts: Mapping[str, int], dead_letters: int) -> Record:
        decoded = counts.get("success", 0) + counts.get("failed", 0) + len(self._unwatched)
        self._manifest.oddities = len(self._manifest.odd) + sum(self._oddities.values())
        self._manifest.MergeFrom(
            evm.Block(
                transaction_count=decoded + dead_letters, counts=counts, dead_letters=dead_letters
            )
        )
        return evm_blocks.PROJECTION.topic, self._manifest


def _of_header(block: pipeline.RawBlock) -> dict[str, Any]:
    odd: set[str] = set()
    header = Fields(read(ANY_OBJECT, block.header), odd)
    if seconds(header.given.get("timestamp")) is None and not block.block_time:
        odd.add("timestamp")
    base_fee = header.number("baseFeePerGas", "base_fee_per_gas")
    return {
        "gas_used": header.number("gasUsed", "gas_used", 64, needed=True),
        "gas_limit": header.number("gasLimit", "gas_limit", 64, needed=True),
        "base_fee_per_gas": None if base_fee is None else str(base_fee),
        "odd": sorted(odd),
    }
