"""The limits of a Yellowstone server's config.json, applied as that server applies them."""

from pathlib import Path

import msgspec

from prism_core.errors import PrismError
from prism_core.pb import simulator_pb2 as pb

_ANY = "Subscribe on full stream with `any` is not allowed, at least one filter required"


class Limit(msgspec.Struct):
    """Of one kind of filter. What the file leaves out is allowed."""

    max: int | str | None = None
    any: bool = True
    account_include_any: bool = True
    include_transactions: bool = True


class GeyserConfig(msgspec.Struct):
    """The file's `grpc`. Its numbers can be strings such as "1_000"."""

    filter_limits: dict[str, Limit] = {}
    filters: dict[str, Limit] = {}
    """The former name."""
    replay_stored_slots: int | str = 150

    def __post_init__(self) -> None:
        self.filter_limits = self.filter_limits or self.filters
        for number in (self.replay_stored_slots, *(n.max for n in self.filter_limits.values())):
            int(number or 0)

    def refusal(self, request: pb.Request) -> str | None:
        for kind in ("slots", "transactions", "transactions_status", "blocks", "blocks_meta"):
            limit, filters = self.filter_limits.get(kind, Limit()), getattr(request, kind).values()
            if limit.max is not None and len(filters) > int(limit.max):
                return too_many(int(limit.max))
            for wanted in filters:
                if "transactions" in kind and not (limit.any or wanted.ListFields()):
                    return _ANY
                if kind == "blocks" and not limit.account_include_any:
                    return _ANY
                if kind == "blocks" and not limit.include_transactions and _has_bodies(wanted):
                    return "`include_transactions` is not allowed"
        return None


class _File(msgspec.Struct):
    grpc: GeyserConfig


def too_many(most: int) -> str:
    return f"Max amount of filters/data_slices reached, only {most} allowed"


def _has_bodies(wanted: pb.BlockFilter) -> bool:
    return wanted.include_transactions or not wanted.HasField("include_transactions")


def read_config(path: Path) -> GeyserConfig:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=_File).grpc
    except (OSError, ValueError) as error:
        raise PrismError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
