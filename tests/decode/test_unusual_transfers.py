"""Confidential transfers, the Stake and Vote programs, and what jsonParsed makes of them."""

import json
import struct

import pytest

from prism_decode.refract import Refractor
from prism_decode.rules import Rules
from prism_dev.simulator.build import DOLLAR, PAYER, Call, address, transaction
from prism_dev.simulator.solana.addresses import SYSTEM, TOKEN, TOKEN_2022, VOTE, token_account
from prism_dev.simulator.solana.calls import Move
from tests.support.refracting import as_row, chunks, header, in_every_format, refract

ALL = Rules(balance_changes="all", version=1)
STAKE = "Stake11111111111111111111111111111111111111"
SHOP, ORDER, SYSVAR, POT = map(address, ("shop", "order", "sysvar", "pot"))
PURSE, TILL = token_account(PAYER, DOLLAR), token_account(SHOP, DOLLAR)
PROOFS = tuple(address(f"proof {n}") for n in range(5))


def also_parsed(call, kind, info, *more, **options):
    """The records, which the first call gives as jsonParsed too."""
    tx = transaction(call, *more, **options)
    entry = tx.to_json("json")
    message = entry["transaction"]["message"]
    keys = message["accountKeys"]
    message["accountKeys"] = [{"pubkey": key} for key in keys]
    for each in message["instructions"]:
        each["programId"] = keys[each.pop("programIdIndex")]
        each["accounts"] = [keys[index] for index in each["accounts"]]
    parsed = {"type": kind, "info": info}
    message["instructions"][0] = {"programId": call.program, "parsed": parsed}
    found = refract(chunks(header(), [json.dumps(entry).encode()]), Refractor(lambda _: ALL))
    wanted = in_every_format(tx, ALL)
    for kind in ("asset-transfer", "reference", "balance-change", "dlq"):
        assert found[kind] == wanted[kind]
    assert not found["dlq"]
    return found


def credits(found, wallet):
    return [row.other_credit for row in found["balance-change"] if row.owner == wallet]


@pytest.mark.parametrize(
    ("kind", "tag", "offsets", "proofs"),
    [
        ("confidentialTransfer", 7, (0, 0, 0), PROOFS[:3]),
        ("confidentialTransfer", 7, (1, 0, 2), (SYSVAR, PROOFS[0])),
        ("confidentialTransferWithFee", 13, (0,) * 5, PROOFS),
        ("confidentialTransferWithFee", 13, (1, 2, 3, 4, 5), (SYSVAR,)),
    ],
)
def test_a_confidential_transfer_is_a_row_whose_amount_is_unknown(kind, tag, offsets, proofs):
    unseen = Move(PURSE, TILL, 0, DOLLAR, 6, PAYER, SHOP)
    accounts = PURSE, DOLLAR, TILL, *proofs, PAYER, ORDER
    call = Call(TOKEN_2022, accounts, bytes([27, tag, *bytes(164), *offsets]), moves=(unseen,))
    info = {"source": PURSE, "mint": DOLLAR, "destination": TILL}
    found = also_parsed(call, kind, info | {"multisigOwner": PAYER, "signers": [ORDER]})
    (row,) = map(as_row, found["asset-transfer"])
    names = "source_owner", "destination_owner", "mint", "decimals", "amount", "received"
    assert [row[name] for name in names] == [PAYER, SHOP, DOLLAR, 6, 0, None]
    assert [each.reference for each in found["reference"]] == [ORDER]
    watching = Rules(watch_addresses=frozenset([SHOP]), index_scope="watched", version=1)
    assert in_every_format(transaction(call), watching)["asset-transfer"]


@pytest.mark.parametrize(
    ("kind", "data", "accounts", "field"),
    [
        ("confidentialMint", b"\x2a\x03", (TILL, DOLLAR), "destination"),
        *(
            (
                f"withdrawWithheldConfidentialTransferTokensFrom{place}",
                data,
                (DOLLAR, TILL),
                "feeRecipient",
            )
            for place, data in (("Mint", b"\x25\x01"), ("Accounts", b"\x25\x02"))
        ),
    ],
)
def test_so_is_any_other_confidential_credit(kind, data, accounts, field):
    unseen = Move("", TILL, 0, DOLLAR, 6, destination_owner=SHOP)
    call = Call(TOKEN_2022, (*accounts, PAYER), data, moves=(unseen,))
    (row,) = also_parsed(call, kind, {"mint": DOLLAR, field: TILL})["asset-transfer"]
    assert (row.source, row.destination_owner, row.HasField("received")) == (DOLLAR, SHOP, False)


