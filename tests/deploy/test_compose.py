"""docker-compose.yml as Compose resolves it, checked without a Docker engine."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import pytest
import typer.main
import yaml
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from psycopg.conninfo import make_conninfo

from prism_cli.main import app
from prism_core.errors import PrismError
from prism_dev.local.kafka import LocalKafka
from prism_dev.local.ports import free_port
from prism_dev.local.postgres import LocalPostgres
from prism_dev.local.programs import postgres_bin
from prism_dev.local.unprivileged import owner_of
from prism_runtime.kafka.clients import client_config
from prism_runtime.service import DRAIN_SECONDS
from prism_runtime.settings import Settings, load_settings
from prism_runtime.settings.kafka_security import KafkaSecurity
from tests.support.tools import require
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
SERVICES = {"ingest", "refractor", "writer", "history", "reconciler", "notifier", "api"}
NAMES = {name.upper() for name in Settings.model_fields}
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
IMAGE_ENV = dict(
    re.findall(r'(\w+)="?([^\s"]*)', (ROOT / "Dockerfile").read_text().split("ENV")[1])
)


PASSWORDS = {f"{name}_PASSWORD": f"{name}-secret" for name in ("KAFKA", "POSTGRES", "GRAFANA")}


def compose(*flags, env_file=None, **env):
    """The services of a profile. The developer's own .env and environment stay out."""
    env_file, env = (env_file, env) if env_file else (os.devnull, PASSWORDS | env)
    command = [require("docker-compose"), "--env-file", env_file, *flags, "config", "--format=json"]
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return json.loads(result.stdout)["services"]


def make_passwords(folder):
    subprocess.run(["sh", ROOT / "deploy/compose/passwords.sh"], cwd=folder, check=True)
    return (folder / ".env").read_text()


def variables(service):
    return {name: v for name, v in service.get("environment", {}).items() if v is not None}


def settings_of(service):
    with patch.dict(os.environ, IMAGE_ENV | variables(service), clear=True):
        return load_settings()


def options_of(service):
    name, *arguments = service["command"]
    return typer.main.get_command(app).commands[name].make_context(name, arguments).params


def seconds(duration):
    parts = re.findall(r"(\d+)([ms])", duration)
    return sum(int(number) * {"m": 60, "s": 1}[unit] for number, unit in parts)


@pytest.fixture(scope="module")
def services():
    return compose("--profile", "*")


def test_a_profile_runs_either_the_real_services_or_the_demo():
    shared = {"kafka", "postgres", "grafana"}
    live = shared | SERVICES | {"migrate", "prometheus"}
    demo = shared | {"demo", "simulator", "demo-prometheus"}
    assert compose().keys() == compose("--profile", "live").keys() == live
    assert compose("--profile", "demo").keys() == compose(COMPOSE_PROFILES="demo").keys() == demo


def test_a_new_image_replaces_every_service_and_none_starts_before_the_migration(services):
    """Compose stops each container whose image has changed before it starts any."""
    for name in SERVICES:
        assert services[name]["image"] == services["migrate"]["image"]
        waits = services[name]["depends_on"]["migrate"]
        assert (waits["condition"], waits["required"]) == ("service_completed_successfully", True)


def test_each_prism_container_has_a_real_command_and_valid_finite_settings(services):
    ours = {name: service for name, service in services.items() if service["image"] == "prism"}
    assert ours.keys() == SERVICES | {"migrate", "demo", "simulator"}
    assert IMAGE_ENV.keys() - NAMES == {"PATH", "PYTHONUNBUFFERED"}
    for name, service in ours.items():
        options_of(service)
        assert service["read_only"] and service["tmpfs"] == ["/tmp"]
        assert seconds(service["stop_grace_period"]) > DRAIN_SECONDS
        if name != "simulator":
            assert service["environment"].keys() - NAMES == {"PGPASSWORD"}
            found = settings_of(service)
            assert (found.retention_days, found.retention_gb, found.partition_slots) == (
                7,
                20,
                None,
            )
            assert (found.kafka_retention_days, found.kafka_retention_gb) == (7, 2)
            assert (
                f"//{found.brokers}," in variables(services["kafka"])["KAFKA_ADVERTISED_LISTENERS"]
            )
            assert (found.api_host, found.metrics_host, found.bench_log) == ("0.0.0.0",) * 2 + ("",)


