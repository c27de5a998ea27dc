"""`prism watch add --wait`: follows a request, and does the work if no worker takes it."""

import time

from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import HistoryState
from prism_domain.watchlist.control import ControlLog
from prism_history.attempt import attempt
from prism_runtime.postgres.connection import connect
from prism_runtime.progress import progress
from prism_runtime.settings import Settings

_LEFT_TO_WORKERS = 1.5
_FAILURES = 3

_STATE = "SELECT state, detail, progress, failures FROM history_requests WHERE request = %s"


def wait_for_history(settings: Settings, request: int) -> None:
    """Returns once the range is claimed."""
    control, own_at = ControlLog(settings), time.monotonic() + _LEFT_TO_WORKERS
    with connect(settings) as connection, progress("History, in percent", 100) as show:

        def tick(state: HistoryState) -> None:
            show(int(state.progress * 100))

        while True:
            ((state, detail, done, failures),) = connection.execute(_STATE, [request]).fetchall()
            show(int(done * 100))
            if state == "done":
                return
            if state in ("failed", "stopped"):
                raise PrismError(f"the history is not whole: {detail}")
            if state == "retrying" and failures >= _FAILURES:
                raise PrismError(f"the history is not whole: {detail}. `prism history` tries again")
            if time.monotonic() >= own_at:
                attempt(settings, connection, control, request, tick)
                own_at = time.monotonic() + _LEFT_TO_WORKERS
            else:
                time.sleep(0.1)
