"""The accounts that a transfer instruction lists beyond those that it needs, as in Solana Pay."""

from collections.abc import Iterable, Sequence

from prism_core.pb.solana_pb2 import Reference
from prism_decode.declaration import INTEGER, SOLANA_EVENT, SOLANA_KEY, TEXT, Index, Projection
from prism_decode.records import Undecodable
from prism_decode.solana.executed import Executed
from prism_decode.solana.programs import EXECUTE_HOOK
from prism_decode.solana.token_tracker import Transfer
from prism_decode.solana.transaction import Transaction, address, key_of


def rule(executed: Executed) -> Iterable[Reference]:
    records = []
    for ordinal, transfer in enumerate(executed.transfers):
        if len(transfer.rest) > transfer.has_authority:
            for place, reference in enumerate(_references(executed.tx, transfer)):
                record = executed.record(Reference)
                record.ordinal, record.place, record.reference = ordinal, place, reference
                records.append(record)
    return records


def _references(tx: Transaction, transfer: Transfer) -> list[str]:
    extras = transfer.rest
    if transfer.has_authority:
        # An authority that did not sign may be a multisig, whose signers follow it.
        authority = extras[0]
        signers = tx.signers if authority >= tx.signers else 0
        extras = [index for index in extras if index >= signers and index != authority]
    if max(extras, default=0) >= len(tx.keys):
        raise Undecodable(f"an instruction names account {max(extras)} of {len(tx.keys)}")
    if transfer.token_2022 and extras:
        for_hook = _for_hook(tx, transfer, extras)
        extras = [index for index in extras if index not in for_hook]
    return [address(tx.keys[index]) for index in dict.fromkeys(extras)]


def _for_hook(tx: Transaction, transfer: Transfer, extras: Sequence[int]) -> Sequence[int]:
    """The mint's transfer hook, and the accounts that Token-2022 called it with."""
    if transfer.source == transfer.destination:  # no hook is called, so any of them may be its
        return extras
    found: list[int] = []
    ends = [key_of(transfer.source), key_of(transfer.destination)]
    for call in tx.executed():
        if call.program_id_index in extras and call.data[:8] == EXECUTE_HOOK:
            accounts = list(call.accounts)
            if [tx.keys[index] for index in accounts[:3:2] if index < len(tx.keys)] == ends:
                found += [call.program_id_index, *accounts]
    return found


def may_be_hidden(transfers: list[Transfer]) -> bool:
    """In jsonParsed, which shows a token transfer's extra accounts but not a SOL transfer's."""
    return any(not transfer.has_authority for transfer in transfers)


_KEY = (*SOLANA_KEY, "ordinal", "place")

PROJECTION: Projection[Reference] = Projection(
    name="reference",
    chain="solana",
    message=Reference,
    table="transfer_references",
    columns=SOLANA_EVENT | {"ordinal": INTEGER, "place": INTEGER, "reference": TEXT},
    key=_KEY,
    indexes=(Index("reference", *_KEY),),
    rule=rule,
)
