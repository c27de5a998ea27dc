"""A Solana node on loopback, served from a background thread and driven from any other."""

import asyncio
import os
import socket
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from functools import cache, partial
from pathlib import Path
from threading import Thread
from time import monotonic
from typing import Any, Self

from prism_core.errors import PrismError
from prism_dev.simulator.block import SimBlock
from prism_dev.simulator.chain import Chain
from prism_dev.simulator.payments import Payment, Sent
from prism_dev.simulator.solana.addresses import address
from prism_dev.simulator.solana.faults import Faults
from prism_dev.simulator.solana.geyser_server import subscribe
from prism_dev.simulator.solana.grpc_transport import GrpcServer
from prism_dev.simulator.solana.node_state import NodeState
from prism_dev.simulator.solana.rpc_server import RpcServer

GENESIS = address("simulated genesis")
HOST = "127.0.0.1"


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="simulator", daemon=True).start()
    return loop


def _wait(work: Coroutine[Any, Any, None]) -> None:
    asyncio.run_coroutine_threadsafe(work, _loop()).result()


def _on_loop(action: Callable[[], None]) -> None:
    async def act() -> None:
        action()

    _wait(act())


def _check_free(port: int, purpose: str) -> None:
    """Names the protocol whose port is taken."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise PrismError(f"cannot serve {purpose} on port {port}: {cause}") from error


class SimulatedNode:
    """`tls` is the gRPC server's certificate file and key file, for the name localhost."""

    def __init__(
        self,
        chain: Chain,
        tip: int | None = None,
        slot_seconds: float | None = None,
        finality_lag: int = 32,
        genesis: str = GENESIS,
        token: str | None = None,
        tls: tuple[Path, Path] | None = None,
        port: int = 0,
        grpc_port: int = 0,
    ) -> None:
        self.chain, self.genesis, self.port, self.grpc_port = chain, genesis, port, grpc_port
        self._state = NodeState(chain, chain.first_slot if tip is None else tip, finality_lag)
        self._slot_seconds, self._token, self._tls = slot_seconds, token, tls
        self._paused = False
        self._rpc: RpcServer | None = None
        self._running = AsyncExitStack()

    def __enter__(self) -> Self:
        _wait(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()
        _wait(self._running.aclose())

    @property
    def http_url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def ws_url(self) -> str:
        return f"ws://{HOST}:{self.port}"

    @property
    def grpc_url(self) -> str:
        return f"{'https://localhost' if self._tls else f'http://{HOST}'}:{self.grpc_port}"

    def env(self, mode: str) -> dict[str, str]:
        """The settings that point Prism at this node."""
        env = {
            "STREAM_MODE": mode,
            "RPC_WS_ENDPOINT": self.ws_url,
            "RPC_HTTP_ENDPOINT": self.http_url,
        }
        if mode.lower() == "grpc":
            env["GRPC_ENDPOINT"] = self.grpc_url
            if self._token:
                env["X_TOKEN"] = self._token
            if self._tls:
                env["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"] = str(self._tls[0])
        return env

    @property
    def faults(self) -> Faults:
        return self._state.faults

    @property
    def tip(self) -> int:
        return self._state.tip

    @property
    def finalized(self) -> int:
        return self._state.finalized

    @property
    def subscribers(self) -> int:
        return len(self._state.subscribers)

    @property
    def pongs(self) -> int:
        return self.faults.pongs

    @property
    def requests(self) -> list[tuple[str, Any]]:
        """The latest calls as (method, params); for gRPC, ("Subscribe", the request)."""
        return list(self._state.requests)

    @property
    def calls(self) -> Counter[str]:
        """Every JSON-RPC call so far, by method."""
        return Counter(dict(self._state.calls))

    @property
    def bytes_served(self) -> int:
        """Of JSON-RPC replies and notifications."""
        return self._state.bytes_served

    @property
    def subscriptions(self) -> int:
        """Those in force, on all WebSockets."""
        return sum(len(each.active) for each in list(self._rpc.sockets)) if self._rpc else 0

    def advance(self, to_slot: int) -> None:
        """Confirms the slots up to this one, and queues them for every subscriber."""
        _on_loop(lambda: self._state.advance(to_slot))

    def pay(self, payment: Payment) -> Sent:
        """In one of the next blocks, of every node that serves this chain."""
        return self.chain.pay(payment, self.tip)

    def finalize(self, slot: int) -> None:
        _on_loop(lambda: self._state.finalize(slot))

    def announce(self, slot_or_block: int | SimBlock) -> None:
        """Streams one block, whatever the tip. One that is not on the chain is an orphan."""
        _on_loop(lambda: self._state.announce(slot_or_block))

    def disconnect(self) -> None:
        def drop_all() -> None:
            for subscriber in self._state.subscribers:
                subscriber.end("dropped")

        _on_loop(drop_all)

    def kill(self) -> None:
        """Until `faults.dead` is cleared. Its ports stay its own, and its chain goes on."""
        self.faults.dead = True
        self.disconnect()

    def pause(self) -> None:
        _on_loop(lambda: setattr(self, "_paused", True))  # so the tip is still on return

    def resume(self) -> None:
        self._paused = False

    async def _start(self) -> None:
        async with AsyncExitStack() as started:
            _check_free(self.port, "JSON-RPC")
            rpc = self._rpc = RpcServer(self._state, self.genesis)
            started.push_async_callback(rpc.stop)
            self.port = await rpc.start(HOST, self.port)
            _check_free(self.grpc_port, "gRPC")
            geyser = GrpcServer(partial(subscribe, self._state, self._token), self._tls)
            self.grpc_port = await geyser.start(HOST, self.grpc_port)
            started.push_async_callback(geyser.stop)
            started.callback(asyncio.create_task(self._keep_time()).cancel)
            self._running = started.pop_all()

    async def _keep_time(self) -> None:
        step, due = self._slot_seconds or 0.1, monotonic()
        while True:
            await asyncio.sleep(due + step - monotonic())
            elapsed = int((monotonic() - due) / step)  # a busy moment does not slow the chain
            due += elapsed * step
            if self._slot_seconds and not self._paused:
                self._state.advance(self.tip + elapsed)
            for subscriber in self._state.subscribers:
                subscriber.cut_if_lagging()
