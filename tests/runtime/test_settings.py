import json
import logging
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from prism_core import topics
from prism_core.consumer import consume
from prism_core.errors import PrismError
from prism_runtime.logs import configure_logging, describe
from prism_runtime.settings import Settings, find_settings, load_settings
from prism_runtime.settings.stack_file import DEMO_FOLDER, STACK_FILE, published
from tests.support.key_shapes import SECRETS, pieces_of
from tests.support.stack import PRISM


@pytest.fixture
def load(monkeypatch):
    def with_environment(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return load_settings()

    return with_environment


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("STREAM_MODE", " GRPC\r", "grpc"),
        ("STREAM_MODE", "", "websocket"),
        ("CONSOLE_LOG", "0", False),
        ("CONSOLE_LOG", '"False"', False),
        ("LARGE_TRANSFER_SOL", "0.1", Decimal("0.1")),
        ("START_SLOT", "361_774_429", 361774429),
        ("DATABASE_URL", "'postgres://u@db/x'", "postgresql://u@db/x"),
        ("KAFKA_BOOTSTRAP_SERVERS", "PLAINTEXT://a:1, b:2,", "a:1,b:2"),
        ("GRPC_ENDPOINT", "node.example:443", "https://node.example:443"),
        ("GRPC_ENDPOINT", "localhost:10000", "http://localhost:10000"),
    ],
)
def test_a_setting_as_people_type_it_works_like_a_clean_one(load, name, typed, value):
    assert getattr(load(**{name: typed}), name.lower()) == value


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("STREAM_MODE", "carrier-pigeon"),
        ("API_PORT", "65536"),
        ("BATCH_SIZE", "0"),
        ("LARGE_TRANSFER_SOL", "NaN"),
        ("LARGE_TRANSFER_SOL", "-1"),
        ("RPC_WS_ENDPOINT", "https://node.example/?api-key=hunter2222"),
        ("GRPC_ENDPOINT", "wss://node.example"),
        ("DATABASE_URL", "mysql://u:hunter2222@db/x"),
        ("TOPIC_PREFIX", "a b"),
        ("DATABASE_URL", "postgres://me:p@hunter2222@db/x"),
        ("DATABASE_URL", "postgres://me:hunter2222/x@db/x"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(load, name, typed):
    with pytest.raises(PrismError, match=f"^{name}: ") as refusal:
        load(**{name: typed})
    assert "hunter2222" not in str(refusal.value)


def test_a_bad_setting_ends_a_command_with_one_line(monkeypatch):
    monkeypatch.setenv("BATCH_SIZE", "many")
    ended = subprocess.run([*PRISM, "writer"], capture_output=True, text=True)
    assert ended.returncode == 1
    assert ended.stderr.startswith("prism: BATCH_SIZE: ")
    assert ended.stderr.count("\n") == 1


def test_the_http_endpoint_follows_the_websocket_one_except_in_grpc_mode(load):
    assert load(RPC_WS_ENDPOINT="wss://node.example/k").solana_http == ["https://node.example/k"]
    assert load(STREAM_MODE="grpc").solana_http == []


def test_secrets_reach_neither_logs_nor_errors(load, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    settings = load(
        X_TOKEN="token-secret",
        DATABASE_URL="postgres://u:pass%40secret@db/x",
        RPC_WS_ENDPOINT="wss://node.example/secret-in-the-path?api-key=query-secret",
    )
    configure_logging(settings, "test")
    error = OSError(f"{settings.x_token} pass@secret {settings.database} {settings.solana_http}")
    logging.getLogger("prism_core").error("failed: %s", error, exc_info=error)

    for text in (capsys.readouterr().err, describe(error)):
        assert "node.example" in text
        assert "secret" not in text


@pytest.mark.parametrize("secret", SECRETS.values(), ids=SECRETS)
def test_a_private_key_among_the_addresses_is_refused_and_not_repeated(secret):
    with pytest.raises(PrismError, match="private key") as refusal:
        load_settings(watch_addresses=secret)
    assert not pieces_of(secret, str(refusal.value))


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in page] == []


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PRISM_HOME", str(tmp_path))
    return tmp_path


def test_a_stack_file_that_nobody_holds_is_ignored(home):
    (home / STACK_FILE).write_text(json.dumps({"DATABASE_URL": "postgresql://gone/db"}))
    assert find_settings().database_url is None


def test_a_stacks_credentials_go_only_to_its_own_brokers(home, monkeypatch):
    stack = {
        "KAFKA_BOOTSTRAP_SERVERS": "127.0.0.1:1",
        "KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
        "KAFKA_SASL_MECHANISM": "PLAIN",
        "KAFKA_SASL_USERNAME": "prism",
        "KAFKA_SASL_PASSWORD": "hunter2222",
    }
    with published(home, stack):
        for brokers, password in (("", "hunter2222"), ("127.0.0.1:1", "hunter2222"), ("x", None)):
            monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", brokers)
            assert find_settings().kafka_sasl_password == password
        monkeypatch.delenv("KAFKA_BOOTSTRAP_SERVERS")
        monkeypatch.setenv("KAFKA_SECURITY_PROTOCOL", "PLAINTEXT")  # the default, written out
        assert find_settings().kafka_sasl_password == "hunter2222"


def test_a_stacks_token_goes_only_to_its_own_provider(home, monkeypatch):
    with published(home, {"GRPC_ENDPOINT": "http://127.0.0.1:1", "X_TOKEN": "hunter2222"}):
        assert find_settings().x_token == "hunter2222"
        monkeypatch.setenv("GRPC_ENDPOINT", "http://127.0.0.1:2")
        assert find_settings().x_token is None


def test_a_consumer_ignores_its_own_programs_variables(home, monkeypatch):
    theirs = {"LOG_FORMAT": "%(message)s", "API_PORT": "tcp://10.0.0.1:80", "DATABASE_URL": "a.db"}
    for name, value in theirs.items():
        monkeypatch.setenv(name, value)
    with published(home, {"TOPIC_PREFIX": "ours"}), pytest.raises(ValueError, match="Prism's own"):
        consume(topics.MEMO, group="ours.refractor")


def test_the_demos_own_servers_still_lead_to_its_nodes_and_no_others_do(tmp_path, monkeypatch):
    (home := tmp_path / DEMO_FOLDER).mkdir()
    servers = {
        "DATABASE_URL": "postgresql://127.0.0.1:1/x",
        "KAFKA_BOOTSTRAP_SERVERS": "127.0.0.1:2",
    }
    for name, value in (servers | {"PRISM_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    with published(home, servers | {"RPC_HTTP_ENDPOINT": "http://127.0.0.1:3"}):
        assert find_settings().rpc_http_endpoint == "http://127.0.0.1:3"
        monkeypatch.setenv("DATABASE_URL", "postgresql://127.0.0.1:1/real")
        assert find_settings().rpc_http_endpoint != "http://127.0.0.1:3"
