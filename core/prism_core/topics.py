"""The topic catalogue: what each topic holds, how it is keyed, and the table that it fills."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from prism_core.pb import pipeline_pb2 as pipeline
from prism_core.pb import solana_pb2 as solana

M = TypeVar("M", bound=Message)


@dataclass(frozen=True, eq=False)
class Topic(Generic[M]):
    family: str
    """The word solana or evm; empty for a topic that all chains share."""
    kind: str
    message: type[M]
    key: str
    """The field whose text is the Kafka key. Raw and journal keys are built by their writers."""
    table: str | None = None

    @property
    def label(self) -> str:
        return f"{self.family}.{self.kind}" if self.family else self.kind

    def name(self, prefix: str) -> str:
        return f"{prefix}.{self.label}.v1"


RAW = Topic("solana", "raw", pipeline.RawChunk, "slot")
BLOCKS = Topic("solana", "blocks", solana.BlockManifest, "slot", "blocks")
SUCCESS = Topic("solana", "success", solana.Transaction, "signature", "transactions")
FAILED = Topic("solana", "failed", solana.FailedTransaction, "signature", "failed_transactions")
MEMO = Topic("solana", "memo", solana.Memo, "signature", "memos")
TRANSFER = Topic("solana", "transfer", solana.LargeTransfer, "signature", "large_transfers")
ACCOUNT = Topic("solana", "account", solana.Account, "pubkey", "accounts")
ASSET_TRANSFER = Topic(
    "solana", "asset-transfer", solana.AssetTransfer, "signature", "asset_transfers"
)

DLQ = Topic("", "dlq", pipeline.DeadLetter, "offset", "dead_letters")
JOURNAL = Topic("", "journal", pipeline.JournalEntry, "entry")

TOPICS: tuple[Topic[Any], ...] = tuple(t for t in list(globals().values()) if isinstance(t, Topic))


def find_topic(text: str, prefix: str) -> Topic[Any]:
    """By full name, label or table; a bare kind such as "memo" means Solana's."""
    wanted = text.strip().lower().replace("_", "-")
    for topic in TOPICS:
        names = (topic.name(prefix), topic.label, topic.kind, topic.table or topic.label)
        if wanted in (name.lower().replace("_", "-") for name in names):
            return topic
    raise LookupError(f"no topic {text!r}; choose from {', '.join(t.label for t in TOPICS)}")
