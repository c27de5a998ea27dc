"""What the services but the API all do around their own work."""

import gc
import logging
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NoReturn

from prism_core.errors import FatalError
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
_own = ContextVar["Service"]("service")
"""In a shared process, that of the thread."""

log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings, kafka: KafkaWatch) -> None:
        self.settings, self.health = settings, Health(settings.liveness_seconds)
        self.kafka, self.stopping = kafka, Stop()
        """Set on a signal, and when one of its loops has failed."""
        self.left_out = False
        """It has ended for good, and the others in its process go on."""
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
    service, delays = _own.get(None) or _host(settings, 1)[0], OUTAGE.delays()
    while await_kafka and not service.kafka.check():
        if service.stopping.wait(next(delays)):
            raise SystemExit(0)
    return service


def share_process(settings: Settings, runs: Mapping[str, Callable[[], None]]) -> None:
    """Runs services in a thread each. The end of one ends all, so that they are started again.

    An error that a restart cannot help stops only its own service, unless that is the first.
    """
    services = _host(settings, len(runs))

    def run(service: Service, name: str) -> None:
        _own.set(service)
        try:
            runs[name]()
        except FatalError as error:
            if service is services[0]:
                raise
            service.recover(error)
            log.error("%s ended with an error that a restart cannot help: %s", name, error)
            service.left_out = True
            service.stopping.set()
            service.health.ended(name, describe(error))
        finally:
            for each in () if service.left_out else services:
                each.stopping.set()

    run_together(services[0], [partial(run, *own) for own in zip(services, runs, strict=True)])


def _host(settings: Settings, count: int) -> list[Service]:
    """All that a process has once."""
    # Batches hold many small objects and few cycles; by default the collector walks them often.
    gc.freeze()
    gc.set_threshold(10_000)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    healths = list[Health]()
    kafka = KafkaWatch(settings, healths)
    _running.extend(Service(settings, kafka) for _ in range(count))
    healths += (service.health for service in _running)

    def stop(*_: object) -> None:
        for service in _running:
            service.told_to_stop = True
            service.stopping.set()

    def thread_died(death: threading.ExceptHookArgs) -> None:
        name = death.thread.name if death.thread else "a thread"
        log.error("%s has ended", name, exc_info=death.exc_value)
        for health in healths:
            health.failed(name, describe(death.exc_value or SystemExit()))

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    threading.excepthook = thread_died
    serve_probes(settings, healths)
    jobs = [("the watch on Kafka", _watch, _running[0])]
    jobs += [("the limit on draining", _limit_drain, service) for service in _running]
    for name, job, service in jobs:
        threading.Thread(target=job, args=(service,), name=name, daemon=True).start()
    return _running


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
    if service.left_out:
        return
    service.recover(TimeoutError())
    log.error("could not drain in %d s; the next start replays what is left", DRAIN_SECONDS)
    os._exit(1)
