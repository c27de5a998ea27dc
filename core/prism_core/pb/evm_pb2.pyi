from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Block(_message.Message):
    __slots__ = ("chain_id", "block_number", "created_at_us", "revision", "block_hash", "timestamp", "parent_hash", "transaction_count", "gas_used", "gas_limit", "base_fee_per_gas", "counts", "dead_letters", "withdrawn", "projections", "scope", "proof", "origin", "final", "kept", "asked_version", "odd", "parent_number", "oddities", "left_out", "rules_version")
    class CountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    BLOCK_NUMBER_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_HASH_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    PARENT_HASH_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_COUNT_FIELD_NUMBER: _ClassVar[int]
    GAS_USED_FIELD_NUMBER: _ClassVar[int]
    GAS_LIMIT_FIELD_NUMBER: _ClassVar[int]
    BASE_FEE_PER_GAS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    DEAD_LETTERS_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWN_FIELD_NUMBER: _ClassVar[int]
    PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    ASKED_VERSION_FIELD_NUMBER: _ClassVar[int]
    ODD_FIELD_NUMBER: _ClassVar[int]
    PARENT_NUMBER_FIELD_NUMBER: _ClassVar[int]
    ODDITIES_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    block_number: int
    created_at_us: int
    revision: int
    block_hash: str
    timestamp: int
    parent_hash: str
    transaction_count: int
    gas_used: int
    gas_limit: int
    base_fee_per_gas: str
    counts: _containers.ScalarMap[str, int]
    dead_letters: int
    withdrawn: bool
    projections: _containers.RepeatedScalarFieldContainer[str]
    scope: str
    proof: str
    origin: str
    final: bool
    kept: _containers.RepeatedScalarFieldContainer[int]
    asked_version: int
    odd: _containers.RepeatedScalarFieldContainer[str]
    parent_number: int
    oddities: int
    left_out: int
    rules_version: int
    def __init__(self, chain_id: _Optional[int] = ..., block_number: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., block_hash: _Optional[str] = ..., timestamp: _Optional[int] = ..., parent_hash: _Optional[str] = ..., transaction_count: _Optional[int] = ..., gas_used: _Optional[int] = ..., gas_limit: _Optional[int] = ..., base_fee_per_gas: _Optional[str] = ..., counts: _Optional[_Mapping[str, int]] = ..., dead_letters: _Optional[int] = ..., withdrawn: _Optional[bool] = ..., projections: _Optional[_Iterable[str]] = ..., scope: _Optional[str] = ..., proof: _Optional[str] = ..., origin: _Optional[str] = ..., final: _Optional[bool] = ..., kept: _Optional[_Iterable[int]] = ..., asked_version: _Optional[int] = ..., odd: _Optional[_Iterable[str]] = ..., parent_number: _Optional[int] = ..., oddities: _Optional[int] = ..., left_out: _Optional[int] = ..., rules_version: _Optional[int] = ...) -> None: ...

class Transaction(_message.Message):
    __slots__ = ("chain_id", "block_number", "created_at_us", "revision", "block_hash", "timestamp", "tx_hash", "tx_index", "from_address", "to_address", "value", "status", "gas_used", "effective_gas_price", "tx_type", "nonce", "l1_fee", "blob_fee", "fee", "odd", "rules_version")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    BLOCK_NUMBER_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_HASH_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    TX_HASH_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    FROM_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TO_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    GAS_USED_FIELD_NUMBER: _ClassVar[int]
    EFFECTIVE_GAS_PRICE_FIELD_NUMBER: _ClassVar[int]
    TX_TYPE_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    L1_FEE_FIELD_NUMBER: _ClassVar[int]
    BLOB_FEE_FIELD_NUMBER: _ClassVar[int]
    FEE_FIELD_NUMBER: _ClassVar[int]
    ODD_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    block_number: int
    created_at_us: int
    revision: int
    block_hash: str
    timestamp: int
    tx_hash: str
    tx_index: int
    from_address: str
    to_address: str
    value: str
    status: bool
    gas_used: int
    effective_gas_price: str
    tx_type: int
    nonce: int
    l1_fee: str
    blob_fee: str
    fee: str
    odd: _containers.RepeatedScalarFieldContainer[str]
    rules_version: int
    def __init__(self, chain_id: _Optional[int] = ..., block_number: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., block_hash: _Optional[str] = ..., timestamp: _Optional[int] = ..., tx_hash: _Optional[str] = ..., tx_index: _Optional[int] = ..., from_address: _Optional[str] = ..., to_address: _Optional[str] = ..., value: _Optional[str] = ..., status: _Optional[bool] = ..., gas_used: _Optional[int] = ..., effective_gas_price: _Optional[str] = ..., tx_type: _Optional[int] = ..., nonce: _Optional[int] = ..., l1_fee: _Optional[str] = ..., blob_fee: _Optional[str] = ..., fee: _Optional[str] = ..., odd: _Optional[_Iterable[str]] = ..., rules_version: _Optional[int] = ...) -> None: ...

class LargeTransfer(_message.Message):
    __slots__ = ("chain_id", "block_number", "created_at_us", "revision", "block_hash", "timestamp", "tx_hash", "tx_index", "from_address", "to_address", "value", "rules_version")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    BLOCK_NUMBER_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_HASH_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    TX_HASH_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    FROM_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TO_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    block_number: int
    created_at_us: int
    revision: int
    block_hash: str
    timestamp: int
    tx_hash: str
    tx_index: int
    from_address: str
    to_address: str
    value: str
    rules_version: int
    def __init__(self, chain_id: _Optional[int] = ..., block_number: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., block_hash: _Optional[str] = ..., timestamp: _Optional[int] = ..., tx_hash: _Optional[str] = ..., tx_index: _Optional[int] = ..., from_address: _Optional[str] = ..., to_address: _Optional[str] = ..., value: _Optional[str] = ..., rules_version: _Optional[int] = ...) -> None: ...

