"""What a provider in front of either kind of node does to its JSON-RPC."""

from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

Json = dict[str, Any]


def chance(label: str) -> float:
    """A number from 0 to 1 that depends on the label alone."""
    return int.from_bytes(blake2b(label.encode(), digest_size=4).digest()) / 2**32


@dataclass(slots=True)
class ProviderFaults:
    batch_limit: int | None = None  # a longer batch gets one error, -32014, under HTTP 200
    refused: dict[str, int] = field(default_factory=dict)  # by method: an error's code, or 403
    quota: int | None = None  # calls that are left; each later one gets `quota_code`
    quota_code: int = 429  # in the JSON, under HTTP 200
    rpc_down: bool = False  # 503
    rpc_delay: float = 0
    dropped: set[str] = field(default_factory=set)  # signatures or hashes, left out of their blocks
    drop_payment_rate: float = 0  # the same for a share of the payments to the chain's shop
    empty_index: bool = False  # getSignaturesForAddress and eth_getLogs answer with an empty list
    unlisted: set[str] = field(default_factory=set)  # signatures or hashes that they leave out
    drop_notifications: bool = False  # a WebSocket stays open, and tells only of the clock
    subscription_limit: int | None = None  # for each WebSocket; one more gets -32603

    @property
    def dropping(self) -> bool:
        return bool(self.dropped or self.drop_payment_rate)

    def drops(self, name: str, pays_the_shop: bool) -> bool:
        by_chance = pays_the_shop and chance(f"drop {name}") < self.drop_payment_rate
        return by_chance or name in self.dropped

    def lists(self, name: str) -> bool:
        return not self.empty_index and name not in self.unlisted

    def answer(self, asked: Any, one: Callable[[Any], Json]) -> tuple[int, Json | list[Json]]:
        """The HTTP status and the reply, for a call or a batch."""
        calls = asked if isinstance(asked, list) else [asked]
        if any(self.refused.get(_of(call, "method")) == 403 for call in calls):
            return 403, {"message": "Forbidden"}
        if asked is calls and self.batch_limit is not None and len(calls) > self.batch_limit:
            return 200, failure(None, -32014, f"maximum {self.batch_limit} calls in 1 batch")
        replies = [self._refusal(call) or one(call) for call in calls]
        return 200, replies if asked is calls else replies[0]

    def _refusal(self, call: Any) -> Json | None:
        if code := self.refused.get(_of(call, "method")):
            return failure(_of(call, "id"), code, "this method is not on your plan")
        if self.quota is not None:
            self.quota -= 1
            if self.quota < 0:
                return failure(_of(call, "id"), self.quota_code, "capacity exceeded")
        return None


def _of(call: Any, name: str) -> Any:
    value = call.get(name) if isinstance(call, dict) else None
    return value if isinstance(value, str | int) else None


def failure(call_id: object, code: int, message: str) -> Json:
    return {"jsonrpc": "2.0", "error": {"code": code, "message": message}, "id": call_id}
