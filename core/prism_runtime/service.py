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

DRAIN_SECONDS = 20
_OPEN_FILES = 2**14  # each webhook has its own connections

_running: list["Service"] = []

log = logging.getLogger(__name__)


class Stop(threading.Event):
    """Also wakes whoever waits for something else."""

    def __init__(self) -> None:
        super().__init__()
        self.followers: set[threading.Event] = set()

    def set(self) -> None:
        super().set()
        for follower in list(self.followers):
            follower.set()


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.health = settings, Health(settings.liveness_seconds)
        self.kafka = KafkaWatch(settings, self.health)
        self.stopping = Stop()
        """Set on a signal, and when one of its loops has failed."""
        self.told_to_stop = False

    def stop(self, *_: object) -> None:
        self.told_to_stop = True
        self.stopping.set()

    def wait(self, woken: threading.Event, seconds: float) -> bool:
        """Returns whether it was woken, and not for stopping. It can then be woken again."""
        self.stopping.followers.add(woken)
        was_set = not self.stopping.is_set() and woken.wait(seconds)
        woken.clear()
        return was_set and not self.stopping.is_set()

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
    # Batches hold many small objects and few cycles; by default the collector walks them often.
    gc.freeze()
    gc.set_threshold(10_000)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    _running.append(service := Service(settings))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, service.stop)

    def thread_died(death: threading.ExceptHookArgs) -> None:
        name = death.thread.name if death.thread else "a thread"
        log.error("%s has ended", name, exc_info=death.exc_value)
        service.health.failed(name, describe(death.exc_value or SystemExit()))

    threading.excepthook = thread_died
    serve_probes(settings, service.health)
    delays = OUTAGE.delays()
    while await_kafka and not service.kafka.check():
        if service.stopping.wait(next(delays)):
            raise SystemExit(0)
    for name, job in {"the watch on Kafka": _watch, "the limit on draining": _limit_drain}.items():
        threading.Thread(target=job, args=(service,), name=name, daemon=True).start()
    return service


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
    health, logged = service.health, None
    while not service.told_to_stop:
        time.sleep(2)
        service.kafka.check()
        if service.kafka.loss and not service.told_to_stop:
            service.start_over(service.kafka.loss)
        standstill = None if health.away() or service.stopping.is_set() else health.standstill()
        if standstill and standstill != logged:
            log.warning("no progress: %s", standstill)
        logged = standstill


def _limit_drain(service: Service) -> None:
    """Giving up is safe: no offset or position has moved past unfinished work."""
    service.stopping.wait()
    time.sleep(DRAIN_SECONDS)
    service.recover(TimeoutError())
    log.error("could not drain in %d s; the next start replays what is left", DRAIN_SECONDS)
    os._exit(1)
