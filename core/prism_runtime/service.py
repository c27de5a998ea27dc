"""What the services but the API all do around their own work."""

import gc
import logging
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import NoReturn

from prism_runtime.health import Health
from prism_runtime.kafka.clients import Forgotten, Interrupted
from prism_runtime.kafka.watch import KafkaWatch
from prism_runtime.logs import describe
from prism_runtime.probes import serve_probes
from prism_runtime.retry import OUTAGE
from prism_runtime.settings import Settings
from prism_runtime.stop import Stop

DRAIN_SECONDS = 20
_OPEN_FILES = 2**14  # each webhook has its own connections
_WATCH_SECONDS = 4

_running: list["Service"] = []
_unclaimed: list["Service"] = []

log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings, kafka: KafkaWatch, stopping: Stop) -> None:
        """Services that share a process share the last two, and so their fate."""
        self.settings, self.health = settings, Health(settings.liveness_seconds)
        self.kafka, self.stopping = kafka, stopping
        """Set on a signal, and when one of its loops has failed."""
        self.told_to_stop = False

    def start_over(self, cause: str) -> NoReturn:
        """Forgets all that is in memory, as a crash would, which is safe at any point."""
        if self.told_to_stop:
            log.warning("leaving the rest to the next start: %s", cause)
            os._exit(0)
        log.warning("starting over: %s", cause)
        os.execv(sys.executable, sys.orig_argv)

    def recover(self, error: BaseException) -> None:
        """Starts over if a server's trouble explains the error. Returns if it has another cause."""
        if self.health.database_replaced:
            self.start_over("PostgreSQL was restarted or replaced, and may have gone back in time")
        trouble = None if self.told_to_stop else self.kafka.explain(error)
        if trouble or isinstance(error, Forgotten | Interrupted):
            self.start_over(trouble or str(error))


def start_service(settings: Settings, await_kafka: bool = True) -> Service:
    """Serves the probes, handles SIGTERM and Ctrl-C, and returns once Kafka has the topics.

    The caller sets `health.started` when it is at work, and drains when `stopping` is set.
    """
    if not _running:
        _host(settings, 1)
    service, delays = _unclaimed.pop(), OUTAGE.delays()
    while await_kafka and not service.kafka.check():
        if service.stopping.wait(next(delays)):
            raise SystemExit(0)
    return service


def share_process(settings: Settings, runs: Sequence[Callable[[], None]]) -> None:
    """Runs services in a thread each. The first to fail stops the others."""
    _host(settings, len(runs))
    run_together(_running[0], runs)


def _host(settings: Settings, count: int) -> None:
    """All that a process has once."""
    # Batches hold many small objects and few cycles; by default the collector walks them often.
    gc.freeze()
    gc.set_threshold(10_000)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    healths = list[Health]()
    kafka, stopping = KafkaWatch(settings, healths), Stop()
    _running.extend(Service(settings, kafka, stopping) for _ in range(count))
    _unclaimed.extend(_running)
    healths += (service.health for service in _running)

    def stop(*_: object) -> None:
        for service in _running:
            service.told_to_stop = True
        stopping.set()

    def thread_died(death: threading.ExceptHookArgs) -> None:
        name = death.thread.name if death.thread else "a thread"
        log.error("%s has ended", name, exc_info=death.exc_value)
        for health in healths:
            health.failed(name, describe(death.exc_value or SystemExit()))

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    threading.excepthook = thread_died
    serve_probes(settings, healths)
    for name, job in {"the watch on Kafka": _watch, "the limit on draining": _limit_drain}.items():
        threading.Thread(target=job, args=(_running[0],), name=name, daemon=True).start()


def run_together(service: Service, loops: Sequence[Callable[[], None]]) -> None:
    """A thread each. The first failure stops the others, and is raised."""
    with ThreadPoolExecutor(len(loops)) as pool:
        running = [pool.submit(loop) for loop in loops]
        first, _ = wait(running, return_when=FIRST_EXCEPTION)
        service.stopping.set()
    for future in (*first, *running):
        future.result()


@contextmanager
def outlasting_servers() -> Iterator[None]:
    """Around a service. A loss in Kafka can make it fail before its watch has seen the loss."""
    try:
        yield
    except Exception as error:
        for service in _running:
            service.recover(error)
        raise


def _watch(service: Service) -> None:
    """Also while the service drains after a failure, which the loss may keep from ending."""
    logged, sound = dict[Health, str | None](), False
    while not service.told_to_stop:
        time.sleep(_WATCH_SECONDS if sound else _WATCH_SECONDS / 2)
        sound = service.kafka.check()
        if service.kafka.loss and not service.told_to_stop:
            service.start_over(service.kafka.loss)
        for health in (each.health for each in _running):
            standstill = None if health.away() or service.stopping.is_set() else health.standstill()
            if standstill and standstill != logged.get(health):
                log.warning("no progress: %s", standstill)
            logged[health] = standstill


def _limit_drain(service: Service) -> None:
    """Giving up is safe: no offset or position has moved past unfinished work."""
    service.stopping.wait()
    time.sleep(DRAIN_SECONDS)
    service.recover(TimeoutError())
    log.error("could not drain in %d s; the next start replays what is left", DRAIN_SECONDS)
    os._exit(1)
