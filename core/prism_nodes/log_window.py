"""How many blocks to ask eth_getLogs for, learnt from a provider's answers and refusals."""

import re

AIM = 5000
"""Logs in one answer. Many providers refuse twice as many."""
_WIDEST = 10_000_000
_FIRST_GROWTH, _LATER_GROWTH = 8, 2
_LONGEST_CALM = 64

_HEIGHT = r"(0x[0-9a-f]{1,16}|\d{1,19})"
_SUGGESTED = re.compile(
    rf"(?:try with (?:this|the)(?: block)? range|should work):? \[?{_HEIGHT}(?:, ?|-){_HEIGHT}"
)
_COUNT = r"(\d{1,3}(?:[,.]\d{3}){1,3}|\d{1,12})(k\b)?(?![\d,.]*x?[\da-f]| (?:results|logs|addr))"
_STATED = re.compile(
    rf"(?:\bmax(?:imum)?\b|limited to|at most|up to|greater than|smaller than|exceeds)"
    rf"(?:(?!result|log|addr|topic)\D){{0,40}}{_COUNT}"
)


def suggested_blocks(message: str) -> int | None:
    """The width of the range that a refusal proposes."""
    if found := _SUGGESTED.search(message.lower()):
        first, last = (int(end, 16 if end.startswith("0x") else 10) for end in found.groups())
        return last - first + 1 if first <= last else None
    return None


def stated_blocks(message: str) -> int | None:
    """The limit on a range that a refusal names."""
    text = re.sub(r"\d+ >", "", message.lower())  # what was asked for, before the limit
    if re.search("block|range", text) and (found := _STATED.search(text)):
        return int(re.sub("[,.]", "", found[1])) * (1000 if found[2] else 1) or None
    return None


class LogWindow:
    """It grows fast until it is first refused, and after each refusal waits longer to try again."""

    def __init__(self, blocks: int, aim: int = AIM) -> None:
        self.blocks, self.growing, self._aim = blocks, True, aim
        self._widest, self._calm, self._answers = _WIDEST, 0, 0

    def answered(self, blocks: int, logs: int) -> None:
        before, fitting = self.blocks, max(blocks * self._aim // logs, 1) if logs else _WIDEST
        if logs > self._aim:
            self.blocks = min(before, fitting)
        elif blocks >= before:
            self._answers += 1
            if self._answers > self._calm:
                growth = _LATER_GROWTH if self._calm else _FIRST_GROWTH
                self.blocks = min(before * growth, fitting, self._widest)
        self.growing = self.blocks >= 2 * before

    def refused(self, blocks: int, message: str = "") -> None:
        """A hint that would not narrow the window is wrong, or is about something else."""
        suggested, stated = suggested_blocks(message), stated_blocks(message)
        if stated and stated < blocks and suggested in (None, stated):
            self._widest = narrower = min(stated, self._widest)
        else:
            narrower = suggested if suggested and suggested < blocks else max(blocks // 2, 1)
            if blocks <= self.blocks:  # or it was sent beside one that has been refused already
                self._calm = min(max(2 * self._calm, 2), _LONGEST_CALM)
        self.blocks, self._answers, self.growing = min(self.blocks, narrower), 0, False
