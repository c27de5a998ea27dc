from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PROCESSED: _ClassVar[Status]
    CONFIRMED: _ClassVar[Status]
    FINALIZED: _ClassVar[Status]
PROCESSED: Status
CONFIRMED: Status
FINALIZED: Status

class SubscribeRequest(_message.Message):
    __slots__ = ("slots", "transactions", "blocks", "blocks_meta", "commitment", "ping", "transactions_status", "from_slot")
    class SlotsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: SlotFilter
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SlotFilter, _Mapping]] = ...) -> None: ...
    class TransactionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: TransactionFilter
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[TransactionFilter, _Mapping]] = ...) -> None: ...
    class BlocksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: BlockFilter
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[BlockFilter, _Mapping]] = ...) -> None: ...
    class BlocksMetaEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Empty
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Empty, _Mapping]] = ...) -> None: ...
    class TransactionsStatusEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: TransactionFilter
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[TransactionFilter, _Mapping]] = ...) -> None: ...
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    TRANSACTIONS_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_META_FIELD_NUMBER: _ClassVar[int]
    COMMITMENT_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    TRANSACTIONS_STATUS_FIELD_NUMBER: _ClassVar[int]
    FROM_SLOT_FIELD_NUMBER: _ClassVar[int]
    slots: _containers.MessageMap[str, SlotFilter]
    transactions: _containers.MessageMap[str, TransactionFilter]
    blocks: _containers.MessageMap[str, BlockFilter]
    blocks_meta: _containers.MessageMap[str, Empty]
    commitment: Status
    ping: Ping
    transactions_status: _containers.MessageMap[str, TransactionFilter]
    from_slot: int
    def __init__(self, slots: _Optional[_Mapping[str, SlotFilter]] = ..., transactions: _Optional[_Mapping[str, TransactionFilter]] = ..., blocks: _Optional[_Mapping[str, BlockFilter]] = ..., blocks_meta: _Optional[_Mapping[str, Empty]] = ..., commitment: _Optional[_Union[Status, str]] = ..., ping: _Optional[_Union[Ping, _Mapping]] = ..., transactions_status: _Optional[_Mapping[str, TransactionFilter]] = ..., from_slot: _Optional[int] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Ping(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class SlotFilter(_message.Message):
    __slots__ = ("filter_by_commitment",)
    FILTER_BY_COMMITMENT_FIELD_NUMBER: _ClassVar[int]
    filter_by_commitment: bool
    def __init__(self, filter_by_commitment: _Optional[bool] = ...) -> None: ...

class TransactionFilter(_message.Message):
    __slots__ = ("vote", "account_include", "cuckoo_account_include", "token_accounts")
    class TokenAccounts(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ALL: _ClassVar[TransactionFilter.TokenAccounts]
    ALL: TransactionFilter.TokenAccounts
    VOTE_FIELD_NUMBER: _ClassVar[int]
    ACCOUNT_INCLUDE_FIELD_NUMBER: _ClassVar[int]
    CUCKOO_ACCOUNT_INCLUDE_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ACCOUNTS_FIELD_NUMBER: _ClassVar[int]
    vote: bool
    account_include: _containers.RepeatedScalarFieldContainer[str]
    cuckoo_account_include: CuckooFilter
    token_accounts: TransactionFilter.TokenAccounts
    def __init__(self, vote: _Optional[bool] = ..., account_include: _Optional[_Iterable[str]] = ..., cuckoo_account_include: _Optional[_Union[CuckooFilter, _Mapping]] = ..., token_accounts: _Optional[_Union[TransactionFilter.TokenAccounts, str]] = ...) -> None: ...

class CuckooFilter(_message.Message):
    __slots__ = ("data", "bucket_count", "entries_per_bucket", "fingerprint_bits", "hash_seed")
    DATA_FIELD_NUMBER: _ClassVar[int]
    BUCKET_COUNT_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_PER_BUCKET_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_BITS_FIELD_NUMBER: _ClassVar[int]
    HASH_SEED_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    bucket_count: int
    entries_per_bucket: int
    fingerprint_bits: int
    hash_seed: int
    def __init__(self, data: _Optional[bytes] = ..., bucket_count: _Optional[int] = ..., entries_per_bucket: _Optional[int] = ..., fingerprint_bits: _Optional[int] = ..., hash_seed: _Optional[int] = ...) -> None: ...

class BlockFilter(_message.Message):
    __slots__ = ("include_transactions",)
    INCLUDE_TRANSACTIONS_FIELD_NUMBER: _ClassVar[int]
    include_transactions: bool
    def __init__(self, include_transactions: _Optional[bool] = ...) -> None: ...

class SubscribeUpdate(_message.Message):
    __slots__ = ("filters", "slot", "transaction", "block", "ping", "block_meta", "pong", "transaction_status")
    FILTERS_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    BLOCK_META_FIELD_NUMBER: _ClassVar[int]
    PONG_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_STATUS_FIELD_NUMBER: _ClassVar[int]
    filters: _containers.RepeatedScalarFieldContainer[str]
    slot: SlotUpdate
    transaction: TransactionPlace
    block: Block
    ping: Empty
    block_meta: BlockMeta
    pong: Ping
    transaction_status: TransactionStatus
    def __init__(self, filters: _Optional[_Iterable[str]] = ..., slot: _Optional[_Union[SlotUpdate, _Mapping]] = ..., transaction: _Optional[_Union[TransactionPlace, _Mapping]] = ..., block: _Optional[_Union[Block, _Mapping]] = ..., ping: _Optional[_Union[Empty, _Mapping]] = ..., block_meta: _Optional[_Union[BlockMeta, _Mapping]] = ..., pong: _Optional[_Union[Ping, _Mapping]] = ..., transaction_status: _Optional[_Union[TransactionStatus, _Mapping]] = ...) -> None: ...

class SlotUpdate(_message.Message):
    __slots__ = ("slot", "status")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    slot: int
    status: Status
    def __init__(self, slot: _Optional[int] = ..., status: _Optional[_Union[Status, str]] = ...) -> None: ...

class TransactionPlace(_message.Message):
    __slots__ = ("info", "slot")
    class Info(_message.Message):
        __slots__ = ("is_vote", "index")
        IS_VOTE_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        is_vote: bool
        index: int
        def __init__(self, is_vote: _Optional[bool] = ..., index: _Optional[int] = ...) -> None: ...
    INFO_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    info: TransactionPlace.Info
    slot: int
    def __init__(self, info: _Optional[_Union[TransactionPlace.Info, _Mapping]] = ..., slot: _Optional[int] = ...) -> None: ...

class VoteInfo(_message.Message):
    __slots__ = ("transaction",)
    class Call(_message.Message):
        __slots__ = ("data",)
        DATA_FIELD_NUMBER: _ClassVar[int]
        data: bytes
        def __init__(self, data: _Optional[bytes] = ...) -> None: ...
    class Message(_message.Message):
        __slots__ = ("instructions",)
        INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
        instructions: _containers.RepeatedCompositeFieldContainer[VoteInfo.Call]
        def __init__(self, instructions: _Optional[_Iterable[_Union[VoteInfo.Call, _Mapping]]] = ...) -> None: ...
    class Transaction(_message.Message):
        __slots__ = ("message",)
        MESSAGE_FIELD_NUMBER: _ClassVar[int]
        message: VoteInfo.Message
        def __init__(self, message: _Optional[_Union[VoteInfo.Message, _Mapping]] = ...) -> None: ...
    TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    transaction: VoteInfo.Transaction
    def __init__(self, transaction: _Optional[_Union[VoteInfo.Transaction, _Mapping]] = ...) -> None: ...

class VoteUpdate(_message.Message):
    __slots__ = ("body",)
    class Body(_message.Message):
        __slots__ = ("info",)
        INFO_FIELD_NUMBER: _ClassVar[int]
        info: VoteInfo
        def __init__(self, info: _Optional[_Union[VoteInfo, _Mapping]] = ...) -> None: ...
    BODY_FIELD_NUMBER: _ClassVar[int]
    body: VoteUpdate.Body
    def __init__(self, body: _Optional[_Union[VoteUpdate.Body, _Mapping]] = ...) -> None: ...

class TransactionStatus(_message.Message):
    __slots__ = ("slot", "index")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    slot: int
    index: int
    def __init__(self, slot: _Optional[int] = ..., index: _Optional[int] = ...) -> None: ...

class BlockMeta(_message.Message):
    __slots__ = ("slot", "blockhash", "block_time", "parent_slot", "parent_blockhash", "executed_transaction_count")
    class Time(_message.Message):
        __slots__ = ("timestamp",)
        TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
        timestamp: int
        def __init__(self, timestamp: _Optional[int] = ...) -> None: ...
    SLOT_FIELD_NUMBER: _ClassVar[int]
    BLOCKHASH_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    PARENT_SLOT_FIELD_NUMBER: _ClassVar[int]
    PARENT_BLOCKHASH_FIELD_NUMBER: _ClassVar[int]
    EXECUTED_TRANSACTION_COUNT_FIELD_NUMBER: _ClassVar[int]
    slot: int
    blockhash: str
    block_time: BlockMeta.Time
    parent_slot: int
    parent_blockhash: str
    executed_transaction_count: int
    def __init__(self, slot: _Optional[int] = ..., blockhash: _Optional[str] = ..., block_time: _Optional[_Union[BlockMeta.Time, _Mapping]] = ..., parent_slot: _Optional[int] = ..., parent_blockhash: _Optional[str] = ..., executed_transaction_count: _Optional[int] = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("slot", "blockhash", "block_time", "transactions", "parent_slot", "parent_blockhash", "executed_transaction_count")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    BLOCKHASH_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    TRANSACTIONS_FIELD_NUMBER: _ClassVar[int]
    PARENT_SLOT_FIELD_NUMBER: _ClassVar[int]
    PARENT_BLOCKHASH_FIELD_NUMBER: _ClassVar[int]
    EXECUTED_TRANSACTION_COUNT_FIELD_NUMBER: _ClassVar[int]
    slot: int
    blockhash: str
    block_time: BlockMeta.Time
    transactions: _containers.RepeatedScalarFieldContainer[bytes]
    parent_slot: int
    parent_blockhash: str
    executed_transaction_count: int
    def __init__(self, slot: _Optional[int] = ..., blockhash: _Optional[str] = ..., block_time: _Optional[_Union[BlockMeta.Time, _Mapping]] = ..., transactions: _Optional[_Iterable[bytes]] = ..., parent_slot: _Optional[int] = ..., parent_blockhash: _Optional[str] = ..., executed_transaction_count: _Optional[int] = ...) -> None: ...

class TransactionUpdate(_message.Message):
    __slots__ = ("body",)
    class Body(_message.Message):
        __slots__ = ("info",)
        INFO_FIELD_NUMBER: _ClassVar[int]
        info: TransactionInfo
        def __init__(self, info: _Optional[_Union[TransactionInfo, _Mapping]] = ...) -> None: ...
    BODY_FIELD_NUMBER: _ClassVar[int]
    body: TransactionUpdate.Body
    def __init__(self, body: _Optional[_Union[TransactionUpdate.Body, _Mapping]] = ...) -> None: ...

class TransactionInfo(_message.Message):
    __slots__ = ("signature", "transaction", "meta")
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    META_FIELD_NUMBER: _ClassVar[int]
    signature: bytes
    transaction: Transaction
    meta: Meta
    def __init__(self, signature: _Optional[bytes] = ..., transaction: _Optional[_Union[Transaction, _Mapping]] = ..., meta: _Optional[_Union[Meta, _Mapping]] = ...) -> None: ...

class Transaction(_message.Message):
    __slots__ = ("signatures", "message")
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    signatures: _containers.RepeatedScalarFieldContainer[bytes]
    message: Message
    def __init__(self, signatures: _Optional[_Iterable[bytes]] = ..., message: _Optional[_Union[Message, _Mapping]] = ...) -> None: ...

class Message(_message.Message):
    __slots__ = ("account_keys", "instructions")
    ACCOUNT_KEYS_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    account_keys: _containers.RepeatedScalarFieldContainer[bytes]
    instructions: _containers.RepeatedCompositeFieldContainer[Instruction]
    def __init__(self, account_keys: _Optional[_Iterable[bytes]] = ..., instructions: _Optional[_Iterable[_Union[Instruction, _Mapping]]] = ...) -> None: ...

class Instruction(_message.Message):
    __slots__ = ("program_id_index", "accounts", "data")
    PROGRAM_ID_INDEX_FIELD_NUMBER: _ClassVar[int]
    ACCOUNTS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    program_id_index: int
    accounts: bytes
    data: bytes
    def __init__(self, program_id_index: _Optional[int] = ..., accounts: _Optional[bytes] = ..., data: _Optional[bytes] = ...) -> None: ...

class Meta(_message.Message):
    __slots__ = ("err", "fee", "pre_balances", "post_balances", "inner_instructions", "pre_token_balances", "post_token_balances", "loaded_writable_addresses", "loaded_readonly_addresses")
    class Error(_message.Message):
        __slots__ = ("err",)
        ERR_FIELD_NUMBER: _ClassVar[int]
        err: bytes
        def __init__(self, err: _Optional[bytes] = ...) -> None: ...
    ERR_FIELD_NUMBER: _ClassVar[int]
    FEE_FIELD_NUMBER: _ClassVar[int]
    PRE_BALANCES_FIELD_NUMBER: _ClassVar[int]
    POST_BALANCES_FIELD_NUMBER: _ClassVar[int]
    INNER_INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    PRE_TOKEN_BALANCES_FIELD_NUMBER: _ClassVar[int]
    POST_TOKEN_BALANCES_FIELD_NUMBER: _ClassVar[int]
    LOADED_WRITABLE_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    LOADED_READONLY_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    err: Meta.Error
    fee: int
    pre_balances: _containers.RepeatedScalarFieldContainer[int]
    post_balances: _containers.RepeatedScalarFieldContainer[int]
    inner_instructions: _containers.RepeatedCompositeFieldContainer[InnerInstructions]
    pre_token_balances: _containers.RepeatedCompositeFieldContainer[TokenBalance]
    post_token_balances: _containers.RepeatedCompositeFieldContainer[TokenBalance]
    loaded_writable_addresses: _containers.RepeatedScalarFieldContainer[bytes]
    loaded_readonly_addresses: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, err: _Optional[_Union[Meta.Error, _Mapping]] = ..., fee: _Optional[int] = ..., pre_balances: _Optional[_Iterable[int]] = ..., post_balances: _Optional[_Iterable[int]] = ..., inner_instructions: _Optional[_Iterable[_Union[InnerInstructions, _Mapping]]] = ..., pre_token_balances: _Optional[_Iterable[_Union[TokenBalance, _Mapping]]] = ..., post_token_balances: _Optional[_Iterable[_Union[TokenBalance, _Mapping]]] = ..., loaded_writable_addresses: _Optional[_Iterable[bytes]] = ..., loaded_readonly_addresses: _Optional[_Iterable[bytes]] = ...) -> None: ...

class InnerInstructions(_message.Message):
    __slots__ = ("index", "instructions")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    index: int
    instructions: _containers.RepeatedCompositeFieldContainer[Instruction]
    def __init__(self, index: _Optional[int] = ..., instructions: _Optional[_Iterable[_Union[Instruction, _Mapping]]] = ...) -> None: ...

class TokenBalance(_message.Message):
    __slots__ = ("account_index", "mint", "ui_token_amount", "owner")
    class Amount(_message.Message):
        __slots__ = ("decimals", "amount")
        DECIMALS_FIELD_NUMBER: _ClassVar[int]
        AMOUNT_FIELD_NUMBER: _ClassVar[int]
        decimals: int
        amount: str
        def __init__(self, decimals: _Optional[int] = ..., amount: _Optional[str] = ...) -> None: ...
    ACCOUNT_INDEX_FIELD_NUMBER: _ClassVar[int]
    MINT_FIELD_NUMBER: _ClassVar[int]
    UI_TOKEN_AMOUNT_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    account_index: int
    mint: str
    ui_token_amount: TokenBalance.Amount
    owner: str
    def __init__(self, account_index: _Optional[int] = ..., mint: _Optional[str] = ..., ui_token_amount: _Optional[_Union[TokenBalance.Amount, _Mapping]] = ..., owner: _Optional[str] = ...) -> None: ...

class LogsUpdate(_message.Message):
    __slots__ = ("body",)
    class Meta(_message.Message):
        __slots__ = ("log_messages",)
        LOG_MESSAGES_FIELD_NUMBER: _ClassVar[int]
        log_messages: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, log_messages: _Optional[_Iterable[str]] = ...) -> None: ...
    class Info(_message.Message):
        __slots__ = ("meta",)
        META_FIELD_NUMBER: _ClassVar[int]
        meta: LogsUpdate.Meta
        def __init__(self, meta: _Optional[_Union[LogsUpdate.Meta, _Mapping]] = ...) -> None: ...
    class Body(_message.Message):
        __slots__ = ("info",)
        INFO_FIELD_NUMBER: _ClassVar[int]
        info: LogsUpdate.Info
        def __init__(self, info: _Optional[_Union[LogsUpdate.Info, _Mapping]] = ...) -> None: ...
    BODY_FIELD_NUMBER: _ClassVar[int]
    body: LogsUpdate.Body
    def __init__(self, body: _Optional[_Union[LogsUpdate.Body, _Mapping]] = ...) -> None: ...

class HeightsUpdate(_message.Message):
    __slots__ = ("body",)
    class Call(_message.Message):
        __slots__ = ("stack_height",)
        STACK_HEIGHT_FIELD_NUMBER: _ClassVar[int]
        stack_height: int
        def __init__(self, stack_height: _Optional[int] = ...) -> None: ...
    class Group(_message.Message):
        __slots__ = ("index", "instructions")
        INDEX_FIELD_NUMBER: _ClassVar[int]
        INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
        index: int
        instructions: _containers.RepeatedCompositeFieldContainer[HeightsUpdate.Call]
        def __init__(self, index: _Optional[int] = ..., instructions: _Optional[_Iterable[_Union[HeightsUpdate.Call, _Mapping]]] = ...) -> None: ...
    class Meta(_message.Message):
        __slots__ = ("inner_instructions",)
        INNER_INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
        inner_instructions: _containers.RepeatedCompositeFieldContainer[HeightsUpdate.Group]
        def __init__(self, inner_instructions: _Optional[_Iterable[_Union[HeightsUpdate.Group, _Mapping]]] = ...) -> None: ...
    class Info(_message.Message):
        __slots__ = ("meta",)
        META_FIELD_NUMBER: _ClassVar[int]
        meta: HeightsUpdate.Meta
        def __init__(self, meta: _Optional[_Union[HeightsUpdate.Meta, _Mapping]] = ...) -> None: ...
    class Body(_message.Message):
        __slots__ = ("info",)
        INFO_FIELD_NUMBER: _ClassVar[int]
        info: HeightsUpdate.Info
        def __init__(self, info: _Optional[_Union[HeightsUpdate.Info, _Mapping]] = ...) -> None: ...
    BODY_FIELD_NUMBER: _ClassVar[int]
    body: HeightsUpdate.Body
    def __init__(self, body: _Optional[_Union[HeightsUpdate.Body, _Mapping]] = ...) -> None: ...
