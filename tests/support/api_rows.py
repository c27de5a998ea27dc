"""A small chain written straight into the tables, for tests of the API alone."""

import hashlib
from datetime import UTC, datetime, timedelta

import psycopg
from solders.pubkey import Pubkey
from solders.signature import Signature

from prism_core.chain import PARENT_LINKS, block_mark, record_id
from prism_domain.coverage.grants import CHAIN, Subject, grant
from prism_domain.coverage.spans import Span
from prism_domain.coverage.watermark import grant_checked

SLOTS = [slot for slot in range(1000, 1030) if slot != 1013]  # three partitions, one skip
UNWRITTEN_BLOCK = 1018  # its transactions are ahead of its row in `blocks`
FINALIZED, UNPROVEN = 1020, 1005  # the final chain has no block at the second
NOW = datetime.now(UTC).replace(microsecond=0)
CUSTOM = '{"InstructionError":[2,{"Custom":6001}]}'
LONG = "é" * 70
ODD_MEMOS = [
    *(b"ab", b"a\0b", b"a\xffb", "a\ufffdb".encode(), b"\0", b" ab ", b"AB"),
    *(b"50%_off", b"50xyoff", b"a/b\\c", b"'; DROP TABLE memos; --"),
    *(f"{LONG}1".encode(), f"{LONG}2".encode()),
]


def address(name):
    return str(Pubkey(hashlib.sha256(name.encode()).digest()))


def signature(slot, index):
    return str(Signature(hashlib.sha512(f"{slot}/{index}".encode()).digest()))


