"""The topic catalogue: what each topic holds, how it is keyed, and the table that it fills.

Each projection's topic is here under its kind, as in `topics.ASSET_TRANSFER`, with EVM_ in front
for an EVM chain's. Those that are named below also have their message's type for a type checker.
"""

from typing import Any

from prism_core.family import (
    EVM_FAMILY,
    SOLANA_FAMILY,
    family_of,
)
from prism_core.pb import decoded_pb2, events_pb2, ledger_pb2
from prism_core.pb import pipeline_pb2 as pipeline
from prism_core.topic import M as M
from prism_core.topic import Topic as Topic
from prism_decode import records
from prism_decode.projections import (
    accounts,
    asset_transfers,
    balance_changes,
    blocks,
    evm_accounts,
    evm_blocks,
    evm_failed_transactions,
    evm_internal_transfers,
    evm_large_transfers,
    evm_successful_transactions,
    evm_token_hints,
    evm_token_transfers,
    evm_withdrawals,
    failed_transactions,
    large_transfers,
    memos,
    of_chain,
    transactions,
    transfer_references,
)

RAW = Topic("solana", "raw", pipeline.RawChunk, "slot")
BLOCKS = blocks.PROJECTION.topic
SUCCESS = transactions.PROJECTION.topic
FAILED = failed_transactions.PROJECTION.topic
MEMO = memos.PROJECTION.topic
TRANSFER = large_transfers.PROJECTION.topic
ACCOUNT = accounts.PROJECTION.topic
ASSET_TRANSFER = asset_transfers.PROJECTION.topic
BALANCE_CHANGE = balance_changes.PROJECTION.topic
REFERENCE = transfer_references.PROJECTION.topic
DECODED = records.DECODED

EVM_RAW = Topic("evm", "raw", pipeline.RawChunk, "chain_id")
EVM_BLOCKS = evm_blocks.PROJECTION.topic
EVM_SUCCESS = evm_successful_transactions.PROJECTION.topic
EVM_FAILED = evm_failed_transactions.PROJECTION.topic
EVM_TRANSFER = evm_large_transfers.PROJECTION.topic
EVM_TOKEN_TRANSFER = evm_token_transfers.PROJECTION.topic
EVM_TOKEN_HINT = evm_token_hints.PROJECTION.topic
EVM_INTERNAL_TRANSFER = evm_internal_transfers.PROJECTION.topic
EVM_WITHDRAWAL = evm_withdrawals.PROJECTION.topic
EVM_ACCOUNT = evm_accounts.PROJECTION.topic
EVM_DECODED = records.EVM_DECODED

EVENTS = Topic("", "events", events_pb2.Event, "wallet")
ENTRIES = Topic("", "entries", ledger_pb2.Entry, "wallet")
BOOKS = Topic("", "books", ledger_pb2.BooksRecord, "block")
OBSERVATIONS = Topic("", "observations", ledger_pb2.Observation, "wallet")
DLQ = records.DLQ
CONTROL = Topic("", "control", pipeline.ControlRecord, "change")
SNAPSHOTS = Topic("", "snapshots", pipeline.RulesSnapshot, "after")
JOURNAL = Topic("", "journal", pipeline.JournalEntry, "entry")
STATUS = Topic("", "status", pipeline.Report, "process")

_RAW = {SOLANA_FAMILY: RAW, EVM_FAMILY: EVM_RAW}
TOPICS: tuple[Topic[Any], ...] = (
    *(
        topic
        for family, raw in _RAW.items()
        for topic in (raw, *(p.topic for p in of_chain(family.name)), records.DECODED_OF[family])
    ),
    *(EVENTS, ENTRIES, BOOKS, OBSERVATIONS, DLQ, CONTROL, SNAPSHOTS, JOURNAL, STATUS),
)
WRITTEN = tuple(
    topic for topic in TOPICS if topic.table or topic.kind in ("decoded", "observations")
)
"""Those that fill tables."""


def __getattr__(name: str) -> Topic[Any]:
    for topic in TOPICS:
        if name == topic.label.removeprefix("solana.").upper().replace(".", "_").replace("-", "_"):
            return topic
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def raw_topic(chain_id: int) -> Topic[pipeline.RawChunk]:
    return _RAW[family_of(chain_id)]


def decoded_topic(chain_id: int) -> Topic[decoded_pb2.DecodedBlock]:
    return records.DECODED_OF[family_of(chain_id)]


def find_topic(text: str, prefix: str) -> Topic[Any]:
    """By full name, label or table; a bare kind such as "memo" means Solana's."""
    wanted = text.strip().lower().replace("_", "-")
    for topic in TOPICS:
        names = (topic.name(prefix), topic.label, topic.kind, topic.table or topic.label)
        if wanted in (name.lower().replace("_", "-") for name in names):
            return topic
    raise LookupError(f"no topic {text!r}; choose from {', '.join(t.label for t in TOPICS)}")
