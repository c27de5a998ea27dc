"""The limits of a Yellowstone server's config.json, applied as that server applies them."""

from pathlib import Path

import msgspec

from prism_core.errors import PrismError
from prism_core.pb import simulator_pb2 as pb
from prism_dev.simulator.solana.addresses import key_bytes
from prism_dev.simulator.solana.geyser_filter import Filter, Generation, read_filter

_ANY = "Subscribe on full stream with `any` is not allowed, at least one filter required"


class Limit(msgspec.Struct):
    """Of one kind of filter. What the file leaves out is allowed."""

    max: int | str | None = None
    any: bool = True
    account_include_any: bool = True
    include_transactions: bool = True
    account_include_max: int | str | None = None
    account_include_reject: list[str] = []
    cuckoo_max_size: int | str | None = None

    def __post_init__(self) -> None:
        for number in (self.max, self.account_include_max, self.cuckoo_max_size):
            int(number or 0)
        list(map(key_bytes, self.account_include_reject))

    def refusal(self, wanted: Filter, listed: int) -> str | None:
        """Of a transaction filter that lists so many keys, repeats included."""
        if wanted.is_any and not self.any:
            return _ANY
        if (most := self.account_include_max) is not None and listed > int(most):
            return f"Max amount of Pubkeys reached, only {int(most)} allowed"
        size = self.cuckoo_max_size
        if wanted.cuckoo and size is not None and len(wanted.cuckoo[0]) > int(size):
            return too_many(int(size))
        rejected = (key for key in self.account_include_reject if key_bytes(key) in wanted.accounts)
        return next((f"Pubkey {key} in filters is not allowed" for key in rejected), None)


class GeyserConfig(msgspec.Struct):
    """The file's `grpc`. Its numbers can be strings such as "1_000"."""

    filter_limits: dict[str, Limit] = {}
    filters: dict[str, Limit] = {}
    """The former name."""
    replay_stored_slots: int | str = 150
    max_decoding_message_size: int | str = 4 << 20

    def __post_init__(self) -> None:
        self.filter_limits = self.filter_limits or self.filters
        for number in (self.replay_stored_slots, self.max_decoding_message_size):
            int(number or 0)

    def refusal(self, request: pb.Request, generation: Generation) -> str | None:
        """Raises ValueError for a filter that cannot be read."""
        for kind in ("slots", "transactions", "transactions_status", "blocks", "blocks_meta"):
            limit, filters = self.filter_limits.get(kind, Limit()), getattr(request, kind).values()
            if limit.max is not None and len(filters) > int(limit.max):
                return too_many(int(limit.max))
            for wanted in filters:
                if "transactions" in kind:
                    listed = len(wanted.account_include)
                    if reason := limit.refusal(read_filter(wanted, generation), listed):
                        return reason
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