def block_time(slot):
    """Two slots share each time. Slots from 1020 on are in the last hour."""
    return NOW - timedelta(hours=2 if slot < 1020 else 0, seconds=515 - slot // 2)


ALICE, BOB, DEX, LENDER = map(address, ("alice", "bob", "dex", "lender"))


def _place(slot, index):
    place = {"slot": slot, "tx_index": index, "signature": signature(slot, index)}
    return place | {"created_at": NOW, "block_mark": block_mark(f"hash {slot}")}


def _paid(slot, index):
    payer = ALICE if (slot + index) % 3 else BOB
    return _place(slot, index) | {
        "fee_payer": payer,
        "fee": 5000 + index,
        "fee_payer_balance": 1,
        "block_time": block_time(slot),
    }


def memo(slot, index, ordinal, exact):
    text = exact.decode(errors="replace").replace("\0", "")
    return _place(slot, index) | {
        "id": record_id(slot, index, ordinal),
        "ordinal": ordinal,
        "success": index % 2 == 0,
        "memo": text,
        "memo_bytes": None if text.encode() == exact else exact,
    }


SUCCESSFUL = [_paid(slot, index) for slot in SLOTS for index in (0, 2, 10)]
FAILED = [
    _paid(slot, index) | {"id": record_id(slot, index), "error": error, "program": program}
    for slot in SLOTS
    for index, error, program in [
        (1, CUSTOM, DEX),
        (3, CUSTOM, LENDER) if slot % 5 == 0 else (3, '"AccountInUse"', None),
    ]
]
MEMOS = [memo(s, 1, n, f"invoice {s % 4}-{n}".encode()) for s in SLOTS for n in (0, 1)]
MEMOS += [memo(1001, 2, n, exact) for n, exact in enumerate(ODD_MEMOS)]
TRANSFERS = [
    _place(slot, index)
    | {
        "id": record_id(slot, index),
        "block_time": block_time(slot),
        "lamports": 2**64 - 1 if (slot, index) == (1002, 0) else 1_100_000_000 + slot % 3,
        "sender": ALICE if slot % 2 else BOB,
        "receiver": DEX if index else None,
    }
    for slot in SLOTS
    for index in (0, 2)
]
ACCOUNT = {
    "pubkey": ALICE,
    "lamports": 2**64 - 1,
    "slot": 1029,
    "executable": False,
    "rent_epoch": 0,
    "created_at": NOW,
}
BLOCKS = [
    {"slot": slot, "parent_slot": parent, "block_time": block_time(slot), "created_at": NOW}
    | {"dead_letters": 0, "votes": 0, "counts": "{}"}
    | {"blockhash": f"hash {slot}", "parent_blockhash": f"hash {parent}"}
    for parent, slot in zip([999, *SLOTS], SLOTS, strict=False)
    if slot != UNWRITTEN_BLOCK
]
USDC, TILL, PURSE = map(address, ("usdc", "bob's token account", "alice's token account"))


def asset(slot, index, ordinal=0, **changes):
    """Unless changed, SOL from Alice to Bob."""
    return (
        _place(slot, index)
        | {
            "id": record_id(slot, index, ordinal),
            "ordinal": ordinal,
            "block_time": block_time(slot),
        }
        | {"source": ALICE, "source_owner": ALICE, "destination": BOB, "destination_owner": BOB}
        | {"mint": None, "amount": 5, "received": 5, "decimals": 9}
        | changes
    )


TOKEN = {"source": PURSE, "destination": TILL, "mint": USDC, "decimals": 6}
ASSETS = [asset(s, 2, n, **(TOKEN if n else {})) for s in SLOTS for n in (0, 1)]
ASSETS += [
    asset(1002, 0, **TOKEN, amount=2**64 - 1, received=2**64 - 2),
    asset(1003, 0, source=BOB, source_owner=BOB),
    asset(1004, 0, **TOKEN | {"destination": BOB}),  # a token account that owns itself
    asset(1005, 0, **TOKEN | {"mint": "unknown"}, destination_owner=None, received=None),
    asset(1006, 0, source=BOB, source_owner=BOB, destination=DEX, destination_owner=DEX),
]
BALANCE_CHANGES = [
    _place(slot, 2)
    | {"id": record_id(slot, 2, ordinal), "ordinal": ordinal, "block_time": block_time(slot)}
    | {"account": account, "owner": BOB, "mint": mint, "decimals": 6 if mint else 9}
    | {"success": True, "pre": 5 * slot, "post": 5 * slot + 5}
    for slot in SLOTS
    for ordinal, account, mint in ((4, BOB, None), (9, TILL, USDC))
]
CHECKS = [
    {"chain_id": 0, "height": b["slot"], "parent": b["parent_slot"], "sequence": b["slot"]}
    | {"dead_letters": 0, "hash": b["blockhash"], "parent_hash": b["parent_blockhash"]}
    | {"whole": True, "linked": b["parent_slot"] not in (999, UNWRITTEN_BLOCK)}
    | {"rules_version": 1, "scope": "all", "proof": "counts"}
    for b in BLOCKS
]
FINAL_BLOCKS = [
    {"chain_id": 0, "height": slot, "hash": "" if slot == UNPROVEN else f"hash {slot}"}
    | {"stored": slot not in (999, UNPROVEN, UNWRITTEN_BLOCK)}
    for slot in [999, *SLOTS]
    if slot <= FINALIZED
]
FINAL_SLOTS = {slot for slot in SLOTS if slot <= FINALIZED} - {UNPROVEN, UNWRITTEN_BLOCK}
EVM, EVM_FINALIZED, EVM_ORPHAN = 1, 14, 12  # the final chain has another block at the last
SENDER, PAYEE = "0x" + "ab" * 20, "0x" + "cd" * 20


def _in_evm_block(number):
    time = NOW - timedelta(minutes=20 - number)
    place = {"chain_id": EVM, "block_number": number, "block_hash": f"0x{number}"}
    return place | {"timestamp": time, "created_at": NOW}


EVM_BLOCKS = [
    _in_evm_block(number)
    | {"parent_hash": f"0x{number - 1}", "counts": "{}", "dead_letters": 0}
    | {"transaction_count": 2, "gas_used": 1, "gas_limit": 1}
    for number in range(10, 20)
]
EVM_MOVES = [
    _in_evm_block(number)
    | {"tx_index": index, "tx_hash": f"0x{number:062}{index:02}", "value": 2**256 - 1 - index}
    | {"from_address": SENDER, "to_address": PAYEE if index else SENDER}
    for number in range(10, 20)
    for index in (0, 1)
]
EVM_ROWS = {
    "evm_blocks": EVM_BLOCKS,
    "evm_successful_transactions": [move | {"gas_used": 1} for move in EVM_MOVES],
    "evm_large_transfers": EVM_MOVES,
    "evm_token_transfers": [move | {"log_index": 0, "token_address": PAYEE} for move in EVM_MOVES],
}
EVM_ROWS["block_checks"] = [
    CHECKS[0]
    | {"chain_id": EVM, "height": n, "parent": n - 1, "linked": n not in (10, EVM_ORPHAN + 1)}
    for n in range(10, 20)
]
EVM_ROWS["final_blocks"] = [
    {"chain_id": EVM, "height": n, "hash": "0xother" if n == EVM_ORPHAN else f"0x{n}"}
    | {"stored": n > 9}
    for n in range(9, EVM_FINALIZED + 1)
]
ROWS = {
    "asset_transfers": ASSETS,
    "balance_changes": BALANCE_CHANGES,
    "block_checks": CHECKS,
    "transactions": SUCCESSFUL,
    "failed_transactions": FAILED,
    "memos": MEMOS,
    "large_transfers": TRANSFERS,
    "blocks": BLOCKS,
    "accounts": [ACCOUNT | {"tx_index": 0}],
}


def insert(connection, table, rows):
    with connection.cursor().copy(f"COPY {table} ({','.join(rows[0])}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row([row[name] for name in rows[0]])


def complete(connection, first, last, chain_id=0):
    """Sets the complete range, and claims it by the checks as they are now."""
    with connection.transaction():
        connection.execute("DELETE FROM coverage WHERE chain_id = %s", [chain_id])
        if first is not None:
            grant(connection, chain_id, {Subject(CHAIN, PARENT_LINKS): [Span(first, last)]})
            grant_checked(connection, chain_id)


def set_complete(stack, first, last, chain_id=0):
    with psycopg.connect(stack.settings.database) as connection:
        complete(connection, first, last, chain_id)


def seed(url):
    with psycopg.connect(url) as connection:
        for table, rows in ROWS.items():
            for low in (1000, 1010, 1020) if table not in ("accounts", "block_checks") else ():
                connection.execute(
                    f"CREATE TABLE {table}_{low} PARTITION OF {table}"
                    f" FOR VALUES FROM ({low}) TO ({low + 10})"
                )
            insert(connection, table, rows)
        insert(connection, "final_blocks", FINAL_BLOCKS)
        connection.execute("UPDATE chains SET finalized = %s", [FINALIZED])


def seed_evm(url):
    with psycopg.connect(url) as connection:
        connection.execute("INSERT INTO chains (chain_id) VALUES (%s)", [EVM])
        for table, rows in EVM_ROWS.items():
            if table.startswith("evm_"):
                connection.execute(f"CREATE TABLE {table}_all PARTITION OF {table} DEFAULT")
            insert(connection, table, rows)
