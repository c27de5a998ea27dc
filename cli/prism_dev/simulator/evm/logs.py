"""eth_getLogs with Geth's filter, and the limits that providers put on it."""

from collections.abc import Callable
from typing import Any

from prism_dev.simulator.evm.chain import Json, Mined

_MAX_TOPICS, _MAX_CHOICES = 4, 1000


class Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class LogIndex:
    """A test can change the limits."""

    def __init__(self, by_number: Callable[[str], Mined | None]) -> None:
        self._by_number = by_number
        self.max_blocks, self.max_logs = 500, 10_000
        self.indexed_from = 0
        """Earlier blocks give no logs, and no error."""
        self.max_addresses = _MAX_CHOICES
        self.suggests = False
        """A refusal for too many logs names a range that has few enough, as Infura's does."""
        self.cuts = False
        """Too many logs are cut off, with no error."""
        self.timestamps = True
        """Each log has its `blockTimestamp`, which older nodes lack."""

    def get(self, wanted: Json) -> list[Json]:
        first, last = self._range(wanted)
        addresses = _choices(wanted.get("address"))
        topics = [_choices(choices) for choices in wanted.get("topics") or ()]
        if first > last:
            raise Refusal(-32602, "invalid block range params")
        if len(topics) > _MAX_TOPICS or any(len(choices) > _MAX_CHOICES for choices in topics):
            raise Refusal(-32000, "exceed max topics")
        if len(addresses) > self.max_addresses:
            raise Refusal(-32000, "exceed max addresses")
        if last - first >= self.max_blocks:
            raise Refusal(-32000, f"exceed maximum block range {self.max_blocks}")
        found = [
            log
            for height in range(max(first, self.indexed_from), last + 1)
            for log in _logs(self._by_number(hex(height)), self.timestamps)
            if _matches(log, addresses, topics)
        ]
        if len(found) > self.max_logs and not self.cuts:
            fitting = int(found[self.max_logs]["blockNumber"], 16) - 1
            hint = f". Try with this block range [{first:#x}, {fitting:#x}]."
            hint *= self.suggests and fitting >= first
            raise Refusal(-32005, f"query returned more than {self.max_logs} results{hint}")
        return found[: self.max_logs]

    def _range(self, wanted: Json) -> tuple[int, int]:
        if not (name := wanted.get("blockHash")):
            first, last = (wanted.get(end, "latest") for end in ("fromBlock", "toBlock"))
            return self._height(first), self._height(last)
        mined = self._by_number(f"0x{name[-8:]}")  # a hash ends with its block's number
        if not mined or mined.block["hash"] != name:
            raise Refusal(-32000, "unknown block")
        return int(name[-8:], 16), int(name[-8:], 16)

    def _height(self, which: str) -> int:
        if not (mined := self._by_number("0x0" if which == "earliest" else which)):
            raise Refusal(-32602, "block range extends beyond current head block")
        return int(mined.block["number"], 16)


def _choices(given: Any) -> set[str]:
    """None at all matches anything."""
    return {choice.lower() for choice in ([given] if isinstance(given, str) else given or ())}


def _logs(mined: Mined | None, timed: bool) -> list[Json]:
    rest = {"removed": False} | (
        {"blockTimestamp": mined.block["timestamp"]} if mined and timed else {}
    )
    names = ("blockHash", "blockNumber", "transactionHash", "transactionIndex")
    return [
        log | {name: receipt[name] for name in names} | rest
        for receipt in (mined.receipts if mined else ())
        for log in receipt["logs"]
    ]


def _matches(log: Json, addresses: set[str], topics: list[set[str]]) -> bool:
    if len(topics) > len(log["topics"]):
        return False
    pairs = zip([addresses, *topics], [log["address"], *log["topics"]], strict=False)
    return all(not choices or value in choices for choices, value in pairs)
