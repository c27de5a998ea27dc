from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Proof(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PROOF_UNSPECIFIED: _ClassVar[Proof]
    PROOF_COUNTS: _ClassVar[Proof]
    PROOF_PARENT_LINKS: _ClassVar[Proof]
    PROOF_BY_ADDRESS: _ClassVar[Proof]

class Origin(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ORIGIN_UNSPECIFIED: _ClassVar[Origin]
    ORIGIN_INGEST: _ClassVar[Origin]
    ORIGIN_FETCH: _ClassVar[Origin]
    ORIGIN_IMPORT: _ClassVar[Origin]

class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ENCODING_UNSPECIFIED: _ClassVar[Encoding]
    ENCODING_SOLANA_JSON: _ClassVar[Encoding]
    ENCODING_SOLANA_GEYSER: _ClassVar[Encoding]
    ENCODING_EVM_JSON: _ClassVar[Encoding]
PROOF_UNSPECIFIED: Proof
PROOF_COUNTS: Proof
PROOF_PARENT_LINKS: Proof
PROOF_BY_ADDRESS: Proof
ORIGIN_UNSPECIFIED: Origin
ORIGIN_INGEST: Origin
ORIGIN_FETCH: Origin
ORIGIN_IMPORT: Origin
ENCODING_UNSPECIFIED: Encoding
ENCODING_SOLANA_JSON: Encoding
ENCODING_SOLANA_GEYSER: Encoding
ENCODING_EVM_JSON: Encoding

class RawBlock(_message.Message):
    __slots__ = ("chain_id", "height", "parent", "hash", "parent_hash", "block_time", "created_at_us", "revision", "withdrawn", "encoding", "votes", "header", "rules_version", "proof", "final", "origin", "kept", "traced", "for_wallets", "left_out", "coin_logged", "asked_version")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    PARENT_HASH_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWN_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    VOTES_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    TRACED_FIELD_NUMBER: _ClassVar[int]
    FOR_WALLETS_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    COIN_LOGGED_FIELD_NUMBER: _ClassVar[int]
    ASKED_VERSION_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    height: int
    parent: int
    hash: str
    parent_hash: str
    block_time: int
    created_at_us: int
    revision: int
    withdrawn: bool
    encoding: Encoding
    votes: int
    header: bytes
    rules_version: int
    proof: Proof
    final: bool
    origin: Origin
    kept: _containers.RepeatedScalarFieldContainer[int]
    traced: bool
    for_wallets: bool
    left_out: int
    coin_logged: bool
    asked_version: int
    def __init__(self, chain_id: _Optional[int] = ..., height: _Optional[int] = ..., parent: _Optional[int] = ..., hash: _Optional[str] = ..., parent_hash: _Optional[str] = ..., block_time: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., withdrawn: _Optional[bool] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., votes: _Optional[int] = ..., header: _Optional[bytes] = ..., rules_version: _Optional[int] = ..., proof: _Optional[_Union[Proof, str]] = ..., final: _Optional[bool] = ..., origin: _Optional[_Union[Origin, str]] = ..., kept: _Optional[_Iterable[int]] = ..., traced: _Optional[bool] = ..., for_wallets: _Optional[bool] = ..., left_out: _Optional[int] = ..., coin_logged: _Optional[bool] = ..., asked_version: _Optional[int] = ...) -> None: ...

class RawChunk(_message.Message):
    __slots__ = ("block", "copy_id", "chunk_index", "chunk_count", "transactions")
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    COPY_ID_FIELD_NUMBER: _ClassVar[int]
    CHUNK_INDEX_FIELD_NUMBER: _ClassVar[int]
    CHUNK_COUNT_FIELD_NUMBER: _ClassVar[int]
    TRANSACTIONS_FIELD_NUMBER: _ClassVar[int]
    block: RawBlock
    copy_id: int
    chunk_index: int
    chunk_count: int
    transactions: bytes
    def __init__(self, block: _Optional[_Union[RawBlock, _Mapping]] = ..., copy_id: _Optional[int] = ..., chunk_index: _Optional[int] = ..., chunk_count: _Optional[int] = ..., transactions: _Optional[bytes] = ...) -> None: ...

class RawTransactions(_message.Message):
    __slots__ = ("indexes", "payloads")
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    indexes: _containers.RepeatedScalarFieldContainer[int]
    payloads: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, indexes: _Optional[_Iterable[int]] = ..., payloads: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ControlRecord(_message.Message):
    __slots__ = ("created_at_us", "configuration", "lookback", "watch", "decoder")
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    CONFIGURATION_FIELD_NUMBER: _ClassVar[int]
    LOOKBACK_FIELD_NUMBER: _ClassVar[int]
    WATCH_FIELD_NUMBER: _ClassVar[int]
    DECODER_FIELD_NUMBER: _ClassVar[int]
    created_at_us: int
    configuration: Configuration
    lookback: Lookback
    watch: WatchChange
    decoder: DecoderChange
    def __init__(self, created_at_us: _Optional[int] = ..., configuration: _Optional[_Union[Configuration, _Mapping]] = ..., lookback: _Optional[_Union[Lookback, _Mapping]] = ..., watch: _Optional[_Union[WatchChange, _Mapping]] = ..., decoder: _Optional[_Union[DecoderChange, _Mapping]] = ...) -> None: ...

class RulesSnapshot(_message.Message):
    __slots__ = ("after", "through", "records", "keys", "versions", "chains", "seal", "owners")
    class RecordsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: ControlRecord
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[ControlRecord, _Mapping]] = ...) -> None: ...
    class Owners(_message.Message):
        __slots__ = ("merchants", "keys")
        MERCHANTS_FIELD_NUMBER: _ClassVar[int]
        KEYS_FIELD_NUMBER: _ClassVar[int]
        merchants: _containers.RepeatedScalarFieldContainer[str]
        keys: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, merchants: _Optional[_Iterable[str]] = ..., keys: _Optional[_Iterable[bytes]] = ...) -> None: ...
    AFTER_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    CHAINS_FIELD_NUMBER: _ClassVar[int]
    SEAL_FIELD_NUMBER: _ClassVar[int]
    OWNERS_FIELD_NUMBER: _ClassVar[int]
    after: int
    through: int
    records: _containers.MessageMap[int, ControlRecord]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    versions: _containers.RepeatedScalarFieldContainer[int]
    chains: _containers.RepeatedScalarFieldContainer[int]
    seal: bytes
    owners: _containers.RepeatedCompositeFieldContainer[RulesSnapshot.Owners]
    def __init__(self, after: _Optional[int] = ..., through: _Optional[int] = ..., records: _Optional[_Mapping[int, ControlRecord]] = ..., keys: _Optional[_Iterable[bytes]] = ..., versions: _Optional[_Iterable[int]] = ..., chains: _Optional[_Iterable[int]] = ..., seal: _Optional[bytes] = ..., owners: _Optional[_Iterable[_Union[RulesSnapshot.Owners, _Mapping]]] = ...) -> None: ...

