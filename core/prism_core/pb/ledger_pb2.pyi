from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Observation(_message.Message):
    __slots__ = ("chain_id", "wallet", "asset", "account", "height", "parent", "block_hash", "block_time", "balance", "decimals", "final", "repeats", "differs", "spam", "created_at_us")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    WALLET_FIELD_NUMBER: _ClassVar[int]
    ASSET_FIELD_NUMBER: _ClassVar[int]
    ACCOUNT_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    BLOCK_HASH_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    BALANCE_FIELD_NUMBER: _ClassVar[int]
    DECIMALS_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    REPEATS_FIELD_NUMBER: _ClassVar[int]
    DIFFERS_FIELD_NUMBER: _ClassVar[int]
    SPAM_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    wallet: str
    asset: str
    account: str
    height: int
    parent: int
    block_hash: str
    block_time: int
    balance: str
    decimals: int
    final: bool
    repeats: int
    differs: bool
    spam: bool
    created_at_us: int
    def __init__(self, chain_id: _Optional[int] = ..., wallet: _Optional[str] = ..., asset: _Optional[str] = ..., account: _Optional[str] = ..., height: _Optional[int] = ..., parent: _Optional[int] = ..., block_hash: _Optional[str] = ..., block_time: _Optional[int] = ..., balance: _Optional[str] = ..., decimals: _Optional[int] = ..., final: _Optional[bool] = ..., repeats: _Optional[int] = ..., differs: _Optional[bool] = ..., spam: _Optional[bool] = ..., created_at_us: _Optional[int] = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ("id", "chain", "wallet", "asset", "change", "kind", "height", "block_time", "transaction", "counterparty", "memos", "references", "finalized", "withdrawn", "account", "decimals", "since", "payment", "credit", "replaces", "spam")
    class Memo(_message.Message):
        __slots__ = ("memo", "memo_hex")
        MEMO_FIELD_NUMBER: _ClassVar[int]
        MEMO_HEX_FIELD_NUMBER: _ClassVar[int]
        memo: str
        memo_hex: str
        def __init__(self, memo: _Optional[str] = ..., memo_hex: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    CHAIN_FIELD_NUMBER: _ClassVar[int]
    WALLET_FIELD_NUMBER: _ClassVar[int]
    ASSET_FIELD_NUMBER: _ClassVar[int]
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    COUNTERPARTY_FIELD_NUMBER: _ClassVar[int]
    MEMOS_FIELD_NUMBER: _ClassVar[int]
    REFERENCES_FIELD_NUMBER: _ClassVar[int]
    FINALIZED_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWN_FIELD_NUMBER: _ClassVar[int]
    ACCOUNT_FIELD_NUMBER: _ClassVar[int]
    DECIMALS_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    PAYMENT_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    REPLACES_FIELD_NUMBER: _ClassVar[int]
    SPAM_FIELD_NUMBER: _ClassVar[int]
    id: str
    chain: str
    wallet: str
    asset: str
    change: str
    kind: str
    height: int
    block_time: int
    transaction: str
    counterparty: str
    memos: _containers.RepeatedCompositeFieldContainer[Entry.Memo]
    references: _containers.RepeatedScalarFieldContainer[str]
    finalized: bool
    withdrawn: bool
    account: str
    decimals: int
    since: int
    payment: str
    credit: bool
    replaces: str
    spam: bool
    def __init__(self, id: _Optional[str] = ..., chain: _Optional[str] = ..., wallet: _Optional[str] = ..., asset: _Optional[str] = ..., change: _Optional[str] = ..., kind: _Optional[str] = ..., height: _Optional[int] = ..., block_time: _Optional[int] = ..., transaction: _Optional[str] = ..., counterparty: _Optional[str] = ..., memos: _Optional[_Iterable[_Union[Entry.Memo, _Mapping]]] = ..., references: _Optional[_Iterable[str]] = ..., finalized: _Optional[bool] = ..., withdrawn: _Optional[bool] = ..., account: _Optional[str] = ..., decimals: _Optional[int] = ..., since: _Optional[int] = ..., payment: _Optional[str] = ..., credit: _Optional[bool] = ..., replaces: _Optional[str] = ..., spam: _Optional[bool] = ...) -> None: ...

class BooksRecord(_message.Message):
    __slots__ = ("chain_id", "height", "changed_at_us", "part", "parts", "document")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    CHANGED_AT_US_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    DOCUMENT_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    height: int
    changed_at_us: int
    part: int
    parts: int
    document: bytes
    def __init__(self, chain_id: _Optional[int] = ..., height: _Optional[int] = ..., changed_at_us: _Optional[int] = ..., part: _Optional[int] = ..., parts: _Optional[int] = ..., document: _Optional[bytes] = ...) -> None: ...
