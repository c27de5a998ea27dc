"""JSON-RPC over HTTP, and subscriptions over a WebSocket on the same port."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import msgspec
from aiohttp import WSMsgType, web

from prism_dev.simulator.provider_faults import failure
from prism_dev.simulator.solana.account_methods import ACCOUNT_METHODS
from prism_dev.simulator.solana.by_address import BY_ADDRESS, AddressIndex
from prism_dev.simulator.solana.methods import RpcError, call_method
from prism_dev.simulator.solana.node_state import NodeState, Subscriber
from prism_dev.simulator.solana.rpc_json import Json
from prism_dev.simulator.solana.subscriptions import Subscriptions

Methods = Callable[[str, list[Any]], Any]


class RpcServer:
    def __init__(self, state: NodeState, genesis: str) -> None:
        self._state, self._genesis, self._index = state, genesis, AddressIndex(state)
        self._posts = count(1)
        self.sockets: set[Subscriptions] = set()
        app = web.Application()
        # Any path, since providers put API keys there.
        app.add_routes([web.post("/{path:.*}", self._post), web.get("/{path:.*}", self._socket)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)

    async def start(self, host: str, port: int) -> int:
        await self._runner.setup()
        await web.TCPSite(self._runner, host, port).start()
        return int(self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

    def _methods(self, method: str, params: list[Any]) -> Any:
        if method in BY_ADDRESS:
            return BY_ADDRESS[method](self._index, params)
        if method in ACCOUNT_METHODS:
            return ACCOUNT_METHODS[method](self._state, params)
        return call_method(self._state, self._genesis, method, params)

    async def _post(self, request: web.Request) -> web.Response:
        faults, body = self._state.faults, await request.read()
        await asyncio.sleep(faults.rpc_delay)
        if faults.dead:
            return _hang_up(request)
        if any(method.encode() in body for method in BY_ADDRESS):
            await self._index.catch_up()
        every = faults.rate_limit_every
        methods: Methods = self._methods
        status, headers = 200, {}
        if faults.rpc_down:
            methods, status = partial(_refuse, 503, "Service unavailable"), 503
        elif faults.rate_limit_next > 0 or (every and next(self._posts) % every == 0):
            faults.rate_limit_next = max(faults.rate_limit_next - 1, 0)
            methods, status = partial(_refuse, 429, "Too many requests"), 429
            if faults.retry_after is not None:
                headers["Retry-After"] = str(faults.retry_after)
        own_status, reply = self._answer(body, methods)
        self._state.bytes_served += len(reply)
        return web.Response(
            body=reply,
            status=max(status, own_status),
            headers=headers,
            content_type="application/json",
        )

    def _answer(self, body: bytes | str, methods: Methods) -> tuple[int, bytes]:
        try:
            calls = msgspec.json.decode(body)
        except ValueError:
            return 200, msgspec.json.encode(failure(None, -32700, "Parse error"))
        status, reply = self._state.faults.answer(calls, lambda c: self._answer_one(c, methods))
        return status, msgspec.json.encode(reply)

    def _answer_one(self, call: Any, methods: Methods) -> Json:
        if not isinstance(call, dict) or not isinstance(call.get("method"), str):
            return failure(None, -32600, "Invalid request")
        params = call.get("params") or []
        self._state.requests.append((call["method"], params))
        self._state.calls[call["method"]] += 1
        try:
            result = methods(call["method"], msgspec.convert(params, list[Any]))
        except msgspec.ValidationError as error:
            return failure(call.get("id"), -32602, f"Invalid params: {error}")
        except RpcError as error:
            return failure(call.get("id"), error.code, error.message)
        return {"jsonrpc": "2.0", "result": result, "id": call.get("id")}

    async def _socket(self, request: web.Request) -> web.StreamResponse:
        if self._state.faults.dead:
            return _hang_up(request)
        if self._state.faults.refused.get("blockSubscribe") == 403:
            return web.Response(status=403)
        socket = web.WebSocketResponse(autoping=False, compress=False)
        await socket.prepare(request)
        self.sockets.add(subscriptions := Subscriptions(self._state.faults))
        subscriber = Subscriber(self._state.faults, partial(_hang_up, request))
        methods = partial(self._subscribe, subscriber, subscriptions)
        sending = asyncio.create_task(self._send(socket, subscriber, subscriptions))
        try:
            with suppress(ConnectionError):
                async for message in socket:
                    if message.type is WSMsgType.PING:
                        await socket.pong(message.data)
                    elif message.type is WSMsgType.PONG:
                        subscriber.answered()
                    elif message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                        _, reply = self._answer(message.data, methods)
                        await self._send_frame(socket, reply)
        finally:
            sending.cancel()
            self.sockets.remove(subscriptions)
            subscriber.end("dropped")
        return socket

    def _subscribe(
        self, subscriber: Subscriber, subscriptions: Subscriptions, method: str, params: list[Any]
    ) -> int | bool:
        result = subscriptions.call(method, params)
        self._state.subscribe(subscriber)
        return result

    async def _send(
        self, socket: web.WebSocketResponse, subscriber: Subscriber, subscriptions: Subscriptions
    ) -> None:
        with suppress(ConnectionError):
            async for event in subscriber.events():
                if event is None:
                    await socket.ping()
                elif subscriptions.wants(event.finalized) and (
                    block := self._state.block_of(event)
                ):
                    if subscriptions.by_address:  # a lookup will follow, and must not have to wait
                        await self._index.catch_up()
                    for frame in subscriptions.notifications(block, event.finalized):
                        await self._send_frame(socket, frame)

    async def _send_frame(self, socket: web.WebSocketResponse, frame: bytes) -> None:
        self._state.bytes_served += len(frame)
        await socket.send_frame(frame, WSMsgType.TEXT)


def _refuse(code: int, message: str, *_call: object) -> Any:
    raise RpcError(code, message)


def _hang_up(request: web.Request) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response()
