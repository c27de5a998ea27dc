from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class BlockManifest(_message.Message):
    __slots__ = ("slot", "parent_slot", "created_at_us", "revision", "blockhash", "parent_blockhash", "block_time", "counts", "dead_letters", "votes", "withdrawn", "projections", "scope", "proof", "origin", "final", "kept", "asked_version", "rules_version")
    class CountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    SLOT_FIELD_NUMBER: _ClassVar[int]
    PARENT_SLOT_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    BLOCKHASH_FIELD_NUMBER: _ClassVar[int]
    PARENT_BLOCKHASH_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    DEAD_LETTERS_FIELD_NUMBER: _ClassVar[int]
    VOTES_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWN_FIELD_NUMBER: _ClassVar[int]
    PROJECTIONS_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    ASKED_VERSION_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    slot: int
    parent_slot: int
    created_at_us: int
    revision: int
    blockhash: str
    parent_blockhash: str
    block_time: int
    counts: _containers.ScalarMap[str, int]
    dead_letters: int
    votes: int
    withdrawn: bool
    projections: _containers.RepeatedScalarFieldContainer[str]
    scope: str
    proof: str
    origin: str
    final: bool
    kept: _containers.RepeatedScalarFieldContainer[int]
    asked_version: int
    rules_version: int
    def __init__(self, slot: _Optional[int] = ..., parent_slot: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., blockhash: _Optional[str] = ..., parent_blockhash: _Optional[str] = ..., block_time: _Optional[int] = ..., counts: _Optional[_Mapping[str, int]] = ..., dead_letters: _Optional[int] = ..., votes: _Optional[int] = ..., withdrawn: _Optional[bool] = ..., projections: _Optional[_Iterable[str]] = ..., scope: _Optional[str] = ..., proof: _Optional[str] = ..., origin: _Optional[str] = ..., final: _Optional[bool] = ..., kept: _Optional[_Iterable[int]] = ..., asked_version: _Optional[int] = ..., rules_version: _Optional[int] = ...) -> None: ...

class Transaction(_message.Message):
    __slots__ = ("slot", "tx_index", "created_at_us", "revision", "signature", "block_time", "fee_payer", "fee", "fee_payer_balance", "rules_version", "block_mark")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    FEE_PAYER_FIELD_NUMBER: _ClassVar[int]
    FEE_FIELD_NUMBER: _ClassVar[int]
    FEE_PAYER_BALANCE_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_MARK_FIELD_NUMBER: _ClassVar[int]
    slot: int
    tx_index: int
    created_at_us: int
    revision: int
    signature: str
    block_time: int
    fee_payer: str
    fee: int
    fee_payer_balance: int
    rules_version: int
    block_mark: int
    def __init__(self, slot: _Optional[int] = ..., tx_index: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., signature: _Optional[str] = ..., block_time: _Optional[int] = ..., fee_payer: _Optional[str] = ..., fee: _Optional[int] = ..., fee_payer_balance: _Optional[int] = ..., rules_version: _Optional[int] = ..., block_mark: _Optional[int] = ...) -> None: ...

class FailedTransaction(_message.Message):
    __slots__ = ("slot", "tx_index", "created_at_us", "revision", "signature", "block_time", "fee_payer", "fee", "fee_payer_balance", "id", "error", "program", "reference", "rules_version", "block_mark")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    FEE_PAYER_FIELD_NUMBER: _ClassVar[int]
    FEE_FIELD_NUMBER: _ClassVar[int]
    FEE_PAYER_BALANCE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_MARK_FIELD_NUMBER: _ClassVar[int]
    slot: int
    tx_index: int
    created_at_us: int
    revision: int
    signature: str
    block_time: int
    fee_payer: str
    fee: int
    fee_payer_balance: int
    id: int
    error: str
    program: str
    reference: str
    rules_version: int
    block_mark: int
    def __init__(self, slot: _Optional[int] = ..., tx_index: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., signature: _Optional[str] = ..., block_time: _Optional[int] = ..., fee_payer: _Optional[str] = ..., fee: _Optional[int] = ..., fee_payer_balance: _Optional[int] = ..., id: _Optional[int] = ..., error: _Optional[str] = ..., program: _Optional[str] = ..., reference: _Optional[str] = ..., rules_version: _Optional[int] = ..., block_mark: _Optional[int] = ...) -> None: ...

class Memo(_message.Message):
    __slots__ = ("slot", "tx_index", "created_at_us", "revision", "signature", "ordinal", "id", "memo", "memo_bytes", "success", "rules_version", "block_mark")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    ORDINAL_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MEMO_FIELD_NUMBER: _ClassVar[int]
    MEMO_BYTES_FIELD_NUMBER: _ClassVar[int]
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_MARK_FIELD_NUMBER: _ClassVar[int]
    slot: int
    tx_index: int
    created_at_us: int
    revision: int
    signature: str
    ordinal: int
    id: int
    memo: str
    memo_bytes: bytes
    success: bool
    rules_version: int
    block_mark: int
    def __init__(self, slot: _Optional[int] = ..., tx_index: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., signature: _Optional[str] = ..., ordinal: _Optional[int] = ..., id: _Optional[int] = ..., memo: _Optional[str] = ..., memo_bytes: _Optional[bytes] = ..., success: _Optional[bool] = ..., rules_version: _Optional[int] = ..., block_mark: _Optional[int] = ...) -> None: ...

