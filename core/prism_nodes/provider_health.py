"""How one endpoint is doing, as logs, metrics and the status tell it."""

import logging
from typing import Literal

from prism_runtime.logs import describe, public_url

Trouble = Literal["down", "stalled", "lagging", "rate limited", "refused", "no subscription"]

log = logging.getLogger(__name__)


class ProviderHealth:
    def __init__(self, setting: str, url: str, place: int, among: int) -> None:
        """Two endpoints may differ only in their keys, so its place in a list is in its name."""
        self.server = public_url(url)
        self.name = f"{setting}[{place + 1}]" if among > 1 else setting
        self._alone = among == 1
        self.trouble: Trouble | None = None
        self.reason = ""
        self.tip: int | None = None
        self.failures = 0
        """Since the metrics last took them."""

    def __str__(self) -> str:
        return f"{self.name} ({self.server})"

    def fail(self, trouble: Trouble, cause: BaseException | str) -> None:
        reason = describe(cause if isinstance(cause, BaseException) else Exception(cause))
        if trouble != self.trouble:
            self.failures += 1
            if not self._alone:  # whose failure is the service's, and reported as that
                log.warning("%s is left (%s): %s", self, trouble, reason)
        self.trouble, self.reason = trouble, reason

    def recover(self) -> None:
        if self.trouble and not self._alone:
            log.info("%s is back", self)
        self.trouble, self.reason = None, ""
