from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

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