class Configuration(_message.Message):
    __slots__ = ("large_transfer_lamports", "evm_large_transfer_wei", "watch_addresses", "index_scope", "balance_changes")
    LARGE_TRANSFER_LAMPORTS_FIELD_NUMBER: _ClassVar[int]
    EVM_LARGE_TRANSFER_WEI_FIELD_NUMBER: _ClassVar[int]
    WATCH_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    INDEX_SCOPE_FIELD_NUMBER: _ClassVar[int]
    BALANCE_CHANGES_FIELD_NUMBER: _ClassVar[int]
    large_transfer_lamports: str
    evm_large_transfer_wei: str
    watch_addresses: _containers.RepeatedScalarFieldContainer[str]
    index_scope: str
    balance_changes: str
    def __init__(self, large_transfer_lamports: _Optional[str] = ..., evm_large_transfer_wei: _Optional[str] = ..., watch_addresses: _Optional[_Iterable[str]] = ..., index_scope: _Optional[str] = ..., balance_changes: _Optional[str] = ...) -> None: ...

class WatchChange(_message.Message):
    __slots__ = ("id", "part", "parts", "remove", "chain_id", "addresses", "labels", "history_from", "merchant")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: str
        def __init__(self, key: _Optional[int] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELD_NUMBER: _ClassVar[int]
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FROM_FIELD_NUMBER: _ClassVar[int]
    MERCHANT_FIELD_NUMBER: _ClassVar[int]
    id: int
    part: int
    parts: int
    remove: bool
    chain_id: int
    addresses: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.ScalarMap[int, str]
    history_from: int
    merchant: str
    def __init__(self, id: _Optional[int] = ..., part: _Optional[int] = ..., parts: _Optional[int] = ..., remove: _Optional[bool] = ..., chain_id: _Optional[int] = ..., addresses: _Optional[_Iterable[str]] = ..., labels: _Optional[_Mapping[int, str]] = ..., history_from: _Optional[int] = ..., merchant: _Optional[str] = ...) -> None: ...

class DecoderChange(_message.Message):
    __slots__ = ("name", "id", "edition", "plan", "source", "drop", "history_from", "history_chain")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    EDITION_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DROP_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FROM_FIELD_NUMBER: _ClassVar[int]
    HISTORY_CHAIN_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: int
    edition: int
    plan: bytes
    source: bytes
    drop: bool
    history_from: int
    history_chain: int
    def __init__(self, name: _Optional[str] = ..., id: _Optional[int] = ..., edition: _Optional[int] = ..., plan: _Optional[bytes] = ..., source: _Optional[bytes] = ..., drop: _Optional[bool] = ..., history_from: _Optional[int] = ..., history_chain: _Optional[int] = ...) -> None: ...

class Lookback(_message.Message):
    __slots__ = ("configuration",)
    CONFIGURATION_FIELD_NUMBER: _ClassVar[int]
    configuration: Configuration
    def __init__(self, configuration: _Optional[_Union[Configuration, _Mapping]] = ...) -> None: ...

class DeadLetter(_message.Message):
    __slots__ = ("topic", "partition", "offset", "tx_index", "reason", "chain_id", "height", "payload", "created_at_us")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    topic: str
    partition: int
    offset: int
    tx_index: int
    reason: str
    chain_id: int
    height: int
    payload: bytes
    created_at_us: int
    def __init__(self, topic: _Optional[str] = ..., partition: _Optional[int] = ..., offset: _Optional[int] = ..., tx_index: _Optional[int] = ..., reason: _Optional[str] = ..., chain_id: _Optional[int] = ..., height: _Optional[int] = ..., payload: _Optional[bytes] = ..., created_at_us: _Optional[int] = ...) -> None: ...

class JournalEntry(_message.Message):
    __slots__ = ("position", "acceptance", "loss", "backfill", "tracked", "doubt", "history_state", "history_segment", "lack", "finality_request", "deep_reorg")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    ACCEPTANCE_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    BACKFILL_FIELD_NUMBER: _ClassVar[int]
    TRACKED_FIELD_NUMBER: _ClassVar[int]
    DOUBT_FIELD_NUMBER: _ClassVar[int]
    HISTORY_STATE_FIELD_NUMBER: _ClassVar[int]
    HISTORY_SEGMENT_FIELD_NUMBER: _ClassVar[int]
    LACK_FIELD_NUMBER: _ClassVar[int]
    FINALITY_REQUEST_FIELD_NUMBER: _ClassVar[int]
    DEEP_REORG_FIELD_NUMBER: _ClassVar[int]
    position: Position
    acceptance: Acceptance
    loss: Loss
    backfill: Position
    tracked: Tracked
    doubt: OrphanReport
    history_state: HistoryState
    history_segment: HistorySegment
    lack: RefetchRequest
    finality_request: FinalityRequest
    deep_reorg: DeepReorg
    def __init__(self, position: _Optional[_Union[Position, _Mapping]] = ..., acceptance: _Optional[_Union[Acceptance, _Mapping]] = ..., loss: _Optional[_Union[Loss, _Mapping]] = ..., backfill: _Optional[_Union[Position, _Mapping]] = ..., tracked: _Optional[_Union[Tracked, _Mapping]] = ..., doubt: _Optional[_Union[OrphanReport, _Mapping]] = ..., history_state: _Optional[_Union[HistoryState, _Mapping]] = ..., history_segment: _Optional[_Union[HistorySegment, _Mapping]] = ..., lack: _Optional[_Union[RefetchRequest, _Mapping]] = ..., finality_request: _Optional[_Union[FinalityRequest, _Mapping]] = ..., deep_reorg: _Optional[_Union[DeepReorg, _Mapping]] = ...) -> None: ...

class DeepReorg(_message.Message):
    __slots__ = ("chain_id", "height", "hash", "lowest", "over")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    LOWEST_FIELD_NUMBER: _ClassVar[int]
    OVER_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    height: int
    hash: str
    lowest: int
    over: bool
    def __init__(self, chain_id: _Optional[int] = ..., height: _Optional[int] = ..., hash: _Optional[str] = ..., lowest: _Optional[int] = ..., over: _Optional[bool] = ...) -> None: ...

class HistoryState(_message.Message):
    __slots__ = ("request", "chain_id", "top", "state", "detail", "progress", "failures", "saved_at_us")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    TOP_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    SAVED_AT_US_FIELD_NUMBER: _ClassVar[int]
    request: int
    chain_id: int
    top: int
    state: str
    detail: str
    progress: float
    failures: int
    saved_at_us: int
    def __init__(self, request: _Optional[int] = ..., chain_id: _Optional[int] = ..., top: _Optional[int] = ..., state: _Optional[str] = ..., detail: _Optional[str] = ..., progress: _Optional[float] = ..., failures: _Optional[int] = ..., saved_at_us: _Optional[int] = ...) -> None: ...

class HistorySegment(_message.Message):
    __slots__ = ("request", "batch", "chain_id", "first", "last", "listed_at", "final", "projections", "heights")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    LISTED_AT_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    HEIGHTS_FIELD_NUMBER: _ClassVar[int]
    request: int
    batch: int
    chain_id: int
    first: int
    last: int
    listed_at: int
    final: bool
    projections: _containers.RepeatedScalarFieldContainer[str]
    heights: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, request: _Optional[int] = ..., batch: _Optional[int] = ..., chain_id: _Optional[int] = ..., first: _Optional[int] = ..., last: _Optional[int] = ..., listed_at: _Optional[int] = ..., final: _Optional[bool] = ..., projections: _Optional[_Iterable[str]] = ..., heights: _Optional[_Iterable[int]] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("chain_id", "genesis", "start", "head", "tip", "finalized", "gaps", "links", "withdrawals", "publishing", "uncounted", "saved_at_us", "final_block", "tracked_from", "short_blocks", "landmarks")
    class LandmarksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: str
        def __init__(self, key: _Optional[int] = ..., value: _Optional[str] = ...) -> None: ...
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    GENESIS_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    TIP_FIELD_NUMBER: _ClassVar[int]
    FINALIZED_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWALS_FIELD_NUMBER: _ClassVar[int]
    PUBLISHING_FIELD_NUMBER: _ClassVar[int]
    UNCOUNTED_FIELD_NUMBER: _ClassVar[int]
    SAVED_AT_US_FIELD_NUMBER: _ClassVar[int]
    FINAL_BLOCK_FIELD_NUMBER: _ClassVar[int]
    TRACKED_FROM_FIELD_NUMBER: _ClassVar[int]
    SHORT_BLOCKS_FIELD_NUMBER: _ClassVar[int]
    LANDMARKS_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    genesis: str
    start: int
    head: int
    tip: int
    finalized: int
    gaps: _containers.RepeatedCompositeFieldContainer[Gap]
    links: _containers.RepeatedCompositeFieldContainer[Link]
    withdrawals: _containers.RepeatedCompositeFieldContainer[Withdrawal]
    publishing: _containers.RepeatedScalarFieldContainer[int]
    uncounted: bool
    saved_at_us: int
    final_block: Link
    tracked_from: int
    short_blocks: _containers.RepeatedCompositeFieldContainer[ShortBlock]
    landmarks: _containers.ScalarMap[int, str]
    def __init__(self, chain_id: _Optional[int] = ..., genesis: _Optional[str] = ..., start: _Optional[int] = ..., head: _Optional[int] = ..., tip: _Optional[int] = ..., finalized: _Optional[int] = ..., gaps: _Optional[_Iterable[_Union[Gap, _Mapping]]] = ..., links: _Optional[_Iterable[_Union[Link, _Mapping]]] = ..., withdrawals: _Optional[_Iterable[_Union[Withdrawal, _Mapping]]] = ..., publishing: _Optional[_Iterable[int]] = ..., uncounted: _Optional[bool] = ..., saved_at_us: _Optional[int] = ..., final_block: _Optional[_Union[Link, _Mapping]] = ..., tracked_from: _Optional[int] = ..., short_blocks: _Optional[_Iterable[_Union[ShortBlock, _Mapping]]] = ..., landmarks: _Optional[_Mapping[int, str]] = ...) -> None: ...

class Tracked(_message.Message):
    __slots__ = ("chain_id", "height", "link", "withdrawal")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWAL_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    height: int
    link: Link
    withdrawal: Withdrawal
    def __init__(self, chain_id: _Optional[int] = ..., height: _Optional[int] = ..., link: _Optional[_Union[Link, _Mapping]] = ..., withdrawal: _Optional[_Union[Withdrawal, _Mapping]] = ...) -> None: ...

class ShortBlock(_message.Message):
    __slots__ = ("height", "hash", "most_votes")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    MOST_VOTES_FIELD_NUMBER: _ClassVar[int]
    height: int
    hash: str
    most_votes: int
    def __init__(self, height: _Optional[int] = ..., hash: _Optional[str] = ..., most_votes: _Optional[int] = ...) -> None: ...

class OrphanReport(_message.Message):
    __slots__ = ("chain_id", "height", "orphan_hash", "skipped", "revision", "rules_version", "final_hash")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    ORPHAN_HASH_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    FINAL_HASH_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    height: int
    orphan_hash: str
    skipped: bool
    revision: int
    rules_version: int
    final_hash: str
    def __init__(self, chain_id: _Optional[int] = ..., height: _Optional[int] = ..., orphan_hash: _Optional[str] = ..., skipped: _Optional[bool] = ..., revision: _Optional[int] = ..., rules_version: _Optional[int] = ..., final_hash: _Optional[str] = ...) -> None: ...

class FinalityRequest(_message.Message):
    __slots__ = ("chain_id", "height")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    height: int
    def __init__(self, chain_id: _Optional[int] = ..., height: _Optional[int] = ...) -> None: ...

class Gap(_message.Message):
    __slots__ = ("first", "last", "reason")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    first: int
    last: int
    reason: str
    def __init__(self, first: _Optional[int] = ..., last: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class Link(_message.Message):
    __slots__ = ("height", "parent", "hash", "parent_hash", "final", "revision", "rules_version")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    PARENT_HASH_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    height: int
    parent: int
    hash: str
    parent_hash: str
    final: bool
    revision: int
    rules_version: int
    def __init__(self, height: _Optional[int] = ..., parent: _Optional[int] = ..., hash: _Optional[str] = ..., parent_hash: _Optional[str] = ..., final: _Optional[bool] = ..., revision: _Optional[int] = ..., rules_version: _Optional[int] = ...) -> None: ...

class Withdrawal(_message.Message):
    __slots__ = ("height", "hash", "revision", "published")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_FIELD_NUMBER: _ClassVar[int]
    height: int
    hash: str
    revision: int
    published: bool
    def __init__(self, height: _Optional[int] = ..., hash: _Optional[str] = ..., revision: _Optional[int] = ..., published: _Optional[bool] = ...) -> None: ...

class Acceptance(_message.Message):
    __slots__ = ("chain_id", "gap", "created_at_us")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    gap: Gap
    created_at_us: int
    def __init__(self, chain_id: _Optional[int] = ..., gap: _Optional[_Union[Gap, _Mapping]] = ..., created_at_us: _Optional[int] = ...) -> None: ...

class Loss(_message.Message):
    __slots__ = ("group", "topic", "partition", "first_offset", "last_offset", "created_at_us")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    FIRST_OFFSET_FIELD_NUMBER: _ClassVar[int]
    LAST_OFFSET_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    group: str
    topic: str
    partition: int
    first_offset: int
    last_offset: int
    created_at_us: int
    def __init__(self, group: _Optional[str] = ..., topic: _Optional[str] = ..., partition: _Optional[int] = ..., first_offset: _Optional[int] = ..., last_offset: _Optional[int] = ..., created_at_us: _Optional[int] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("stage", "process", "sent_at_us", "chain_id", "problems", "sources", "published", "held", "lag", "topics", "hearing", "starting")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    SENT_AT_US_FIELD_NUMBER: _ClassVar[int]
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    TOPICS_FIELD_NUMBER: _ClassVar[int]
    HEARING_FIELD_NUMBER: _ClassVar[int]
    STARTING_FIELD_NUMBER: _ClassVar[int]
    stage: str
    process: str
    sent_at_us: int
    chain_id: int
    problems: _containers.RepeatedScalarFieldContainer[str]
    sources: _containers.RepeatedCompositeFieldContainer[SourceState]
    published: int
    held: _containers.RepeatedScalarFieldContainer[str]
    lag: int
    topics: _containers.RepeatedScalarFieldContainer[str]
    hearing: int
    starting: bool
    def __init__(self, stage: _Optional[str] = ..., process: _Optional[str] = ..., sent_at_us: _Optional[int] = ..., chain_id: _Optional[int] = ..., problems: _Optional[_Iterable[str]] = ..., sources: _Optional[_Iterable[_Union[SourceState, _Mapping]]] = ..., published: _Optional[int] = ..., held: _Optional[_Iterable[str]] = ..., lag: _Optional[int] = ..., topics: _Optional[_Iterable[str]] = ..., hearing: _Optional[int] = ..., starting: _Optional[bool] = ...) -> None: ...

class SourceState(_message.Message):
    __slots__ = ("name", "server", "state", "problem", "tip")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SERVER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    TIP_FIELD_NUMBER: _ClassVar[int]
    name: str
    server: str
    state: str
    problem: str
    tip: int
    def __init__(self, name: _Optional[str] = ..., server: _Optional[str] = ..., state: _Optional[str] = ..., problem: _Optional[str] = ..., tip: _Optional[int] = ...) -> None: ...

class RefetchRequest(_message.Message):
    __slots__ = ("chain_id", "gaps", "revisions")
    class RevisionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    REVISIONS_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    gaps: _containers.RepeatedCompositeFieldContainer[Gap]
    revisions: _containers.ScalarMap[int, int]
    def __init__(self, chain_id: _Optional[int] = ..., gaps: _Optional[_Iterable[_Union[Gap, _Mapping]]] = ..., revisions: _Optional[_Mapping[int, int]] = ...) -> None: ...