def test_every_setting_is_passed_on_unless_the_file_decides_it():
    found = compose(**dict.fromkeys(NAMES, "1234"))
    given = found["refractor"]["environment"]
    rules = {"WATCH_ADDRESSES", "LARGE_TRANSFER_SOL", "EVM_LARGE_TRANSFER"}
    rules |= {"INDEX_SCOPE", "BALANCE_CHANGES"}
    assert found["writer"]["environment"] == {n: v for n, v in given.items() if n not in rules}
    withheld = {name for name in NAMES if given.get(name) != "1234"}
    servers = {"DATABASE_URL", "DATABASE_READ_URL", "KAFKA_BOOTSTRAP_SERVERS"}
    servers |= {"KAFKA_REPLICATION_FACTOR", *map(str.upper, KafkaSecurity.model_fields)}
    listening = {"API_HOST", "API_PORT", "METRICS_HOST", "METRICS_PORT"}
    files = {"BENCH_LOG", "BENCH_LOG_SECONDS", "PRISM_HOME", "MIN_FREE_GB"}
    assert withheld == servers | listening | files | {"ADMIN_KEYS"}
    assert found["api"]["environment"] == found["writer"]["environment"] | {"ADMIN_KEYS": "1234"}


def test_a_users_settings_reach_the_real_services_and_never_the_demo(tmp_path):
    (tmp_path / ".env").write_text(
        "RPC_WS_ENDPOINT=wss://node.example/?key=a&b\nX_TOKEN='se$ret'\nSTART_SLOT=400000000\n"
        "EVM_RPC_ENDPOINT=https://evm.example\nRETENTION_GB=0\nPOSTGRES_PASSWORD=p@ss/word"
    )
    make_passwords(tmp_path)
    found = compose(
        "--profile", "*", env_file=tmp_path / ".env", STREAM_MODE="Poll", START_SLOT="7"
    )
    real, demo = settings_of(found["ingest"]), settings_of(found["demo"])
    assert (real.stream_mode, real.start_slot, real.retention_gb) == ("poll", 7, 0)
    assert real.solana_http == ["https://node.example/?key=a&b"]
    assert variables(found["api"])["PGPASSWORD"] == "p@ss/word"
    assert variables(found["postgres"])["POSTGRES_PASSWORD"] == "p@ss/word"

    node = options_of(found["simulator"])
    assert found["simulator"]["network_mode"] == "service:demo"
    urls = demo.rpc_ws_endpoint, *demo.solana_http, demo.grpc_endpoint, demo.evm_rpc_endpoint
    ports = node["port"], node["port"], node["grpc_port"], node["evm_port"]
    assert [urlsplit(url).netloc for url in urls] == [f"127.0.0.1:{port}" for port in ports]
    assert (demo.x_token, demo.start_slot) == (None, None)
    assert demo.database != real.database and demo.topic_prefix != real.topic_prefix
    created = (ROOT / "deploy/compose/demo.sql").read_text()
    assert created == f"CREATE DATABASE {urlsplit(demo.database).path[1:]};\n"


def test_no_password_has_a_default_and_those_made_are_random_private_and_kept(tmp_path):
    for name in PASSWORDS:
        with pytest.raises(AssertionError, match="run make passwords"):
            compose(**{name: ""})
    made = make_passwords(tmp_path)
    assert make_passwords(tmp_path) == made
    assert len(set(re.findall(r"=([0-9a-f]{40})\n", made))) == 4
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    found = compose("--profile", "*", env_file=tmp_path / ".env")
    for name in ("api", "demo"):
        assert f"ADMIN_KEYS={settings_of(found[name]).admin_keys}\n" in made


def test_kafkas_settings_let_in_only_the_services_password(services, tmp_path):
    ports = {port: str(free_port()) for port in ("19092", "9093")}
    properties = {}
    kafka = LocalKafka(tmp_path, properties)
    ports["9092"] = kafka.address.split(":")[1]
    for name, value in variables(services["kafka"]).items():  # as the image turns them
        if name.startswith("KAFKA_") and name != "KAFKA_LOG_DIRS":
            moved = re.sub(r"(//|@)[\w.]*:(\d+)", lambda m: f"{m[1]}127.0.0.1:{ports[m[2]]}", value)
            properties[name.removeprefix("KAFKA_").lower().replace("_", ".")] = moved
    login = client_config(settings_of(services["writer"]))

    def answers(port, config):
        admin = AdminClient(config | {"bootstrap.servers": f"127.0.0.1:{ports[port]}"})
        with suppress(KafkaException):
            return admin.list_topics(timeout=2).brokers

    kafka._answers = lambda: answers("9092", login)
    try:
        kafka.start()
        assert answers("19092", login)
        assert not answers("19092", {}) and not answers("9092", {})
    finally:
        kafka.kill()


