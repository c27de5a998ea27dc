"""Each SOL or token transfer instruction of a successful transaction; see docs/transfers.md."""

from collections.abc import Iterable

from prism_core.pb.solana_pb2 import AssetTransfer
from prism_decode.declaration import (
    BIGINT,
    BOOLEAN,
    INTEGER,
    SOLANA_EVENT,
    SOLANA_KEY,
    TEXT,
    TIME,
    UINT64,
    Index,
    Projection,
)
from prism_decode.solana.executed import Executed


def rule(executed: Executed) -> Iterable[AssetTransfer]:
    records = []
    for ordinal, found in enumerate(executed.transfers):
        record = executed.record(AssetTransfer)
        record.ordinal, record.id = ordinal, executed.id(ordinal)
        record.source, record.destination = found.source, found.destination
        record.amount = found.amount
        if found.source_owner:
            record.source_owner = found.source_owner
        if found.destination_owner:
            record.destination_owner = found.destination_owner
        if found.mint:
            record.mint, record.token_2022 = found.mint, found.token_2022
        if found.decimals is not None:
            record.decimals = found.decimals
        if found.received is not None:
            record.received = found.received
        records.append(record)
    return records


PROJECTION = Projection(
    name="asset-transfer",
    chain="solana",
    message=AssetTransfer,
    table="asset_transfers",
    columns=SOLANA_EVENT
    | {
        "id": BIGINT,
        "ordinal": INTEGER,
        "block_time": TIME,
        "source": TEXT,
        "destination": TEXT,
        "source_owner": TEXT,
        "destination_owner": TEXT,
        "mint": TEXT,
        "amount": UINT64,
        "decimals": INTEGER,
        "received": UINT64,
        "token_2022": BOOLEAN,
    },
    key=(*SOLANA_KEY, "ordinal"),
    indexes=(
        Index("destination_owner", "slot"),
        Index("source_owner", "slot"),
        # For SOL an account is its own owner, so the two above serve.
        Index("destination", "slot", where="mint IS NOT NULL"),
        Index("source", "slot", where="mint IS NOT NULL"),
    ),
    rule=rule,
)
