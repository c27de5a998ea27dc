"""`prism up`: starts the servers and the services, watches them, and stops them in order."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from confluent_kafka import KafkaException

from prism_core import topics
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import Report
from prism_dev.local.child import Child, MergedMetrics
from prism_dev.local.disk import DiskGuard, Reserve, local_limits
from prism_dev.local.files import locked, private_folder
from prism_dev.local.kafka import LocalKafka
from prism_dev.local.ports import LOOPBACK, public_port
from prism_dev.local.postgres import LocalPostgres
from prism_dev.local.process import Member
from prism_dev.local.supervisor import Supervisor
from prism_domain.watchlist.control import ControlLog
from prism_ops import untraced
from prism_ops.doctor.capacity import warnings_at_start
from prism_runtime.benchlog import start_bench_log
from prism_runtime.health import SILENT_SECONDS, Health
from prism_runtime.kafka.clients import Publisher
from prism_runtime.kafka.lag import lag
from prism_runtime.logs import configure_logging
from prism_runtime.probes import serve_probes
from prism_runtime.reporting import Reporter
from prism_runtime.settings import Settings
from prism_runtime.settings.endpoints import local_url
from prism_runtime.settings.kafka_security import KafkaSecurity
from prism_runtime.settings.stack_file import DEMO_API, published

CATCH_UP_SECONDS = 10
# `prism verify` and `prism doctor` in another shell must ask the same nodes.
_SHARED = (
    "FOLLOW",
    "STREAM_MODE",
    "GRPC_ENDPOINT",
    "X_TOKEN",
    "RPC_WS_ENDPOINT",
    "RPC_HTTP_ENDPOINT",
    "EVM_RPC_ENDPOINT",
    "EVM_TRACES",
    "RPC_RATE_LIMIT",
    "PAY_BASE_URL",
)

log = logging.getLogger(__name__)


def run(
    settings: Settings,
    sources: Sequence[Child] = (),
    note: str = "",
    demo_tables: bool = False,
    demo: bool = False,
) -> None:
    """Returns after a signal. `sources` run beside the services, and `note` joins the banner.

    `demo` says that the nodes are the simulator's, which can be told to pay an invoice.
    """
    if settings.stream_mode == "grpc" and not settings.grpc_endpoint:
        raise PrismError("GRPC_ENDPOINT is not set, and STREAM_MODE=grpc needs it")
    if demo:
        from prism_dev.local import demo_invoices

        demo_invoices.require_simulator(settings)
    own_kafka, limits = not settings.kafka_bootstrap_servers, local_limits(settings)
    if own_kafka and settings.kafka_security_protocol != "PLAINTEXT":
        raise PrismError(
            "KAFKA_SECURITY_PROTOCOL is set for a Kafka that KAFKA_BOOTSTRAP_SERVERS does not name"
        )
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        _interrupt_on_signals()
        cleanup.enter_context(_own(settings.prism_home))
        ports = {
            "api_port": public_port(settings, "api_port", settings.api_host),
            "metrics_port": public_port(settings, "metrics_port", settings.metrics_host),
        }
        settings, servers = _start_servers(settings.model_copy(update=ports | limits), cleanup)
        configure_logging(settings, "up")  # now with the local passwords among the secrets
        stack = {
            "DATABASE_URL": settings.database,
            "KAFKA_BOOTSTRAP_SERVERS": settings.brokers,
            "TOPIC_PREFIX": settings.topic_prefix,
        }
        if settings.partition_slots:
            stack["PARTITION_SLOTS"] = str(settings.partition_slots)
        shared = {name: value for name, value in os.environ.items() if name.upper() in _SHARED}
        security = settings.model_dump(include=set(KafkaSecurity.model_fields), exclude_unset=True)
        stack |= {name.upper(): str(value) for name, value in security.items()}
        shared["API_PORT"] = str(settings.api_port)  # for the links that `prism invoice` gives
        # Never in the file: a writer of another database could pick the limits up from there.
        limited = {name.upper(): str(value) for name, value in limits.items()}
        migration = Child("migrate", ["migrate", *["--set-retention"] * own_kafka], stack | limited)
        migration.run()
        ControlLog(settings).announce(Publisher(settings))  # before ingest stamps its first block
        if demo or demo_tables:
            from prism_dev.local.demo_tables import add_demo_tables

            add_demo_tables(settings)
        if demo:
            demo_invoices.add_demo_pool(settings)
            cleanup.enter_context(demo_invoices.demo_webhook(settings))
            stack["WEBHOOK_PRIVATE_HOSTS"] = f"{settings.webhook_private_hosts or ''} {LOOPBACK}"
            shared[DEMO_API] = local_url(settings.api_host, settings.api_port)
            note += demo_invoices.HOW_TO_TRY
        cleanup.enter_context(published(settings.prism_home, shared | stack))

        services = _services(settings, stack | limited, demo)
        feeds = [child for child in services if child.feeds]
        supervisor = Supervisor([*servers, *sources, *services], settings.liveness_seconds)
        disk = DiskGuard(settings, feeds, servers, supervisor)
        health, metrics = _ServicesHealth(services, disk), MergedMetrics(services)
        serve_probes(settings, [health], metrics)
        start_bench_log(settings, metrics)
        cleanup.callback(_drain, settings, services, sources)
        for child in (*sources, *services):
            child.start()
        threading.Thread(target=_report, args=(settings, disk), daemon=True).start()
        prepared = [server.pid for server in servers]
        while True:
            if servers:
                disk.check()
            supervisor.check()
            if (running := [server.pid for server in servers]) != prepared and all(running):
                with suppress(PrismError):
                    migration.run()  # one may have come back empty
                    prepared = running
            # Not ingest: its node may be away, while the rest can already import and serve.
            if not health.started and all(c.feeds or c.probe("/ready") == 200 for c in services):
                health.started = True
                warnings = (*untraced.by_nodes(settings), *warnings_at_start(settings))
                lines = "".join(f"{sentence}\n" for sentence in warnings)
                print(banner(settings, note, own_kafka) + lines, flush=True)
            time.sleep(0.5)


def _report(settings: Settings, disk: DiskGuard) -> None:
    """While there is a problem, and until its last report has gone stale."""
    reporter, until = Reporter(settings, "machine"), 0.0
    while True:
        if problem := disk.problem:
            until = time.monotonic() + SILENT_SECONDS
        if time.monotonic() < until:
            reporter.tell([Report(problems=filter(None, [problem]))])
        time.sleep(1)


def _services(settings: Settings, stack: Mapping[str, str], demo: bool) -> list[Child]:
    """In the order of the data, which is the order in which they stop."""
    helpers, rest = ["history", "reconciler"], ["refractor", "writer", "notifier"]
    stack = {**stack, "API_PORT": str(settings.api_port)}
    url = local_url(settings.api_host, settings.api_port)
    api = [Child("api", ["api", "--demo"] if demo else ["api"], stack, probes=url)]
    if settings.follow == "wallets" and not demo:  # a process for each would be most of the cost
        feeds, others, api = _together(["ingest", *helpers]), _together(["api", *rest]), []
    else:
        chains = (family.name for family in settings.followed)
        feeds = {f"{c}-ingest".removeprefix("solana-"): ["ingest", "--chain", c] for c in chains}
        feeds, others = feeds | {n: [n] for n in helpers}, {name: [name] for name in rest}
    return [
        *(Child(name, feeds[name], stack, feeds=True) for name in feeds if settings.followed),
        *(Child(name, command, stack) for name, command in others.items()),
        *api,
    ]


def _together(names: list[str]) -> dict[str, list[str]]:
    return {"+".join(names): ["together", *names]}


class _ServicesHealth(Health):
    """Ready when every service is."""

    def __init__(self, services: Sequence[Child], disk: DiskGuard) -> None:
        super().__init__(float("inf"))
        self._services, self._disk = services, disk

    def unready(self) -> list[str]:
        return list(filter(None, [self._disk.problem, *(c.unready() for c in self._services)]))


def _start_servers(settings: Settings, cleanup: ExitStack) -> tuple[Settings, list[Member]]:
    servers: list[Member] = []
    found = {}
    if not settings.database_url:
        servers.append(postgres := LocalPostgres(settings.prism_home))
        found["database_url"] = postgres.url
    if not settings.kafka_bootstrap_servers:
        servers.append(kafka := LocalKafka(settings.prism_home, password=True))
        found |= {"kafka_bootstrap_servers": kafka.address, **kafka.security}
    if servers:
        Reserve(settings.prism_home).require_room()
    for server in servers:
        log.info("starting %s", server.name)
        cleanup.callback(server.stop)
        server.start()
    return settings.model_copy(update=found), servers


def _drain(settings: Settings, services: Sequence[Child], sources: Sequence[Child]) -> None:
    log.info("stopping; press Ctrl-C again to skip the drain")
    for child in (*(service for service in services if service.feeds), *sources):
        child.stop()
    if all(service.feeds or service.running for service in services):
        # In a thread, since a Kafka that is away would hold each call far past the limit.
        waiting = threading.Thread(target=_catch_up, args=(settings,), daemon=True)
        waiting.start()
        waiting.join(CATCH_UP_SECONDS)
    for child in services:
        child.stop()


def _catch_up(settings: Settings) -> None:
    """Only a courtesy: whatever is left stays in Kafka for the next start."""
    deadline = time.monotonic() + CATCH_UP_SECONDS
    raw = [topic for topic in topics.TOPICS if topic.kind == "raw"]
    with suppress(KafkaException, PrismError):
        for topic in (*raw, *topics.WRITTEN):
            while time.monotonic() < deadline and lag(settings, topic):
                time.sleep(0.2)


def _interrupt_on_signals() -> None:
    first: list[float] = []

    def interrupt(number: int, _frame: object) -> None:
        if not first:
            first.append(time.monotonic())
            raise KeyboardInterrupt
        # A wrapper such as make may pass on a signal that has already come.
        if number == signal.SIGINT and time.monotonic() - first[0] > 1:
            os._exit(130)  # the reaper ends the rest

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, interrupt)


@contextmanager
def _own(home: Path) -> Iterator[None]:
    with ExitStack() as held:
        refusal = f"Prism is already running in {home}; stop it, or set another PRISM_HOME"
        try:
            private_folder(home)
            held.enter_context(locked(home / "up.lock", 0, refusal))
        except OSError as error:
            raise PrismError(f"PRISM_HOME: cannot use {home}: {error.strerror}") from None
        yield


def banner(settings: Settings, note: str, own_kafka: bool) -> str:
    """What `prism up` prints once it is ready."""
    api = local_url(settings.api_host, settings.api_port)
    kept = [f"Tables   {_kept(settings, 'RETENTION_DAYS', 'RETENTION_SLOTS', 'RETENTION_GB')}"]
    kept += [f"Wallets  {_kept(settings, 'WALLET_RETENTION_DAYS')}"]
    if own_kafka:
        kept += [f"Topics   each {_kept(settings, 'KAFKA_RETENTION_DAYS', 'KAFKA_RETENTION_GB')}"]
    lines = (
        f"Web      {api}/",
        f"API      {api}/api/stats",
        f"Docs     {api}/docs",
        f"Metrics  {local_url(settings.metrics_host, settings.metrics_port)}/metrics",
        f"Data     {settings.prism_home}",
        *kept,
    )
    return (
        f"\nPrism is ready.{note}\n"
        + "".join(f"  {line}\n" for line in lines)
        + "`prism env` prints how to reach Kafka and PostgreSQL. Ctrl-C stops everything.\n"
    )


def _kept(settings: Settings, *names: str) -> str:
    values = {name: getattr(settings, name.lower()) for name in names}
    limits = " or ".join(f"{name}={value:.12g}" for name, value in values.items() if value)
    return f"drop old data at {limits} (0 lifts a limit)" if limits else "keep everything"
