"""The tables as SQLAlchemy Core sees them. migrations/ creates them; a test keeps both equal."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Integer,
    LargeBinary,
    MetaData,
    Numeric,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import ARRAY, INT8MULTIRANGE, JSONB

from prism_decode.projections import PROJECTIONS

metadata = MetaData()

_TIME = DateTime(timezone=True)
SQL_TYPES: dict[str, Any] = {
    "text": Text,
    "integer": Integer,
    "bigint": BigInteger,
    "numeric": Numeric,
    "double precision": Double,
    "boolean": Boolean,
    "bytea": LargeBinary,
    "timestamptz": _TIME,
    "jsonb": JSONB,
    "text[]": ARRAY(Text),
    "integer[]": ARRAY(Integer),
}


def _table(name: str, /, **columns: Any) -> Table:
    return Table(name, metadata, *(Column(column, kind) for column, kind in columns.items()))


PROJECTED = {
    p.table: _table(
        p.table, **{n: SQL_TYPES[c.type.partition("(")[0]] for n, c in p.columns.items()}
    )
    for p in PROJECTIONS
}

transactions = PROJECTED["transactions"]
failed_transactions = PROJECTED["failed_transactions"]
memos = PROJECTED["memos"]
large_transfers = PROJECTED["large_transfers"]
asset_transfers = PROJECTED["asset_transfers"]
transfer_references = PROJECTED["transfer_references"]
balance_changes = PROJECTED["balance_changes"]
accounts = PROJECTED["accounts"]
blocks = PROJECTED["blocks"]
evm_successful_transactions = PROJECTED["evm_successful_transactions"]
evm_failed_transactions = PROJECTED["evm_failed_transactions"]
evm_large_transfers = PROJECTED["evm_large_transfers"]
evm_token_transfers = PROJECTED["evm_token_transfers"]
evm_token_hints = PROJECTED["evm_token_hints"]
evm_internal_transfers = PROJECTED["evm_internal_transfers"]
evm_withdrawals = PROJECTED["evm_withdrawals"]
evm_blocks = PROJECTED["evm_blocks"]
evm_accounts = PROJECTED["evm_accounts"]

row_counts = _table("row_counts", chain_id=BigInteger, table_name=Text, total=BigInteger)

chains = _table(
    "chains",
    chain_id=BigInteger,
    genesis=Text,
    start=BigInteger,
    head=BigInteger,
    tip=BigInteger,
    finalized=BigInteger,
    uncounted=Boolean,
    source_gaps=JSONB,
    saved_at_us=BigInteger,
    retained_from=BigInteger,
    retained_sequence=BigInteger,
    accounts_reset_through=BigInteger,
    indexed=BigInteger,
    gaps=JSONB,
    dead_letters=BigInteger,
    finality=JSONB,
    retention_hold=JSONB,
    observed_at=_TIME,
    backlog=JSONB,
    reorged_from=BigInteger,
    reorged_height=BigInteger,
    reorged_hash=Text,
)

coverage = _table("coverage", chain_id=BigInteger, subject=Text, proof=Text, heights=INT8MULTIRANGE)

watermarks = _table(
    "watermarks", chain_id=BigInteger, complete_from=BigInteger, complete_through=BigInteger
)

manifests = _table(
    "manifests",
    chain_id=BigInteger,
    height=BigInteger,
    parent=BigInteger,
    hash=Text,
    parent_hash=Text,
    block_time=_TIME,
    created_at=_TIME,
    rules_version=Integer,
    proof=Text,
    asked_version=Integer,
)

block_checks = _table(
    "block_checks",
    chain_id=BigInteger,
    height=BigInteger,
    parent=BigInteger,
    hash=Text,
    parent_hash=Text,
    problem=Text,
    dead_letters=Integer,
    sequence=BigInteger,
    whole=Boolean,
    linked=Boolean,
    seen_at=_TIME,
    rules_version=Integer,
    projections=ARRAY(Text),
    scope=Text,
    proof=Text,
    origin=Text,
    emitted=Boolean,
    asked_version=Integer,
)

reports = _table(
    "reports", chain_id=BigInteger, heard_at=_TIME, stage=Text, process=Text, report=JSONB
)

holdings = _table(
    "holdings",
    **dict.fromkeys(("id", "chain_id", "moved", "checked", "seen_height"), BigInteger),
    **dict.fromkeys(("wallet", "asset", "account", "seen_hash"), Text),
    decimals=Integer,
    spam=Boolean,
    seen_balance=Numeric,
)

observations = _table(
    "observations",
    **dict.fromkeys(("holding", "height", "parent", "repeats", "chain_id"), BigInteger),
    **dict.fromkeys(("block_time", "created_at"), _TIME),
    **dict.fromkeys(("differs", "spam", "settled"), Boolean),
    balance=Numeric,
    block_hash=Text,
)

entries = _table(
    "entries",
    **dict.fromkeys(("id", "chain", "wallet", "account", "asset", "kind"), Text),
    **dict.fromkeys(("change", "stated", "balance"), Numeric),
    **dict.fromkeys(("chain_id", "height", "holding", "since"), BigInteger),
    **dict.fromkeys(("tx_index", "ordinal", "decimals"), Integer),
    **dict.fromkeys(("finalized", "credit", "success"), Boolean),
    **dict.fromkeys(("block_hash", "transaction", "counterparty", "payment", "replaces"), Text),
    block_time=_TIME,
    memos=JSONB,
    references=JSONB,
)

final_blocks = _table(
    "final_blocks", chain_id=BigInteger, height=BigInteger, hash=Text, mark=Integer, stored=Boolean
)

kept_blocks = _table(
    "kept_blocks",
    chain_id=BigInteger,
    height=BigInteger,
    block_time=_TIME,
    hash=Text,
    mark=Integer,
    final=Boolean,
    whole=Boolean,
    rules_version=Integer,
    projections=ARRAY(Text),
)

watched_addresses = _table(
    "watched_addresses",
    id=BigInteger,
    address=Text,
    chain_id=BigInteger,
    label=Text,
    source=Text,
    added=Integer,
    removed=Integer,
    merchant=Text,
)

api_keys = _table(
    "api_keys",
    id=Text,
    hash=Text,
    merchant=Text,
    read_only=Boolean,
    created_at=_TIME,
    removed_at=_TIME,
)

rule_versions = _table(
    "rule_versions",
    version=Integer,
    lookback=Boolean,
    record=LargeBinary,
    created_at=_TIME,
    large_transfer_lamports=Numeric,
    evm_large_transfer_wei=Numeric,
    change=Numeric,
    balance_changes=Text,
    listed=Integer,
)

notifier = _table(
    "notifier",
    single=Boolean,
    began_at=_TIME,
    read_through=BigInteger,
    read_ahead=ARRAY(BigInteger),
    published_through=BigInteger,
    expired_through=BigInteger,
    private_hosts=Text,
)

events = _table(
    "events",
    sequence=BigInteger,
    made_at=_TIME,
    chain_id=BigInteger,
    height=BigInteger,
    subject=BigInteger,
    in_feed=Boolean,
    credited=Boolean,
    id=Text,
    type=Text,
    hash=Text,
    wallet=Text,
    account=Text,
    asset=Text,
    body=Text,
)

merchant_events = _table(
    "merchant_events", event=BigInteger, merchant=Text, label=Text, in_feed=Boolean
)

webhooks = _table(
    "webhooks",
    id=Text,
    number=Integer,
    created_at=_TIME,
    url=Text,
    types=ARRAY(Text),
    wallet=Text,
    asset=Text,
    chain_id=BigInteger,
    failures=Integer,
    last_error=Text,
    paused_until=_TIME,
    probed_at=_TIME,
    swept_at=_TIME,
    replay=JSONB,
    disabled_at=_TIME,
    merchant=Text,
    public_only=Boolean,
)

deliveries = _table(
    "deliveries",
    event=BigInteger,
    subject=BigInteger,
    due_at=_TIME,
    first_tried_at=_TIME,
    webhook=Integer,
    failures=Integer,
    attempt_count=Integer,
    state=Text,
    attempts=JSONB,
)

invoices = _table(
    "invoices",
    number=BigInteger,
    **dict.fromkeys(("created_at", "expires_at", "ended_at", "due_at"), _TIME),
    revision=BigInteger,
    rules_version=Integer,
    **dict.fromkeys(("id", "order", "merchant", "status", "reference", "pay_url"), Text),
    **dict.fromkeys(("asked", "money", "reasons"), JSONB),
    earlier=ARRAY(Text),
)

invoice_ways = _table(
    "invoice_ways",
    **dict.fromkeys(("invoice", "chain_id"), BigInteger),
    **dict.fromkeys(("place", "decimals"), Integer),
    **dict.fromkeys(("wallet", "asset"), Text),
    amount=Numeric,
)

decoded_blocks = _table(
    "decoded_blocks",
    decoder=BigInteger,
    chain_id=BigInteger,
    height=BigInteger,
    parent=BigInteger,
    revision=BigInteger,
    edition=Integer,
    transactions=Integer,
    unread=Integer,
    whole=Boolean,
    final=Boolean,
    state=Text,
    hash=Text,
    counts=JSONB,
    by_address=Boolean,
    inherited=JSONB,
)
