"""JSON-RPC over HTTP, and blockSubscribe over a WebSocket on the same port."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import msgspec
from aiohttp import WSMsgType, web

from prism_dev.simulator.block import SimBlock
from prism_dev.simulator.provider_faults import failure
from prism_dev.simulator.solana.account_methods import ACCOUNT_METHODS
from prism_dev.simulator.solana.by_address import BY_ADDRESS, AddressIndex
from prism_dev.simulator.solana.methods import (
    Options,
    RpcError,
    VersionError,
    call_method,
    read_options,
    render_block,
)
from prism_dev.simulator.solana.node_state import NodeState, Subscriber
from prism_dev.simulator.solana.rpc_json import Json

Methods = Callable[[str, list[Any]], Any]


class RpcServer:
    def __init__(self, state: NodeState, genesis: str) -> None:
        self._state, self._genesis, self._index = state, genesis, AddressIndex(state)
        self._posts, self._subscription_ids = count(1), count(1)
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
        subscriptions: dict[int, Options] = {}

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
                        await socket.send_frame(reply, WSMsgType.TEXT)
        finally:
            sending.cancel()
            subscriber.end("dropped")
        return socket

    def _subscribe(
        self, subscriber: Subscriber, active: dict[int, Options], method: str, params: list[Any]
    ) -> int | bool:
        if method == "blockUnsubscribe":
            return active.pop(msgspec.convert(params, tuple[int])[0], None) is not None
        if method != "blockSubscribe" or self._state.faults.no_block_subscribe:
            raise RpcError(-32601, "Method not found")
        if params[:1] != ["all"]:
            raise RpcError(-32602, 'Invalid params: the simulator serves only the filter "all"')
        active[number := next(self._subscription_ids)] = read_options(params)
        self._state.subscribe(subscriber)
        return number

    async def _send(
        self, socket: web.WebSocketResponse, subscriber: Subscriber, active: dict[int, Options]
    ) -> None:
        with suppress(ConnectionError):
            async for event in subscriber.events():
                if event is None:
                    await socket.ping()
                    continue
                for number, options in list(active.items()):
                    wanted = event.finalized == (options.commitment == "finalized")
                    if wanted and (block := self._state.block_of(event)):
                        frame = self._notification(number, block, options)
                        await socket.send_frame(frame, WSMsgType.TEXT)

    def _notification(self, number: int, block: SimBlock, options: Options) -> bytes:
        value: Json = {"slot": block.slot, "block": None, "err": None}
        if block.slot in self._state.faults.null_blocks:
            value["err"] = "BlockStoreError"
        else:
            try:
                value["block"] = render_block(block, options, self._state.faults)
            except VersionError as error:
                value["err"] = {"UnsupportedTransactionVersion": error.version}
        result = {"context": {"slot": block.slot}, "value": value}
        params = {"result": result, "subscription": number}
        return msgspec.json.encode(
            {"jsonrpc": "2.0", "method": "blockNotification", "params": params}
        )


def _refuse(code: int, message: str, *_call: object) -> Any:
    raise RpcError(code, message)


def _hang_up(request: web.Request) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response()
