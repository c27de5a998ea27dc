from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DecodedBlock(_message.Message):
    __slots__ = ("chain_id", "height", "parent", "hash", "revision", "rules_version", "created_at_us", "final", "whole", "transactions", "decoders", "rows", "copy_id", "part", "parts", "repair", "by_address", "searched")
    CHAIN_ID_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    RULES_VERSION_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    TRANSACTIONS_FIELD_NUMBER: _ClassVar[int]
    DECODERS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COPY_ID_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    REPAIR_FIELD_NUMBER: _ClassVar[int]
    BY_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    SEARCHED_FIELD_NUMBER: _ClassVar[int]
    chain_id: int
    height: int
    parent: int
    hash: str
    revision: int
    rules_version: int
    created_at_us: int
    final: bool
    whole: bool
    transactions: int
    decoders: _containers.RepeatedCompositeFieldContainer[DecoderRun]
    rows: _containers.RepeatedCompositeFieldContainer[DecodedRows]
    copy_id: int
    part: int
    parts: int
    repair: bool
    by_address: bool
    searched: bool
    def __init__(self, chain_id: _Optional[int] = ..., height: _Optional[int] = ..., parent: _Optional[int] = ..., hash: _Optional[str] = ..., revision: _Optional[int] = ..., rules_version: _Optional[int] = ..., created_at_us: _Optional[int] = ..., final: _Optional[bool] = ..., whole: _Optional[bool] = ..., transactions: _Optional[int] = ..., decoders: _Optional[_Iterable[_Union[DecoderRun, _Mapping]]] = ..., rows: _Optional[_Iterable[_Union[DecodedRows, _Mapping]]] = ..., copy_id: _Optional[int] = ..., part: _Optional[int] = ..., parts: _Optional[int] = ..., repair: _Optional[bool] = ..., by_address: _Optional[bool] = ..., searched: _Optional[bool] = ...) -> None: ...

class DecoderRun(_message.Message):
    __slots__ = ("name", "id", "edition", "unknown", "unread", "matched", "children_mark", "children_through")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    EDITION_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    UNREAD_FIELD_NUMBER: _ClassVar[int]
    MATCHED_FIELD_NUMBER: _ClassVar[int]
    CHILDREN_MARK_FIELD_NUMBER: _ClassVar[int]
    CHILDREN_THROUGH_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: int
    edition: int
    unknown: int
    unread: int
    matched: int
    children_mark: int
    children_through: int
    def __init__(self, name: _Optional[str] = ..., id: _Optional[int] = ..., edition: _Optional[int] = ..., unknown: _Optional[int] = ..., unread: _Optional[int] = ..., matched: _Optional[int] = ..., children_mark: _Optional[int] = ..., children_through: _Optional[int] = ...) -> None: ...

class DecodedRows(_message.Message):
    __slots__ = ("decoder", "table", "json", "fits", "address", "unknown")
    class FitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    DECODER_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    FITS_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    decoder: int
    table: str
    json: bytes
    fits: _containers.ScalarMap[str, int]
    address: str
    unknown: int
    def __init__(self, decoder: _Optional[int] = ..., table: _Optional[str] = ..., json: _Optional[bytes] = ..., fits: _Optional[_Mapping[str, int]] = ..., address: _Optional[str] = ..., unknown: _Optional[int] = ...) -> None: ...
