"""Wall-clock time in the unit that messages carry."""

import time
from datetime import UTC, datetime


def now_us() -> int:
    return time.time_ns() // 1000


def moment_of(us: int) -> datetime:
    return datetime.fromtimestamp(us / 1e6, UTC)
