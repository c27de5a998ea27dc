"""Turns one Solana block into records: each transaction's, then its accounts and manifest."""

from collections.abc import Mapping

from prism_core.chain import NONE, SOLANA, block_mark
from prism_core.pb import pipeline_pb2 as pipeline
from prism_core.pb.solana_pb2 import BlockManifest
from prism_decode.declaration import basis
from prism_decode.decoders.block_rows import BlockRows
from prism_decode.packed import pack
from prism_decode.projections import (
    accounts,
    balance_changes,
    blocks,
    of_chain,
    transfer_references,
)
from prism_decode.records import Record, Undecodable
from prism_decode.rules import Rules
from prism_decode.solana.asset_transfers import find_asset_transfers
from prism_decode.solana.executed import Executed, SharedFields
from prism_decode.solana.read_geyser import read_geyser
from prism_decode.solana.read_json import read_json
from prism_decode.solana.transaction import Transaction, address
from prism_decode.solana.watch import keeps

READERS = {pipeline.ENCODING_SOLANA_JSON: read_json, pipeline.ENCODING_SOLANA_GEYSER: read_geyser}
_RULES = [(p.topic, p.rule) for p in of_chain("solana") if p.rule]
_BALANCES, _REFERENCES = balance_changes.PROJECTION, transfer_references.PROJECTION
_WITHOUT_BALANCES = [(topic, rule) for topic, rule in _RULES if topic is not _BALANCES.topic]


class SolanaBlock:
    def __init__(
        self, block: pipeline.RawBlock, rules: Rules, users: BlockRows | None, packed: bool
    ) -> None:
        if block.encoding not in READERS and not block.withdrawn:
            raise Undecodable(f"encoding {block.encoding} is not one of Solana's")
        self._block, self._rules, self._users, self._packed = block, rules, users, packed
        self._read = READERS.get(block.encoding, read_json)  # a withdrawn block reads nothing
        self._slot, self._kept = block.height, frozenset(block.kept)
        self._filtered, self._watch = rules.filters(SOLANA), rules.watch
        self._shared = SharedFields(
            drafts=packed,
            slot=block.height,
            created_at_us=block.created_at_us,
            revision=block.revision,
            block_time=block.block_time if block.HasField("block_time") else None,
            rules_version=rules.version,
            block_mark=block_mark(block.hash),
        )
        self._balances = accounts.Balances(self._shared)
        self._running = _RULES if balance_changes.can_give_rows(rules) else _WITHOUT_BALANCES
        self._not_looked_for = {_BALANCES.name} if rules.balance_changes == NONE else set()

    def decode(self, index: int, payload: bytes) -> list[Record]:
        """All of a transaction's records, or Undecodable and none of them."""
        tx = self._read(payload)
        _check(tx)
        if self._users:
            self._users.add_solana(index, tx, payload)
        if self._filtered and index not in self._kept and not keeps(self._watch, tx):
            return []
        payer, transfers = address(tx.keys[0]), find_asset_transfers(tx)
        if tx.parsed and transfer_references.may_be_hidden(transfers):
            self._not_looked_for.add(_REFERENCES.name)
        executed = Executed(tx, self._slot, index, payer, transfers, self._rules, self._shared)
        records: list[Record] = []
        for topic, rule in self._running:
            for record in rule(executed):
                records.append((topic, pack(topic, record) if self._packed else record))
        self._balances.add(executed)
        return records

    def closing(self) -> list[Record]:
        topic, records = accounts.PROJECTION.topic, self._balances.records()
        return [(topic, pack(topic, record) if self._packed else record) for record in records]

    def manifest(self, counts: Mapping[str, int], dead_letters: int) -> Record:
        block = self._block
        manifest = BlockManifest(
            parent_slot=block.parent,
            blockhash=block.hash,
            parent_blockhash=block.parent_hash,
            counts=counts,
            dead_letters=dead_letters,
            votes=block.votes,
            withdrawn=block.withdrawn,
            **basis(block, of_chain("solana"), filtered=self._filtered),
        )
        for kind in self._not_looked_for:
            manifest.counts.pop(kind, None)
        manifest.projections[:] = [p for p in manifest.projections if p not in self._not_looked_for]
        manifest.MergeFrom(self._shared[BlockManifest]())
        return blocks.PROJECTION.topic, manifest


def _check(tx: Transaction) -> None:
    if not 0 < len(tx.keys) == len(tx.pre_balances) == len(tx.post_balances):
        raise Undecodable(
            f"{len(tx.keys)} account keys, with {len(tx.pre_balances)} balances before "
            f"and {len(tx.post_balances)} after"
        )
    if tx.fee >= 2**63:
        raise Undecodable(f"the fee {tx.fee} is above 2^63 - 1")