def test_an_existing_postgres_volume_takes_the_new_password(tmp_path):
    server, password = LocalPostgres(tmp_path, {"fsync": "off"}), "it's $new \\n"
    server.start()
    server.kill()
    (tools := tmp_path / "postgres/cluster/tools").mkdir()  # stand-ins for two of the image's
    for name, body in {"gosu": 'shift; exec "$@"', "docker-entrypoint.sh": 'echo "$@"'}.items():
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    with owner_of(tools.parent) as owner:
        (owner.folder / "data/postmaster.pid").unlink()
        env = {"PGDATA": owner.folder / "data", "POSTGRES_PASSWORD": password}
        env["PATH"] = f"{owner.folder}/tools:{postgres_bin(None)}:{os.defpath}"
        command = ["sh", "-c", (ROOT / "deploy/compose/postgres.sh").read_text(), "sh", "postgres"]
        options = {"env": env, "cwd": "/", "pass_fds": owner.descriptors, **owner.options}
        assert subprocess.check_output(command, **options) == b"postgres\n"
    with pytest.raises(PrismError, match="refuses"):
        server.start()
    server.url = make_conninfo(server.url, password=password)
    server.start()
    server.stop()


def test_ports_stay_on_loopback_logs_are_bounded_and_mounted_files_exist(services):
    published = {}
    for name, service in services.items():
        assert service["logging"]["options"]["max-size"]
        assert "test" in service["healthcheck"] or name in ("migrate", "simulator")
        for port in service.get("ports", []):
            published.setdefault(f"{port['host_ip']}:{port['published']}", set()).add(name)
        for mount in service.get("volumes", []):
            if mount["type"] == "bind":
                assert Path(mount["source"]).is_file() and mount["read_only"]
    assert published == {
        "127.0.0.1:3000": {"api", "demo"},
        "127.0.0.1:3001": {"grafana"},
        "127.0.0.1:5432": {"postgres"},
        "127.0.0.1:9091": {"prometheus", "demo-prometheus"},
        "127.0.0.1:9092": {"kafka"},
    }


def test_prometheus_scrapes_each_service_where_it_listens(services):
    config = yaml.safe_load((ROOT / "deploy/compose/prometheus.yml").read_text())
    (job,) = config["scrape_configs"]
    targets = {entry["labels"]["service"]: entry["targets"] for entry in job["static_configs"]}
    assert targets == {n: [f"{n}:{settings_of(services[n]).metrics_port}"] for n in SERVICES}


def test_the_health_check_passes_only_on_a_ready_service(services, stack):
    (test,) = {tuple(services[name]["healthcheck"]["test"]) for name in SERVICES | {"demo"}}

    def check(port):
        env = {"PATH": PATH, "METRICS_PORT": str(port)}
        return subprocess.run(test[1:], env=env, capture_output=True, text=True)

    writer = stack.start(*services["writer"]["command"]).wait_ready()
    port = urlsplit(writer.url).port
    assert check(port).returncode == 0
    assert writer.stop() == 0
    assert check(port).returncode == 1

    waiting = stack.start("writer", TOPIC_PREFIX="not-migrated")
    waiting.wait_output("prism migrate")
    refused = check(urlsplit(waiting.url).port)
    assert refused.returncode == 1 and "Kafka is unavailable" in refused.stdout


def test_the_demos_chain_goes_on_from_where_it_stopped(services, tmp_path):
    command, age = services["simulator"]["command"], tmp_path / "chain-age"

    def run_until_saved():
        """The slot at which the chain starts."""
        before = age.exists() and age.read_text()
        with subprocess.Popen(
            ["prism", *command, "--port=0", "--grpc-port=0", "--evm-port=0", "--tps=0"],
            cwd=tmp_path,
            env={"PATH": PATH},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as node:
            try:
                slot = int(re.search(r"at slot (\d+)", node.stdout.readline())[1])
                wait_for(lambda: age.exists() and age.read_text() != before, "the chain's age")
            finally:
                os.killpg(node.pid, signal.SIGKILL)
        return slot

    first = run_until_saved()
    age.write_text(f"{int(age.read_text()) + 4000}\n")  # 10,000 slots
    assert first + 10_000 <= run_until_saved() < first + 11_000
    assert int(age.read_text()) > 4000


@pytest.mark.parametrize(
    "target", ["up", "down", "infra-up", "infra-down", "infra-clean", "infra-status", "infra-logs"]
)
def test_compose_knows_the_flags_of_each_make_target(target):
    command = ["make", "-nsf", "deploy/compose.mk", target, f"COMPOSE={require('docker-compose')}"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    first, line = printed.splitlines()
    assert first.endswith("passwords.sh")
    assert ("--volumes" in line) == (target == "infra-clean")
    subprocess.run(f"{line.strip()} --help", shell=True, capture_output=True, check=True)
