"""Each rule, from every wire format."""

import json
import struct

import pytest
from solders import transaction_status as status

from prism_decode.records import Undecodable
from prism_decode.solana.errors import from_bincode, from_json
from prism_domain.watchlist.control import rules_from
from prism_runtime.settings import Settings
from tests.support.refracting import (
    FORMATS,
    MEMO_V1,
    MEMO_V2,
    MEMO_V4,
    chunks,
    header,
    payload,
    refract,
    signature,
    wallet,
)

SOL = 10**9
APP = wallet("a program")
CUSTOM = {"InstructionError": [1, {"Custom": 41}]}, bytes.fromhex("08000000 01 19000000 29000000")
every_format = pytest.mark.parametrize("form", FORMATS)


def one(form, **options):
    found = refract(chunks(header(form=form), [payload(form, **options)]))
    assert not found["dlq"]
    return found


@every_format
def test_every_record_carries_its_block_and_position(form):
    block = header(77, form, revision=3)
    rich = payload(form, 1, calls=[(MEMO_V2, b"a"), (MEMO_V2, b"b")], moves=[-2 * SOL])
    found = refract(chunks(block, [payload(form, 0, error=CUSTOM), rich]))
    for record in (r for records in found.values() for r in records):
        assert (record.slot, record.revision, record.created_at_us) == (77, 3, block.created_at_us)
    for kind in ("success", "failed", "transfer", "blocks"):
        assert found[kind][0].block_time == block.block_time
    assert found["failed"][0].id == 77 << 31
    assert found["transfer"][0].id == 77 << 31 | 1 << 13
    assert [memo.id for memo in found["memo"]] == [77 << 31 | 1 << 13 | n for n in (0, 1)]
    assert found["success"][0].signature == str(signature(1))


def test_a_block_with_no_time_gives_records_with_none():
    found = refract(chunks(header(block_time=None), [payload("json", moves=[-2 * SOL])]))
    assert not any(found[k][0].HasField("block_time") for k in ("success", "transfer", "blocks"))


@every_format
def test_memos_of_each_program_inner_ones_too_come_in_execution_order(form):
    calls = [
        (MEMO_V1, b"first"),
        (APP, b"no memo", (MEMO_V4, b"inner"), (MEMO_V2, b""), (MEMO_V2, "née".encode())),
        (MEMO_V2, b"last"),
    ]
    memos = one(form, calls=calls)["memo"]
    assert [(m.ordinal, m.memo) for m in memos] == [*enumerate(["first", "inner", "née", "last"])]
    assert all(m.success and not m.HasField("memo_bytes") for m in memos)


@every_format
@pytest.mark.parametrize(
    ("data", "text"),
    [(b"a\0b", "ab"), (b"\0", ""), (b"a\xffb", "a\ufffdb"), (b"\t\n\\\n\\.\n\x1b[2J", None)],
)
def test_a_hostile_memo_stays_text_and_keeps_its_bytes_when_they_differ(form, data, text):
    (memo,) = one(form, calls=[(MEMO_V2, data)])["memo"]
    if text is None:
        assert (memo.memo.encode(), memo.HasField("memo_bytes")) == (data, False)
    else:
        assert (memo.memo, memo.memo_bytes) == (text, data)


@every_format
def test_a_failure_names_its_program_flags_its_memo_and_moves_nothing_large(form):
    found = one(form, calls=[(MEMO_V2, b"x"), (APP, b"")], moves=[-5 * SOL], error=CUSTOM)
    (failed,) = found["failed"]
    assert (failed.error, failed.program) == ('{"InstructionError":[1,{"Custom":41}]}', APP)
    assert [memo.success for memo in found["memo"]] == [False]
    assert found["blocks"][0].counts == {"failed": 1, "memo": 1, "account": 1}


@every_format
def test_an_error_that_names_no_instruction_names_no_program(form):
    (failed,) = one(form, calls=[(APP, b"")], error=("AccountInUse", bytes(4)))["failed"]
    assert (failed.error, failed.HasField("program")) == ('"AccountInUse"', False)


@every_format
def test_a_large_transfer_is_strictly_above_the_threshold_and_ties_go_to_the_lowest_index(form):
    assert not one(form, moves=[-SOL, SOL])["transfer"]
    (moved,) = one(form, moves=[7, -SOL - 1, SOL, -SOL - 1, SOL])["transfer"]
    assert (moved.lamports, moved.sender) == (SOL + 1, wallet("other 1"))
    assert moved.receiver == wallet("other 2")


@every_format
def test_the_largest_amount_is_exact_and_has_no_receiver_when_no_balance_rose(form):
    (moved,) = one(form, balance=2**64 - 1, moves=[1 - 2**64])["transfer"]
    assert (moved.lamports, moved.HasField("receiver")) == (2**64 - 1, False)


@pytest.mark.parametrize(
    ("sol", "lamports"), [("1.0", SOL), ("0.29", 290_000_000), ("0", 0), ("0." + "9" * 40, SOL - 1)]
)
def test_the_threshold_is_exact_in_lamports(sol, lamports):
    assert rules_from(Settings(large_transfer_sol=sol)).large_transfer_lamports == lamports


def variants(enum):
    return [value for value in vars(enum).values() if isinstance(value, enum)]


def test_every_error_variant_reads_from_bincode_as_solders_writes_it_in_json():
    causes = [
        *variants(status.InstructionErrorFieldless),
        status.InstructionErrorCustom(2**32 - 1),
    ]
    errors = [
        *variants(status.TransactionErrorFieldless),
        *(status.TransactionErrorInstructionError(3, cause) for cause in causes),
        status.TransactionErrorDuplicateInstruction(4),
        status.TransactionErrorInsufficientFundsForRent(5),
        status.TransactionErrorProgramExecutionTemporarilyRestricted(6),
    ]
    assert len(errors) > 85
    for error in errors:
        # Inside a status, solders writes the validator's own type in both forms.
        holder = status.TransactionStatus(1, None, None, error, None)
        text = json.dumps(json.loads(holder.to_json())["err"], separators=(",", ":"))
        assert from_bincode(bytes(holder)[14:-1]) == from_json(text.encode())
        assert from_json(text.encode()).error == text


def test_a_borsh_error_is_the_same_with_and_without_its_text():
    tag = struct.pack("<IBI", 8, 2, 44)
    forms = {
        from_bincode(tag),
        from_bincode(tag + struct.pack("<Q", 7) + b"Unknown"),
        from_json(b'{"InstructionError": [2, "BorshIoError"]}'),
        from_json(b'{"InstructionError": [2, {"BorshIoError": "Unknown"}]}'),
    }
    assert forms == {('{"InstructionError":[2,"BorshIoError"]}', 2)}


def test_an_error_newer_than_the_lists_is_a_failure_with_its_bytes():
    assert from_bincode(struct.pack("<IB", 39, 7)) == ('{"Unknown":"2700000007"}', None)
    assert from_bincode(struct.pack("<IBI", 8, 3, 54)) == (
        '{"InstructionError":[3,{"Unknown":"36000000"}]}',
        3,
    )


@pytest.mark.parametrize("data", [struct.pack("<IBI", 8, 0, 25), struct.pack("<I", 30), b""])
def test_a_short_bincode_error_is_refused(data):
    with pytest.raises(Undecodable, match="cut short"):
        from_bincode(data)
