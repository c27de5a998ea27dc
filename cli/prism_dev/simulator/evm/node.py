"""An EVM node on loopback: JSON-RPC over HTTP, served from background threads."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from typing import Any, Self

import msgspec

from prism_core.errors import PrismError
from prism_dev.simulator.evm.chain import TOKENS, EvmChain, Json, Mined
from prism_dev.simulator.evm.faults import EvmFaults
from prism_dev.simulator.evm.logs import LogIndex, Refusal
from prism_dev.simulator.evm.market import ADDRESS as MARKET
from prism_dev.simulator.evm.market import with_sales
from prism_dev.simulator.evm.state import State
from prism_dev.simulator.evm.traces import traces
from prism_dev.simulator.payments import PAY_METHOD, Payment, Sent, read_payment

CHAIN_ID = 1337
FINALITY_LAG = 8
_KEPT_RECEIPTS = 20_000
_CONTRACTS = (MARKET, *TOKENS)


class SimulatedEvmNode:
    """A test can set its `faults`, or replace any of `methods`, to make the node misbehave."""

    def __init__(
        self, chain: EvmChain, tip: Callable[[], int], port: int = 0, chain_id: int = CHAIN_ID
    ) -> None:
        self._chain, self._tip = chain, tip
        self.faults = faults = EvmFaults()
        self.finality_lag: int | None = FINALITY_LAG
        """By how many blocks `finalized` trails the tip. With None, the node has no such tag."""
        self.finality_stop: int | None = None
        """A block that `finalized` does not pass."""
        self.calls: Counter[str] = Counter()
        """By method."""
        self.bytes_served = 0
        self._counting = Lock()
        self._receipts: dict[str, Json] = {}  # of the blocks served lately
        self.logs = LogIndex(self._by_number)
        state = State(chain, tip, lambda: self.finalized, faults)
        self.methods: dict[str, Callable[..., Any]] = {
            "eth_chainId": lambda: hex(chain_id),
            "eth_getLogs": self._logs,
            "eth_blockNumber": lambda: hex(tip()),
            "eth_getBlockByNumber": lambda which, full: _block(self._by_number(which), full),
            "eth_getBlockByHash": lambda name, full: _block(self._by_hash(name), full),
            "eth_getBlockReceipts": lambda name: (mined := self._by_hash(name)) and mined.receipts,
            "eth_getTransactionReceipt": self._receipts.get,
            "debug_traceBlockByHash": self._traces,
            "eth_getBalance": state.balance,
            "eth_getTransactionCount": state.transaction_count,
            "eth_getCode": lambda account, _: "0x00" if account.lower() in _CONTRACTS else "0x",
            "eth_call": state.call,
            PAY_METHOD: lambda given: self.pay(read_payment(given))._asdict(),
        }
        answer, count_bytes = self._answer, self._count_bytes

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                with suppress(ConnectionError, msgspec.DecodeError):  # a client that was killed
                    super().handle()

            def do_POST(self) -> None:
                asked = msgspec.json.decode(self.rfile.read(int(self.headers["Content-Length"])))
                time.sleep(faults.rpc_delay)
                status, reply = (503, {}) if faults.rpc_down else faults.answer(asked, answer)
                body = msgspec.json.encode(reply)
                count_bytes(len(body))
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        try:
            self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        except OSError as error:
            raise PrismError(f"cannot serve the EVM chain on {port}: {error.strerror}") from error
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def finalized(self) -> int | None:
        lag, stop = self.finality_lag, self.finality_stop
        if lag is None:
            return None
        number = max(self._tip() - lag, 0)
        return number if stop is None else min(number, stop)

    def pay(self, payment: Payment) -> Sent:
        """In one of the next blocks, of every node that serves this chain."""
        return self._chain.pay(payment, self._tip())

    def _answer(self, call: Json) -> Json:
        reply = {"jsonrpc": "2.0", "id": call.get("id")}
        with self._counting:
            self.calls[call.get("method", "")] += 1
        if not (method := self.methods.get(call.get("method", ""))):
            return reply | {"error": {"code": -32601, "message": "the method does not exist"}}
        try:
            return reply | {"result": method(*call.get("params", ()))}
        except Refusal as refusal:
            return reply | {"error": {"code": refusal.code, "message": str(refusal)}}
        except PrismError as error:
            return reply | {"error": {"code": -32602, "message": str(error)}}
        except (TypeError, ValueError):
            return reply | {"error": {"code": -32602, "message": "invalid params"}}

    def _count_bytes(self, size: int) -> None:
        with self._counting:
            self.bytes_served += size

    def _logs(self, wanted: Json) -> list[Json]:
        return [log for log in self.logs.get(wanted) if self.faults.lists(log["transactionHash"])]

    def _by_number(self, which: str) -> Mined | None:
        final, tip = self.finalized, self._tip()
        tags = {"latest": tip, "finalized": final}
        if (number := tags[which] if which in tags else int(which, 16)) is None:
            raise Refusal(-32000, "finalized block not found")
        if not 0 <= number <= tip:
            return None
        mined = self.faults.served(with_sales(self._chain.at(number, tip)))
        if len(self._receipts) > _KEPT_RECEIPTS:
            self._receipts.clear()
        self._receipts.update({receipt["transactionHash"]: receipt for receipt in mined.receipts})
        return mined

    def _traces(self, name: str, options: Json) -> list[Json]:
        if self.faults.no_traces:
            raise Refusal(
                -32601, "the method debug_traceBlockByHash does not exist/is not available"
            )
        if not (mined := self._by_hash(name)) or options != {"tracer": "callTracer"}:
            raise ValueError("no such block or tracer")
        return traces(mined)

    def _by_hash(self, name: str) -> Mined | None:
        mined = self._by_number(name[-8:])
        return mined if mined and mined.block["hash"] == name else None


def _block(mined: Mined | None, full: bool) -> Json | None:
    if mined is None or full:
        return mined.block if mined else None
    return mined.block | {"transactions": [tx["hash"] for tx in mined.block["transactions"]]}
