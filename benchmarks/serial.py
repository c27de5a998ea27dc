"""The CPU of the stages that more replicas cannot share: a chain's ingest and its watermark."""

from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.rig import cpu_seconds

_WATERMARK_THREAD = "indexer_watermark_cpu_seconds_total"
_WATERMARK_BACKENDS = """SELECT pid FROM pg_stat_activity
WHERE datname = current_database() AND application_name LIKE '%watermark'"""
_WITHOUT_PYTHON = ("rdk:", "grpc", "event_engine", "lifeguard")  # librdkafka's threads and gRPC's


class Stages:
    """Counts from when it is made."""

    def __init__(self, side):
        self._ingest, self._writer = side.services["ingest"].popen.pid, side.services["writer"]
        self._backends = [row["pid"] for row in side.stack.query(_WATERMARK_BACKENDS)]
        self._watermark, self._threads = self._read_watermark(), self._read_threads()

    def seconds(self):
        threads = {
            key: cpu - self._threads.get(key, 0) for key, cpu in self._read_threads().items()
        }
        spent = {
            "ingest_busiest_thread": max(threads.values()),
            # The most that can be under the GIL; zstd and waiting calls release it.
            "ingest_python_threads": sum(
                cpu for (_, name), cpu in threads.items() if not name.startswith(_WITHOUT_PYTHON)
            ),
        }
        now = self._read_watermark()
        parts = {name: cpu - self._watermark[name] for name, cpu in now.items()}
        assert all(parts.values()), f"the watermark's CPU was not seen: {parts}"
        return spent | parts | {"watermark": sum(parts.values())}

    def _read_watermark(self):
        return {
            "watermark_thread": self._writer.metric(_WATERMARK_THREAD),
            "watermark_backend": sum(map(cpu_seconds, self._backends)),
        }

    def _read_threads(self):
        found = {}
        for thread in psutil.Process(self._ingest).threads():
            with suppress(FileNotFoundError):  # it has ended
                name = Path(f"/proc/{self._ingest}/task/{thread.id}/comm").read_text()
                found[thread.id, name] = thread.user_time + thread.system_time
        return found