class LargeTransfer(_message.Message):
    __slots__ = ("slot", "tx_index", "created_at_us", "revision", "signature", "block_time", "id", "lamports", "sender", "receiver", "rules_version", "block_mark")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    LAMPORTS_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    RECEIVER_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_MARK_FIELD_NUMBER: _ClassVar[int]
    slot: int
    tx_index: int
    created_at_us: int
    revision: int
    signature: str
    block_time: int
    id: int
    lamports: int
    sender: str
    receiver: str
    rules_version: int
    block_mark: int
    def __init__(self, slot: _Optional[int] = ..., tx_index: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., signature: _Optional[str] = ..., block_time: _Optional[int] = ..., id: _Optional[int] = ..., lamports: _Optional[int] = ..., sender: _Optional[str] = ..., receiver: _Optional[str] = ..., rules_version: _Optional[int] = ..., block_mark: _Optional[int] = ...) -> None: ...

class AssetTransfer(_message.Message):
    __slots__ = ("slot", "tx_index", "created_at_us", "revision", "signature", "block_time", "id", "ordinal", "source", "destination", "source_owner", "destination_owner", "mint", "amount", "decimals", "received", "token_2022", "rules_version", "block_mark")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    ORDINAL_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    SOURCE_OWNER_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_OWNER_FIELD_NUMBER: _ClassVar[int]
    MINT_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    DECIMALS_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    TOKEN_2022_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_MARK_FIELD_NUMBER: _ClassVar[int]
    slot: int
    tx_index: int
    created_at_us: int
    revision: int
    signature: str
    block_time: int
    id: int
    ordinal: int
    source: str
    destination: str
    source_owner: str
    destination_owner: str
    mint: str
    amount: int
    decimals: int
    received: int
    token_2022: bool
    rules_version: int
    block_mark: int
    def __init__(self, slot: _Optional[int] = ..., tx_index: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., signature: _Optional[str] = ..., block_time: _Optional[int] = ..., id: _Optional[int] = ..., ordinal: _Optional[int] = ..., source: _Optional[str] = ..., destination: _Optional[str] = ..., source_owner: _Optional[str] = ..., destination_owner: _Optional[str] = ..., mint: _Optional[str] = ..., amount: _Optional[int] = ..., decimals: _Optional[int] = ..., received: _Optional[int] = ..., token_2022: _Optional[bool] = ..., rules_version: _Optional[int] = ..., block_mark: _Optional[int] = ...) -> None: ...

class Reference(_message.Message):
    __slots__ = ("slot", "tx_index", "created_at_us", "revision", "signature", "ordinal", "place", "reference", "rules_version", "block_mark")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    ORDINAL_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_MARK_FIELD_NUMBER: _ClassVar[int]
    slot: int
    tx_index: int
    created_at_us: int
    revision: int
    signature: str
    ordinal: int
    place: int
    reference: str
    rules_version: int
    block_mark: int
    def __init__(self, slot: _Optional[int] = ..., tx_index: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., signature: _Optional[str] = ..., ordinal: _Optional[int] = ..., place: _Optional[int] = ..., reference: _Optional[str] = ..., rules_version: _Optional[int] = ..., block_mark: _Optional[int] = ...) -> None: ...

class BalanceChange(_message.Message):
    __slots__ = ("slot", "tx_index", "created_at_us", "revision", "signature", "block_time", "id", "ordinal", "success", "account", "owner", "mint", "decimals", "pre", "post", "other_credit", "rules_version", "block_mark")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    BLOCK_TIME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    ORDINAL_FIELD_NUMBER: _ClassVar[int]
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    ACCOUNT_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    MINT_FIELD_NUMBER: _ClassVar[int]
    DECIMALS_FIELD_NUMBER: _ClassVar[int]
    PRE_FIELD_NUMBER: _ClassVar[int]
    POST_FIELD_NUMBER: _ClassVar[int]
    OTHER_CREDIT_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_MARK_FIELD_NUMBER: _ClassVar[int]
    slot: int
    tx_index: int
    created_at_us: int
    revision: int
    signature: str
    block_time: int
    id: int
    ordinal: int
    success: bool
    account: str
    owner: str
    mint: str
    decimals: int
    pre: int
    post: int
    other_credit: int
    rules_version: int
    block_mark: int
    def __init__(self, slot: _Optional[int] = ..., tx_index: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., signature: _Optional[str] = ..., block_time: _Optional[int] = ..., id: _Optional[int] = ..., ordinal: _Optional[int] = ..., success: _Optional[bool] = ..., account: _Optional[str] = ..., owner: _Optional[str] = ..., mint: _Optional[str] = ..., decimals: _Optional[int] = ..., pre: _Optional[int] = ..., post: _Optional[int] = ..., other_credit: _Optional[int] = ..., rules_version: _Optional[int] = ..., block_mark: _Optional[int] = ...) -> None: ...

class Account(_message.Message):
    __slots__ = ("slot", "tx_index", "created_at_us", "revision", "pubkey", "lamports", "executable", "rent_epoch", "rules_version")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    TX_INDEX_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PUBKEY_FIELD_NUMBER: _ClassVar[int]
    LAMPORTS_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    RENT_EPOCH_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    slot: int
    tx_index: int
    created_at_us: int
    revision: int
    pubkey: str
    lamports: int
    executable: bool
    rent_epoch: int
    rules_version: int
    def __init__(self, slot: _Optional[int] = ..., tx_index: _Optional[int] = ..., created_at_us: _Optional[int] = ..., revision: _Optional[int] = ..., pubkey: _Optional[str] = ..., lamports: _Optional[int] = ..., executable: _Optional[bool] = ..., rent_epoch: _Optional[int] = ..., rules_version: _Optional[int] = ...) -> None: ...
