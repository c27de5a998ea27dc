"""Transactions and blocks made to order. Signatures are not real.

paid = transaction(sol_transfer(PAYER, address("shop"), 2 * SOL), invoke(memo("order 7")))
make_block(1000, [vote(), paid, transaction(memo(b"\\xff"), error=FAILURE, version=1)])
"""

from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from hashlib import sha512
from itertools import count

from prism_core.pb import simulator_pb2 as pb
from prism_dev.simulator.block import SimBlock, SimTransaction
from prism_dev.simulator.solana.addresses import MEMO_PROGRAMS, VOTE, address, key_bytes
from prism_dev.simulator.solana.calls import (
    DOLLAR,
    Call,
    batch,
    close_account,
    in_execution_order,
    invoke,
    memo,
    mint_to,
    sol_transfer,
    token_transfer,
)
from prism_dev.simulator.solana.errors import ErrorJson, to_bincode
from prism_dev.simulator.solana.logs import UNITS_A_CALL, log_messages
from prism_dev.simulator.solana.wire import Version

__all__ = [
    "DOLLAR",
    "EPOCH",
    "FAILURE",
    "MEMO_PROGRAMS",
    "PAYER",
    "RENT",
    "SOL",
    "Call",
    "address",
    "batch",
    "close_account",
    "invoke",
    "make_block",
    "memo",
    "mint_to",
    "sol_transfer",
    "token_transfer",
    "transaction",
    "vote",
]

SOL = 10**9
RENT = 2_039_280
"""The lamports of an account that is given no others."""
EPOCH = 1_760_000_000
PAYER = address("payer")
FAILURE: ErrorJson = {"InstructionError": [0, {"Custom": 1}]}

_U64_MAX = 2**64 - 1
_BLOCKHASH = key_bytes(address("recent blockhash"))
_TABLE = key_bytes(address("lookup table"))
_serial = count()