@pytest.mark.parametrize(
    ("kind", "tag", "info"),
    [
        ("depositConfidentialTransfer", b"\x1b\x05", {"source": TILL, "amount": 30}),
        ("permissionedBurn", b"\x2e\x01", {"account": TILL, "amount": "30"}),
    ],
)
def test_withheld_fees_are_not_netted_against_a_deposit_or_a_burn(kind, tag, info):
    out, into = (
        Move(TILL, PURSE, 30, DOLLAR, 6, SHOP, PAYER),
        Move("", TILL, 8, DOLLAR, 6, "", SHOP),
    )
    debit = Call(TOKEN_2022, (TILL, DOLLAR, PURSE), tag + struct.pack("<Q", 30), moves=(out,))
    fees = Call(TOKEN_2022, (DOLLAR, TILL), b"\x1a\x02", moves=(into,))
    assert credits(also_parsed(debit, kind, info, fees), SHOP) == [8]


@pytest.mark.parametrize(
    ("program", "tag", "kind", "fields"),
    [
        (SYSTEM, 0, "createAccount", ("source", "newAccount")),
        (SYSTEM, 5, "withdrawFromNonce", ("nonceAccount", "destination")),
        (SYSTEM, 13, "createAccountAllowPrefund", ("source", "newAccount")),
        (STAKE, 3, "split", ("stakeAccount", "newSplitAccount")),
        (STAKE, 4, "withdraw", ("stakeAccount", "destination")),
        (STAKE, 16, "moveStake", ("source", "destination")),
        (STAKE, 17, "moveLamports", ("source", "destination")),
        (VOTE, 3, "withdraw", ("voteAccount", "destination")),
    ],
)
def test_a_stated_debit_does_not_hide_a_programs_credit(program, tag, kind, fields):
    accounts = (SHOP, POT) if tag == 13 else (POT, SHOP)
    debit = Call(program, accounts, struct.pack("<IQ", tag, 500), moves=(Move(POT, SHOP, 500),))
    unstated = Call(address("app"), (PAYER, POT), moves=(Move(PAYER, POT, 70),))
    info = dict(zip(fields, (POT, SHOP), strict=True)) | {"lamports": 500}
    found = also_parsed(debit, kind, info, unstated)
    assert (credits(found, POT), credits(found, SHOP)) == ([70], [500])


def test_rent_that_a_program_gives_back_in_the_same_transaction_is_no_credit():
    created = Call(SYSTEM, (PAYER, POT), struct.pack("<IQ", 0, 500), moves=(Move(PAYER, POT, 500),))
    closed = Call(address("app"), (POT, PAYER), moves=(Move(POT, PAYER, 500),))
    for before, credit in (0, 0), (1, 500):
        found = in_every_format(transaction(created, closed, holding={POT: before}), ALL)
        assert credits(found, PAYER) == [credit]


@pytest.mark.parametrize(
    ("kind", "data", "info"),
    [
        ("unwrapLamports", struct.pack("<BBQ", 45, 1, 40), {"amount": "40"}),
        ("unwrapLamports", b"\x2d\0", {}),
        ("withdrawExcessLamports", b"\x26", {}),
    ],
)
def test_lamports_out_of_a_token_account_are_a_payment_when_parsed(kind, data, info):
    call = Call(TOKEN, (POT, SHOP, PAYER), data, moves=(Move(POT, SHOP, 40),))
    found = also_parsed(call, kind, info | {"source": POT, "destination": SHOP, "authority": PAYER})
    assert [(row.destination, row.received) for row in found["asset-transfer"]] == [(SHOP, 40)]
    assert credits(found, SHOP) == [0]
