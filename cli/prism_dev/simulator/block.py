"""A Solana block, and its form in each protocol. `prism_cli.simulator.build` makes them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import msgspec
from solders.signature import Signature

from prism_core.pb import simulator_pb2 as pb
from prism_dev.simulator.solana.addresses import VOTE, base58, key_bytes
from prism_dev.simulator.solana.rpc_json import Json, body_json, meta_json
from prism_dev.simulator.solana.wire import Version

NEWEST_VERSION = 1


@dataclass(slots=True)
class SimTransaction:
    body: pb.Transaction
    meta: pb.Meta | None
    version: Version = "legacy"

    @property
    def signature(self) -> str:
        return str(Signature(self.body.signatures[0]))

    @property
    def failed(self) -> bool:
        return self.meta is not None and self.meta.HasField("err")

    @property
    def is_vote(self) -> bool:
        if self.version != "legacy":
            return False
        message = self.body.message
        calls = message.instructions
        return (
            len(calls) == 1
            and len(self.body.signatures) < 3
            and message.account_keys[calls[0].program_id_index] == key_bytes(VOTE)
        )

    @property
    def keys(self) -> list[bytes]:
        meta = self.meta or pb.Meta()
        static = self.body.message.account_keys
        return [*static, *meta.loaded_writable_addresses, *meta.loaded_readonly_addresses]

    def may_write(self, index: int) -> bool:
        """Whether the account at this place of `keys` is writable."""
        header, static = self.body.message.header, len(self.body.message.account_keys)
        if index < header.num_required_signatures:
            return index < header.num_required_signatures - header.num_readonly_signed_accounts
        if index < static:
            return index < static - header.num_readonly_unsigned_accounts
        return self.meta is not None and index < static + len(self.meta.loaded_writable_addresses)

    def balance_changes(self) -> list[Json]:
        """Of one made by `build`, whose token accounts keep their owners."""
        meta, keys = self.meta or pb.Meta(), list(map(base58, self.keys))
        lamports = zip(keys, meta.pre_balances, meta.post_balances, strict=False)
        rows: list[tuple[str, str, str | None, int, int]]
        rows = [(key, key, None, pre, post) for key, pre, post in lamports]
        for old, new in zip(meta.pre_token_balances, meta.post_token_balances, strict=True):
            pre, post = (int(entry.ui_token_amount.amount) for entry in (old, new))
            rows.append((keys[old.account_index], old.owner, old.mint, pre, post))
        names = "account", "owner", "mint", "pre", "post"
        shared = {"signature": self.signature, "success": not self.failed}
        return [shared | dict(zip(names, row, strict=True)) for row in rows if row[3] != row[4]]

    def newer_than(self, version: int) -> bool:
        return isinstance(self.version, int) and self.version > version

    def to_json(self, encoding: str) -> Json:
        return {
            "transaction": body_json(self.body, self.version, encoding),
            "meta": None if self.meta is None else meta_json(self.meta),
            "version": self.version,
        }

    def to_update(self, slot: int, index: int) -> bytes:
        body = self.body
        if self.newer_than(NEWEST_VERSION):
            # Protobuf has no version number: a new version shows as a message with no known field.
            body = pb.Transaction(signatures=body.signatures, message=pb.Message(versioned=True))
        update = pb.Update()
        update.transaction.slot = slot
        info = update.transaction.info
        info.signature, info.is_vote, info.index = body.signatures[0], self.is_vote, index
        info.transaction.CopyFrom(body)
        if self.meta is not None:
            info.meta.CopyFrom(self.meta)
        return update.SerializeToString()

    def to_status(self, slot: int, index: int) -> bytes:
        update = pb.Update()
        status = update.transaction_status
        status.slot, status.index = slot, index
        status.signature, status.is_vote = self.body.signatures[0], self.is_vote
        if self.meta is not None and self.failed:
            status.err.CopyFrom(self.meta.err)
        return update.SerializeToString()


@dataclass(frozen=True, eq=False)  # hashed by identity, so that caches can key on it
class SimBlock:
    slot: int
    parent_slot: int
    blockhash: str
    parent_blockhash: str
    block_time: int | None
    transactions: Sequence[SimTransaction]

    def header_json(self) -> Json:
        return {
            "previousBlockhash": self.parent_blockhash,
            "blockhash": self.blockhash,
            "parentSlot": self.parent_slot,
            "blockTime": self.block_time,
            "blockHeight": None,
        }

    def to_json(self, encoding: str = "base64") -> bytes:
        """The result of getBlock."""
        transactions = [transaction.to_json(encoding) for transaction in self.transactions]
        return msgspec.json.encode(self.header_json() | {"transactions": transactions})

    def geyser_transactions(self) -> list[tuple[int, bytes]]:
        """The index and the SubscribeUpdate of each transaction that is not a vote."""
        return [
            (index, transaction.to_update(self.slot, index))
            for index, transaction in enumerate(self.transactions)
            if not transaction.is_vote
        ]

    def geyser_meta(self) -> bytes:
        return pb.Update(block_meta=self._geyser_header()).SerializeToString()

    def geyser_block(self) -> bytes:
        """The one update that holds all its transactions, votes included."""
        updates = [each.to_update(self.slot, i) for i, each in enumerate(self.transactions)]
        Random(self.slot).shuffle(updates)  # a validator replays transactions in parallel
        return self.geyser_block_of(updates)

    def geyser_block_of(self, updates: Iterable[bytes]) -> bytes:
        """With the transactions of these updates, however many it states."""
        infos = [pb.Envelope.FromString(update).transaction.info for update in updates]
        return pb.Update(block=self._geyser_header() | {"transactions": infos}).SerializeToString()

    def _geyser_header(self) -> dict[str, Any]:
        return {
            "slot": self.slot,
            "blockhash": self.blockhash,
            "block_time": None if self.block_time is None else pb.Time(timestamp=self.block_time),
            "parent_slot": self.parent_slot,
            "parent_blockhash": self.parent_blockhash,
            "executed_transaction_count": len(self.transactions),
        }