def make_block(
    slot: int, transactions: Iterable[SimTransaction] = (), parent_slot: int | None = None
) -> SimBlock:
    """Hashes follow from slots, so blocks made here link to one another."""
    parent = slot - 1 if parent_slot is None else parent_slot
    own_hash, parent_hash = address(f"block {slot}"), address(f"block {parent}")
    return SimBlock(slot, parent, own_hash, parent_hash, EPOCH + slot * 2 // 5, list(transactions))


def vote(validator: str = address("validator"), signature: bytes | None = None) -> SimTransaction:
    call = Call(VOTE, (address(f"votes of {validator}"), validator), b"\x0e" + bytes(115))
    return transaction(call, payer=validator, signature=signature)


def transaction(
    *calls: Call,
    payer: str = PAYER,
    error: ErrorJson | None = None,
    version: Version = "legacy",
    lookup: Collection[str] = (),
    fee: int = 5000,
    balance: int | None = None,
    holding: Mapping[str, int] | None = None,
    signature: bytes | None = None,
    pad_to: int = 0,
    null_meta: bool = False,
) -> SimTransaction:
    """`lookup` names the addresses that a version 0 loads from a table, `balance` is the payer's
    beforehand, `holding` that of other accounts (for a token account, in tokens), and `pad_to`
    adds logs until the transaction has at least that many bytes."""
    if lookup and version != 0:
        raise ValueError("only version 0 has lookup tables")
    executed = [call for call, _ in in_execution_order(calls)]
    body = pb.Transaction()
    meta = pb.Meta(fee=fee, compute_units_consumed=UNITS_A_CALL * len(executed))
    body.signatures.append(signature or sha512(b"%d" % next(_serial)).digest())
    message = body.message
    message.recent_blockhash, message.versioned = _BLOCKHASH, version != "legacy"
    if version not in ("legacy", 0):
        message.config.priority_fee = max(fee - 5000, 0)
        message.config.compute_unit_limit = 200_000

    index = _place_keys(message, meta, payer, executed, lookup)
    for position, call in enumerate(calls):
        _compile(message.instructions.add(), call, index)
        if call.inner:
            group = meta.inner_instructions.add(index=position)
            for inner, height in in_execution_order(call.inner, 2):
                _compile(group.instructions.add(stack_height=height), inner, index)
    if error:
        meta.err.bincode = to_bincode(error)
    given = dict(holding or {}) | ({} if balance is None else {payer: balance})
    _settle_tokens(meta, executed, index, given)
    _settle_lamports(meta, executed, index, given)

    meta.log_messages.extend(log_messages(calls, error))
    if pad_to:
        meta.log_messages.extend(["Program log: ".ljust(100, "x")] * -(-pad_to // 100))
    return SimTransaction(body, None if null_meta else meta, version)


def _place_keys(
    message: pb.Message, meta: pb.Meta, payer: str, calls: list[Call], lookup: Collection[str]
) -> dict[str, int]:
    """Writes the keys in the runtime's order, and returns the index of each."""
    references = [key for call in calls for move in call.moves for key in move.references]
    unwritten = dict.fromkeys([*(call.program for call in calls), *references])
    accounts = dict.fromkeys([payer, *(key for call in calls for key in call.accounts)])
    static = [key for key in accounts if key not in unwritten and key not in lookup]
    readonly = [key for key in unwritten if key not in lookup]
    keys = static + readonly
    message.header.num_required_signatures = 1
    message.header.num_readonly_unsigned_accounts = len(readonly)
    message.account_keys.extend(map(key_bytes, keys))
    if lookup:
        writable = [key for key in lookup if key not in unwritten]
        loaded = [key for key in lookup if key in unwritten]
        meta.loaded_writable_addresses.extend(map(key_bytes, writable))
        meta.loaded_readonly_addresses.extend(map(key_bytes, loaded))
        message.address_table_lookups.add(
            account_key=_TABLE,
            writable_indexes=bytes(range(len(writable))),
            readonly_indexes=bytes(range(len(writable), len(lookup))),
        )
        keys += writable + loaded
    return {key: position for position, key in enumerate(keys)}


def _compile(target: pb.Instruction, call: Call, index: dict[str, int]) -> None:
    target.program_id_index = index[call.program]
    target.accounts = bytes([index[key] for key in call.accounts])
    target.data = call.data


def _settle_lamports(
    meta: pb.Meta, calls: list[Call], index: dict[str, int], given: dict[str, int]
) -> None:
    moves = [move for call in calls for move in call.moves if move.mint is None]
    before = [10 * SOL + meta.fee, *[RENT] * (len(index) - 1)]
    for move in moves:
        source = index[move.source]
        before[source] = min(before[source] * move.transfer + move.amount, _U64_MAX)
        if before[index[move.destination]] + move.amount > _U64_MAX:
            before[index[move.destination]] = 0
    for account, lamports in given.items():
        before[index[account]] = lamports
    after = [before[0] - meta.fee, *before[1:]]
    if not meta.HasField("err"):
        for move in moves:
            after[index[move.source]] -= move.amount
            after[index[move.destination]] += move.amount
    meta.pre_balances.extend(before)
    meta.post_balances.extend(after)


def _settle_tokens(
    meta: pb.Meta, calls: list[Call], index: dict[str, int], given: dict[str, int]
) -> None:
    """A token account starts with just what it sends, unless it can be taken out of `given`."""
    moves = [(move, call.program) for call in calls for move in call.moves if move.mint]
    holders = {}
    for move, program in moves:
        holders[move.source] = move.source_owner, move, program
        holders[move.destination] = move.destination_owner, move, program
    holders.pop("", None)
    for account in sorted(holders, key=index.__getitem__):
        owner, move, program = holders[account]
        sent = sum(other.amount for other, _ in moves if other.source == account)
        before = given.pop(account, sent)
        received = sum(other.amount for other, _ in moves if other.destination == account)
        after = before if meta.HasField("err") else before - sent + received
        for entries, held in (meta.pre_token_balances, before), (meta.post_token_balances, after):
            amount = entries.add(
                account_index=index[account], mint=move.mint, owner=owner, program_id=program
            ).ui_token_amount
            amount.amount, amount.decimals = str(held), move.decimals
            amount.ui_amount = held / 10**move.decimals
            amount.ui_amount_string = f"{Decimal(held).scaleb(-move.decimals).normalize():f}"
