"""A provider in front of a real EVM node, which can be pruned, mean, or short of a transaction."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

_OF_STATE = ("eth_getBalance", "eth_call", "eth_getTransactionCount")


class Provider:
    def __init__(self, node_url, traces=True, keeps=None, runs_code=True):
        self.traces, self.runs_code = traces, runs_code
        self.keeps = keeps
        """The state of only this many blocks."""
        self.state_from = None
        """Another node, which answers for balances."""
        self.limited = False
        self.zero_once = False
        """Its next answer for the coin is 0, as from a backend that has lost its state."""
        self.dropped = set()
        self.state_calls = 0
        self.paused = threading.Lock()
        self._http, self._url = httpx.Client(timeout=60), node_url

    def __enter__(self):
        provider = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
                with provider.paused:
                    many = isinstance(asked, list)
                    reply = list(map(provider._answer, asked)) if many else provider._answer(asked)
                body = json.dumps(reply).encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a client that was killed
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._http.close()

    def _ask(self, method, *params, url=None):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self._http.post(url or self._url, json=body).json()

    def _answer(self, call):
        method, params = call["method"], call.get("params", [])
        self.state_calls += method in _OF_STATE
        if refusal := self._refusal(method, params):
            return {"id": call["id"], "error": dict(zip(("code", "message"), refusal, strict=True))}
        reply = self._ask(method, *params, url=self.state_from if method in _OF_STATE else None)
        if method == "eth_getBalance" and self.zero_once:
            self.zero_once, reply["result"] = False, "0x0"
        if isinstance(result := reply.get("result"), list):
            reply["result"] = [each for each in result if not self._is_dropped(each)]
        elif isinstance(result, dict) and "transactions" in result:
            result["transactions"] = [t for t in result["transactions"] if not self._is_dropped(t)]
        return reply | {"id": call["id"]}

    def _is_dropped(self, item):
        named = item if isinstance(item, dict) else {"hash": item}
        return any(
            named.get(name) in self.dropped for name in ("hash", "transactionHash", "txHash")
        )

    def _refusal(self, method, params):
        if method.startswith("debug_") and not self.traces:
            return -32601, "the method does not exist"
        if method not in _OF_STATE:
            return None
        if self.limited:
            return 429, "too many requests"
        if method == "eth_call" and "to" not in params[0] and not self.runs_code:
            return -32602, "to is required"
        if self.keeps is not None and isinstance(block := params[1], dict):
            found = self._ask("eth_getBlockByHash", block["blockHash"], False)["result"]
            tip = int(self._ask("eth_blockNumber")["result"], 16)
            if found and int(found["number"], 16) <= tip - self.keeps:
                return -32000, "missing trie node"
        return None
