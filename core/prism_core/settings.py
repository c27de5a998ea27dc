"""Every setting, read from the environment and checked before a command starts."""

import fcntl
import json
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
from solders.pubkey import Pubkey

from prism_core.chain import MAX_HEIGHT
from prism_core.errors import PrismError

STACK_FILE = "stack.json"
"""In PRISM_HOME while `prism up` runs: the variables for its servers, nodes and rules."""

DEMO_FOLDER = "demo"
"""The home of `prism demo`, inside PRISM_HOME."""

_EMPTY_MEANS_OFF = {"bench_log"}


def _url(*schemes: str) -> AfterValidator:
    def check(value: str) -> str:
        try:
            parts = urlsplit(value)
            valid = parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
        except ValueError:  # its message would quote the URL, which may hold a key
            valid = False
        if not valid:
            raise ValueError(f"must be a URL that starts with {' or '.join(schemes)}://")
        return parts.geturl()

    return AfterValidator(check)


def _database_url(value: str) -> str:
    url, found = re.subn(r"^postgres(ql)?(\+\w+)?://", "postgresql://", value, flags=re.IGNORECASE)
    if not found:
        raise ValueError("must be a URL that starts with postgresql:// or postgres://")
    return url


def _grpc_endpoint(value: str) -> str:
    """Providers often print a bare host:port."""
    if "://" in value:
        return value
    return f"http://{value}" if _is_loopback(f"//{value}") else f"https://{value}"


def _is_loopback(url: str) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", urlsplit(url).hostname or ""))


def _encrypted_unless_loopback(url: str) -> str:
    if url.startswith("http://") and not _is_loopback(url):
        raise ValueError("must use https unless the host is loopback")
    return url


def _brokers(value: str) -> str:
    brokers = [re.sub(r"^\w+://", "", item) for item in re.split(r"[,\s]+", value) if item]
    if not brokers or not all(re.fullmatch(r"([\w.-]+|\[[\w:]+\])(:\d{1,5})?", b) for b in brokers):
        raise ValueError("must be host:port, or several separated by commas")
    return ",".join(brokers)


def _addresses(value: str) -> str:
    """A pasted list may bring brackets and quotes along."""
    addresses = re.findall(r"[^\s,;\[\]'\"\ufeff\u200b]+", value)
    if not addresses:
        raise ValueError("holds no address; leave it unset to keep every transaction")
    for position, text in enumerate(addresses, 1):
        try:
            Pubkey.from_string(text)
        except ValueError:
            # Anything much longer than an address could be a private key.
            shown = repr(text) if len(text) <= 50 else f"entry {position}, {text[:4]!r}...,"
            raise ValueError(f"{shown} is not a Solana address") from None
    return ",".join(dict.fromkeys(addresses))


