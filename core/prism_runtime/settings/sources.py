"""The settings that say where blocks come from."""

import ssl
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings

from prism_core.family import (
    EVM_FAMILY,
    SOLANA_FAMILY,
    ChainFamily,
)
from prism_runtime.settings import endpoints
from prism_runtime.settings.endpoints import GrpcUrls, StartBlocks, urls_of
from prism_runtime.settings.kinds import Height, Limit, Lower, Seconds

Traces = bool | Literal["auto"]


def _traces(value: object) -> Traces:
    try:
        return "auto" if str(value).lower() == "auto" else TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError("must be auto, true or false") from None


def _authorities(path: Path) -> Path:
    try:
        ssl.create_default_context(cafile=(path := path.expanduser()))
    except OSError as error:
        raise ValueError(f"cannot read certificates from {path}: {error.strerror}") from None
    return path


class Sources(BaseSettings):
    follow: Annotated[Literal["chain", "wallets"], Lower] = "chain"
    stream_mode: Annotated[Literal["websocket", "grpc", "poll", "none"], Lower] = "websocket"
    rpc_ws_endpoint: Annotated[str, urls_of("wss", "ws")] = "wss://api.mainnet-beta.solana.com"
    rpc_http_endpoint: Annotated[str, urls_of("https", "http")] | None = None
    grpc_endpoint: GrpcUrls | None = None
    x_token: Annotated[str, Field(pattern=r"^[ -~]+$")] | None = Field(None, repr=False)
    grpc_ca_file: Annotated[Path, AfterValidator(_authorities)] | None = None
    grpc_compression: Annotated[Literal["none", "gzip"], Lower] = "none"
    grpc_blocks: bool = True
    start_slot: Height | None = None
    rpc_concurrency: Annotated[int, Field(ge=1, le=64)] = 4
    rpc_rate_limit: Limit = 0
    reconnect_seconds: Seconds = 4
    stall_seconds: Seconds = 30

    evm_rpc_endpoint: Annotated[str, urls_of("wss", "ws", "https", "http")] | None = None
    evm_start_block: Annotated[StartBlocks, BeforeValidator(str)] | None = None
    evm_stride_seconds: Annotated[float, Field(gt=0, le=8)] = 8
    evm_traces: Annotated[Traces, PlainValidator(_traces)] = "auto"

    @model_validator(mode="after")
    def _keep_tokens_secret(self) -> Self:
        for url, token in self.grpc_endpoints:
            parts = urlsplit(url)
            if token and parts.scheme == "http" and endpoints.is_public(parts.hostname or ""):
                raise ValueError(
                    f"GRPC_ENDPOINT: X_TOKEN would go to {parts.hostname} in the clear; use https"
                )
        return self

    @model_validator(mode="after")
    def _need_balances(self) -> Self:
        if self.follow == "wallets" and self.grpc_endpoint and not self.solana_http:
            raise ValueError("FOLLOW=wallets is proven by balances, so it needs RPC_HTTP_ENDPOINT")
        return self

    @property
    def followed(self) -> list[ChainFamily]:
        """The families that have a source."""
        sources = {SOLANA_FAMILY: self.stream_mode != "none", EVM_FAMILY: self.evm_rpc_endpoint}
        return [family for family, source in sources.items() if source]

    def rpc_urls(self, family: ChainFamily) -> list[str]:
        return {SOLANA_FAMILY: self.solana_http, EVM_FAMILY: self.evm_endpoints}[family]

    @property
    def solana_http(self) -> list[str]:
        """The endpoints for polling, gap repair and backfill."""
        if self.rpc_http_endpoint or self.stream_mode == "grpc":
            return (self.rpc_http_endpoint or "").split()
        return list(map(endpoints.http_beside, self.rpc_ws_endpoint.split()))

    @property
    def grpc_endpoints(self) -> list[tuple[str, str | None]]:
        """Each with its token."""
        urls = (self.grpc_endpoint or "").split()
        return list(zip(urls, endpoints.tokens_for(len(urls), self.x_token), strict=True))

    @property
    def evm_endpoints(self) -> list[str]:
        return (self.evm_rpc_endpoint or "").split()

    def evm_start(self, chain_id: int) -> int | None:
        starts = endpoints.start_blocks(self.evm_start_block) if self.evm_start_block else {}
        return starts.get(chain_id, starts.get(None))
