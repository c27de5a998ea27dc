"""The accounts that a transfer instruction lists beyond those that it needs, as in Solana Pay."""

from collections.abc import Iterable

from prism_core.pb.solana_pb2 import Reference
from prism_decode.declaration import INTEGER, SOLANA_EVENT, SOLANA_KEY, TEXT, Index, Projection
from prism_decode.records import Undecodable
from prism_decode.solana.asset_transfers import Transfer
from prism_decode.solana.executed import Executed
from prism_decode.solana.transaction import Transaction, address


def rule(executed: Executed) -> Iterable[Reference]:
    records = []
    for ordinal, transfer in enumerate(executed.transfers):
        if len(transfer.rest) > (transfer.mint is not None):
            for place, reference in enumerate(_references(executed.tx, transfer)):
                record = executed.record(Reference)
                record.ordinal, record.place, record.reference = ordinal, place, reference
                records.append(record)
    return records


def _references(tx: Transaction, transfer: Transfer) -> list[str]:
    extras = transfer.rest
    if transfer.mint is not None:
        # An authority that did not sign may be a multisig, whose signers follow it.
        authority = extras[0]
        signers = tx.signers if authority >= tx.signers else 0
        extras = [index for index in extras if index >= signers and index != authority]
    if max(extras, default=0) >= len(tx.keys):
        raise Undecodable(f"an instruction names account {max(extras)} of {len(tx.keys)}")
    return [address(tx.keys[index]) for index in dict.fromkeys(extras)]


def may_be_hidden(transfers: list[Transfer]) -> bool:
    """In jsonParsed, which shows a token transfer's extra accounts but not a SOL transfer's."""
    return any(transfer.mint is None for transfer in transfers)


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