Lower = BeforeValidator(str.lower)
Port = Annotated[int, Field(ge=0, le=65535)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Height = Annotated[int, Field(ge=0, le=MAX_HEIGHT)]
Amount = Annotated[Decimal, Field(ge=0, le=10**30)]
DatabaseUrl = Annotated[str, AfterValidator(_database_url)]
GrpcUrl = Annotated[
    str,
    BeforeValidator(_grpc_endpoint),
    _url("https", "http"),
    AfterValidator(_encrypted_unless_loopback),
]


class Settings(BaseSettings):
    """Each field is the environment variable of the same name; see docs/configuration.md."""

    model_config = SettingsConfigDict(frozen=True, hide_input_in_errors=True)

    stream_mode: Annotated[Literal["websocket", "grpc", "poll", "none"], Lower] = "websocket"
    rpc_ws_endpoint: Annotated[str, _url("wss", "ws")] = "wss://api.mainnet-beta.solana.com"
    rpc_http_endpoint: Annotated[str, _url("https", "http")] | None = None
    grpc_endpoint: GrpcUrl | None = None
    x_token: Annotated[str, Field(pattern=r"^[ -~]+$")] | None = Field(None, repr=False)
    start_slot: Height | None = None
    rpc_concurrency: Annotated[int, Field(ge=1, le=64)] = 4
    reconnect_seconds: Seconds = 4
    stall_seconds: Seconds = 30

    evm_rpc_endpoint: Annotated[str, _url("wss", "ws", "https", "http")] | None = None
    evm_start_block: Height | None = None
    evm_large_transfer: Amount = Decimal(1)

    kafka_bootstrap_servers: Annotated[str, AfterValidator(_brokers)] | None = None
    topic_prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,100}$")] = "prism"
    kafka_partitions: Annotated[int, Field(ge=1, le=1000)] = 4
    kafka_session_seconds: Annotated[float, Field(ge=1, le=60)] = 10

    large_transfer_sol: Amount = Decimal(1)
    watch_addresses: Annotated[str, AfterValidator(_addresses)] | None = None
    dlq_max_ratio: Annotated[float, Field(ge=0, le=1)] = 0.1

    database_url: DatabaseUrl | None = Field(None, repr=False)
    database_read_url: DatabaseUrl | None = Field(None, repr=False)
    batch_size: Count = 200
    batch_timeout_ms: Count = 100
    account_batch_timeout_ms: Count = 2000
    partition_slots: Annotated[int, Field(ge=10, le=MAX_HEIGHT)] = 216_000

    api_host: str = "127.0.0.1"
    api_port: Port = 3000
    api_statement_timeout_ms: Count = 5000
    metrics_host: str = "127.0.0.1"
    metrics_port: Port = 9090
    liveness_seconds: Seconds = 120

    console_log: bool = True
    bench_log: str = "benchmark.log"
    bench_log_seconds: Seconds = 300
    prism_home: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] = Field(
        default_factory=lambda: user_data_path("prism")
    )

    @model_validator(mode="before")
    @classmethod
    def _as_people_type_them(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Env files leave quotes, spaces and carriage returns in; an empty value is unset."""
        tidy = {
            name: re.sub(r"^(['\"])(.*)\1$", r"\2", value.strip())
            if isinstance(value, str)
            else value
            for name, value in values.items()
        }
        return {name: v for name, v in tidy.items() if v != "" or name in _EMPTY_MEANS_OFF}

    @property
    def solana_http(self) -> str | None:
        """The endpoint for polling, gap repair and backfill."""
        if self.rpc_http_endpoint or self.stream_mode == "grpc":
            return self.rpc_http_endpoint
        return "http" + self.rpc_ws_endpoint.removeprefix("ws")

    @property
    def brokers(self) -> str:
        return self._required("kafka_bootstrap_servers", self.kafka_bootstrap_servers)

    @property
    def database(self) -> str:
        return self._required("database_url", self.database_url)

    def _required(self, name: str, value: str | None) -> str:
        if value is None:
            raise PrismError(
                f"{name.upper()} is not set, and no `prism up` is running in {self.prism_home}"
            )
        return value

    def with_local_stack(self) -> Self:
        """Fills in what a running `prism up` or demo uses, where the user sets nothing."""
        stack = running_stack(self.prism_home)
        if not (stack or self.database_url or self.kafka_bootstrap_servers):
            stack = running_stack(self.prism_home / DEMO_FOLDER)  # never mixed with real servers
        found: dict[str, Any] = {name.lower(): value for name, value in stack.items()}
        if "rpc_ws_endpoint" in self.model_fields_set:  # which implies an HTTP endpoint of its own
            found = {
                n: v for n, v in found.items() if n not in ("rpc_http_endpoint", "stream_mode")
            }
        return type(self)(**{name: found[name] for name in found.keys() - self.model_fields_set})


def running_stack(home: Path) -> dict[str, str]:
    """What STACK_FILE holds, or nothing: `prism up` locks it for as long as it lives."""
    try:
        with (home / STACK_FILE).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return dict(json.load(file))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        pass
    return {}


def load_settings() -> Settings:
    """The environment's settings, or a PrismError that names the first bad one."""
    try:
        return Settings()
    except ValidationError as invalid:
        error = invalid.errors()[0]
        message = error["msg"].removeprefix("Value error, ")
        where = f"{str(error['loc'][0]).upper()}: " if error["loc"] else ""
        raise PrismError(where + message) from None
