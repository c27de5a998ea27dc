"""Every setting, read from the environment and checked before a command starts."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_data_path
from pydantic import AfterValidator, Field, ValidationError, model_validator
from pydantic_settings import SettingsConfigDict

from prism_core.chain import MAX_HEIGHT
from prism_core.errors import PrismError
from prism_runtime.settings.api_access import ApiAccess
from prism_runtime.settings.kafka_security import KafkaSecurity
from prism_runtime.settings.kinds import (
    Addresses,
    Amount,
    Brokers,
    Contracts,
    Count,
    DatabaseUrl,
    Height,
    Limit,
    Lower,
    Port,
    Seconds,
)
from prism_runtime.settings.reach import check_hosts
from prism_runtime.settings.sources import Sources
from prism_runtime.settings.stack_file import DEMO_API, DEMO_FOLDER, running_stack

_EMPTY_MEANS_OFF = {"bench_log"}


class Settings(Sources, KafkaSecurity, ApiAccess):
    """Each field is the environment variable of the same name; see docs/configuration.md."""

    model_config = SettingsConfigDict(frozen=True, hide_input_in_errors=True)

    kafka_bootstrap_servers: Brokers | None = None
    topic_prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,100}$")] = "prism"
    kafka_partitions: Annotated[int, Field(ge=1, le=1000)] = 4
    kafka_replication_factor: Annotated[int, Field(ge=1, le=100)] | None = None
    kafka_retention_days: Limit | None = None
    kafka_retention_gb: Limit | None = None
    kafka_compression: Annotated[Literal["lz4", "gzip", "snappy", "zstd", "none"], Lower] = "lz4"
    kafka_session_seconds: Annotated[float, Field(ge=1, le=60)] = 10

    large_transfer_sol: Amount = Decimal(1)
    evm_large_transfer: Amount = Decimal(1)
    watch_addresses: Addresses | None = None
    index_scope: Annotated[Literal["all", "watched"], Lower] | None = None
    balance_changes: Annotated[Literal["watched", "all", "none"], Lower] = "watched"
    dlq_max_ratio: Annotated[float, Field(ge=0, le=1)] = 0.1

    database_url: DatabaseUrl | None = Field(None, repr=False)
    database_read_url: DatabaseUrl | None = Field(None, repr=False)
    batch_size: Count = 200
    batch_timeout_ms: Count = 100
    account_batch_timeout_ms: Count = 2000
    partition_slots: Annotated[int, Field(ge=10, le=MAX_HEIGHT)] | None = None
    retention_days: Limit = 0
    retention_slots: Height = 0
    retention_gb: Limit = 0
    wallet_retention_days: Limit = 0
    fold_after_hours: Limit = 24
    min_free_gb: Limit = 2

    reconcile_rate: Annotated[float, Field(gt=0, le=1000)] = 2
    reconcile_tokens: Contracts | None = None

    webhook_private_hosts: Annotated[str, AfterValidator(check_hosts)] | None = None
    event_retention_days: Limit = 30

    api_host: str = "127.0.0.1"
    api_port: Port = 3000
    api_statement_timeout_ms: Count = 5000
    metrics_host: str = "127.0.0.1"
    metrics_port: Port = 9090
    liveness_seconds: Seconds = 120

    log_format: Annotated[Literal["text", "json"], Lower] = "text"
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
        given = {name: v for name, v in tidy.items() if v != "" or name in _EMPTY_MEANS_OFF}
        by_address = str(given.get("follow")).lower() == "wallets"
        if by_address and str(given.setdefault("index_scope", "watched")).lower() == "all":
            raise ValueError("INDEX_SCOPE=all needs whole blocks, and FOLLOW=wallets gets none")
        return given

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


def load_settings(**given: Any) -> Settings:
    """The environment's settings, or a PrismError that names the first bad one."""
    try:
        return Settings(**given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        message = error["msg"].removeprefix("Value error, ")
        where = f"{str(error['loc'][0]).upper()}: " if error["loc"] else ""
        raise PrismError(where + message) from None


def find_settings(only: str = "") -> Settings:
    """Those, with what a running `prism up` or demo uses where the user sets nothing.

    A setting whose name does not start with the pattern `only` is not read at all.
    """
    unread = {name: "" for name in Settings.model_fields if not re.match(only, name)}
    own = load_settings(**unread)
    stack = running_stack(own.prism_home)
    if not stack:  # the demo is never mixed with real servers, but `prism env` names its own
        demo = running_stack(own.prism_home / DEMO_FOLDER)
        given = {
            "DATABASE_URL": own.database_url,
            "KAFKA_BOOTSTRAP_SERVERS": own.kafka_bootstrap_servers,
        }
        stack = demo if all(value in (None, demo.get(n)) for n, value in given.items()) else {}
    found = {name.lower(): value for name, value in stack.items() if name != DEMO_API}
    chosen, security = set(own.model_fields_set), KafkaSecurity.model_fields.keys()
    if "rpc_ws_endpoint" in chosen:  # which implies an HTTP endpoint of its own
        chosen |= {"rpc_http_endpoint", "stream_mode"}
    if "grpc_endpoint" in chosen:  # the stack's token goes to no other provider
        chosen.add("x_token")
    same_brokers = own.kafka_bootstrap_servers in (None, stack.get("KAFKA_BOOTSTRAP_SERVERS"))
    if same_brokers and own.kafka_security_protocol == "PLAINTEXT":
        chosen -= security
    else:
        chosen |= security  # the stack's credentials go to no other broker
    return load_settings(**{name: found[name] for name in found.keys() - chosen} | unread)