class TokenTransfer(_message.Message):
    __slots__ = ("chain_id", "block_number", "created_at_us", "revision", "block_hash", "timestamp", "tx_hash", "tx_index", "from_address", "to_address", "value", "token_address", "log_index", "rules_version")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    BLOCK_NUMBER_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_HASH_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    TX_HASH_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    FROM_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TO_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    LOG_INDEX_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    block_number: int
    created_at_us: int
    revision: int
    block_hash: str
    timestamp: int
    tx_hash: str
    tx_index: int
    from_address: str
    to_address: str
    value: str
    token_address: str
    log_index: int
    rules_version: int
    def __init__(self, chain_id: _Optional[int] = ..., block_number: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., block_hash: _Optional[str] = ..., timestamp: _Optional[int] = ..., tx_hash: _Optional[str] = ..., tx_index: _Optional[int] = ..., from_address: _Optional[str] = ..., to_address: _Optional[str] = ..., value: _Optional[str] = ..., token_address: _Optional[str] = ..., log_index: _Optional[int] = ..., rules_version: _Optional[int] = ...) -> None: ...

class TokenHint(_message.Message):
    __slots__ = ("chain_id", "block_number", "created_at_us", "revision", "block_hash", "timestamp", "tx_hash", "tx_index", "log_index", "token_address", "to_address", "event", "rules_version")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    BLOCK_NUMBER_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_HASH_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    TX_HASH_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    LOG_INDEX_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TO_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    block_number: int
    created_at_us: int
    revision: int
    block_hash: str
    timestamp: int
    tx_hash: str
    tx_index: int
    log_index: int
    token_address: str
    to_address: str
    event: str
    rules_version: int
    def __init__(self, chain_id: _Optional[int] = ..., block_number: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., block_hash: _Optional[str] = ..., timestamp: _Optional[int] = ..., tx_hash: _Optional[str] = ..., tx_index: _Optional[int] = ..., log_index: _Optional[int] = ..., token_address: _Optional[str] = ..., to_address: _Optional[str] = ..., event: _Optional[str] = ..., rules_version: _Optional[int] = ...) -> None: ...

class InternalTransfer(_message.Message):
    __slots__ = ("chain_id", "block_number", "created_at_us", "revision", "block_hash", "timestamp", "tx_hash", "tx_index", "from_address", "to_address", "value", "ordinal", "call_type", "rules_version")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    BLOCK_NUMBER_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_HASH_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    TX_HASH_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    FROM_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TO_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    ORDINAL_FIELD_NUMBER: _ClassVar[int]
    CALL_TYPE_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    block_number: int
    created_at_us: int
    revision: int
    block_hash: str
    timestamp: int
    tx_hash: str
    tx_index: int
    from_address: str
    to_address: str
    value: str
    ordinal: int
    call_type: str
    rules_version: int
    def __init__(self, chain_id: _Optional[int] = ..., block_number: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., block_hash: _Optional[str] = ..., timestamp: _Optional[int] = ..., tx_hash: _Optional[str] = ..., tx_index: _Optional[int] = ..., from_address: _Optional[str] = ..., to_address: _Optional[str] = ..., value: _Optional[str] = ..., ordinal: _Optional[int] = ..., call_type: _Optional[str] = ..., rules_version: _Optional[int] = ...) -> None: ...

class Withdrawal(_message.Message):
    __slots__ = ("chain_id", "block_number", "created_at_us", "revision", "block_hash", "timestamp", "ordinal", "withdrawal_index", "validator_index", "to_address", "value", "rules_version")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    BLOCK_NUMBER_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_HASH_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    ORDINAL_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWAL_INDEX_FIELD_NUMBER: _ClassVar[int]
    VALIDATOR_INDEX_FIELD_NUMBER: _ClassVar[int]
    TO_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    block_number: int
    created_at_us: int
    revision: int
    block_hash: str
    timestamp: int
    ordinal: int
    withdrawal_index: int
    validator_index: int
    to_address: str
    value: str
    rules_version: int
    def __init__(self, chain_id: _Optional[int] = ..., block_number: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., block_hash: _Optional[str] = ..., timestamp: _Optional[int] = ..., ordinal: _Optional[int] = ..., withdrawal_index: _Optional[int] = ..., validator_index: _Optional[int] = ..., to_address: _Optional[str] = ..., value: _Optional[str] = ..., rules_version: _Optional[int] = ...) -> None: ...

class Account(_message.Message):
    __slots__ = ("chain_id", "block_number", "created_at_us", "revision", "address", "transaction_count", "first_block", "first_seen", "last_seen", "rules_version")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    BLOCK_NUMBER_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_COUNT_FIELD_NUMBER: _ClassVar[int]
    FIRST_BLOCK_FIELD_NUMBER: _ClassVar[int]
    FIRST_SEEN_FIELD_NUMBER: _ClassVar[int]
    LAST_SEEN_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    block_number: int
    created_at_us: int
    revision: int
    address: str
    transaction_count: int
    first_block: int
    first_seen: int
    last_seen: int
    rules_version: int
    def __init__(self, chain_id: _Optional[int] = ..., block_number: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., address: _Optional[str] = ..., transaction_count: _Optional[int] = ..., first_block: _Optional[int] = ..., first_seen: _Optional[int] = ..., last_seen: _Optional[int] = ..., rules_version: _Optional[int] = ...) -> None: ...
