"""The EVM path against `geth --dev`: `make geth-check`."""

import os
import random
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from tests.ledger.walk import Walk
from tests.support.anvil import CODE, REVERTER, TOKEN, Anvil, anvil, stored_rows
from tests.support.health import wait_healthy, wait_states
from tests.support.receiver import LOOPBACK, Receiver
from tests.support.serving import get, serve
from tests.support.stack import free_port
from tests.support.tables import wait_complete
from tests.support.tools import FOLDER
from tests.support.waiting import wait_for, wait_until_equal

PACKAGE = "github.com/ethereum/go-ethereum/cmd/geth@v1.17.10"
CHAIN, SHOP = 1337, "0x" + "b0" * 20
PASSES_ON = f"5f5f5f5f3473{SHOP[2:]}5af1"  # calls the shop with all that it is given


class Geth(Anvil):
    """It makes a block for each transaction, and finalizes every 32nd."""

    def __init__(self, http, port):
        self._http, self.chain_id = http, CHAIN
        self.http_url, self.ws_url = f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port}"
        (self.wallet,) = wait_for(self._wallets, "Geth")

    def send(self, **call):
        call = {"from": self.wallet, "gas": hex(300_000)} | call
        if call["from"] == self.wallet:
            name = self.call("eth_sendTransaction", call)
        else:  # Geth unlocks no other account, so an Anvil signs
            call["nonce"] = self.call("eth_getTransactionCount", call["from"], "latest")
            signed = self.signer.call("eth_signTransaction", call | {"gasPrice": hex(10**10)})
            name = self.call("eth_sendRawTransaction", signed)
        body = {"jsonrpc": "2.0", "id": 1, "method": "eth_getTransactionReceipt", "params": [name]}
        return wait_for(lambda: self._http.post("/", json=body).json().get("result"), "its block")

    def deploy(self, code):
        size = f"60{len(code) // 2:02x}"
        return self.send(data=f"0x{size}600a5f39{size}5ff3{code}")["contractAddress"]


@contextmanager
def geth(folder):
    if not (program := FOLDER / "geth/geth").exists():
        env = os.environ | {"GOBIN": str(program.parent), "CGO_ENABLED": "0"}
        subprocess.run(["go", "install", PACKAGE], env=env, check=True)
    port, api = free_port(), "eth,debug"
    flags = f"--dev --ipcdisable --http --http.port {port} --http.api {api} --ws --ws.port {port}"
    with (folder / "geth.log").open("w") as log:
        process = subprocess.Popen([program, *flags.split(), "--ws.api", api], stderr=log)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
            yield Geth(http, port)
    finally:
        process.kill()
        process.wait()


@pytest.mark.timeout(1200)  # the first run compiles Geth
@pytest.mark.parametrize("transport", ["http_url", "ws_url"])
def test_every_row_and_payment_equals_the_nodes(stack, tmp_path, transport):
    with geth(tmp_path) as node, serve(stack) as api, Receiver() as receiver:
        stack.env |= {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": getattr(node, transport)}
        stack.env |= {"EVM_TRACES": "true", "WEBHOOK_PRIVATE_HOSTS": LOOPBACK}
        reverter, token = (node.deploy(CODE[name][2:]) for name in (REVERTER, TOKEN))
        payout = node.deploy(PASSES_ON)
        assert "Faults: 0." in stack.run("doctor")
        stack.start_pipeline()
        stack.start("notifier").wait_ready()
        stack.run("watch", "add", SHOP)
        receiver.subscribe(stack, "payment.finalized")
        ingest = stack.start("ingest", EVM_START_BLOCK=0)
        wait_states(api, {"EVM_RPC_ENDPOINT": "active"}, CHAIN)

        calls = [
            {"to": SHOP, "value": hex(3 * 10**18)},
            {"to": payout, "value": hex(7)},
            {"to": reverter, "value": hex(5)},
            {"to": token, "data": f"0x{SHOP[2:]:0>64}{2**256 - 1:064x}"},
        ]
        for call in random.Random(1).choices(calls, k=35):
            node.send(**call)
        wait_complete(stack, node.tip, CHAIN)
        wait_until_equal(lambda: stored_rows(stack, CHAIN), node.canonical_rows(0))

        page = get(api, f"/api/evm/{CHAIN}/payments", to=SHOP, limit=100)
        coins = sum(int(row["received"]) for row in page["data"] if not row["token"])
        assert coins == int(node.call("eth_getBalance", SHOP, "latest"), 16)
        assert {row["kind"] for row in page["data"]} == {"transaction", "internal", "token"}
        last = int(node.call("eth_getBlockByNumber", "finalized", False)["number"], 16)
        final = {row["id"] for row in page["data"] if row["block_number"] <= last}
        assert 0 < len(final) < len(page["data"])
        wait_until_equal(lambda: {event["data"]["id"] for event in receiver.events()}, final)
        assert " 0 differences" in stack.run("verify", "--from", 0, "--to", last)
        wait_healthy(api, CHAIN)
        assert (ingest.stop(), "WARNING" in ingest.output) == (0, False)


@pytest.mark.timeout(1200)
def test_after_a_walk_the_books_are_the_nodes_and_each_credit_is_told_once(stack, tmp_path):
    with (
        geth(tmp_path) as node,
        anvil(CHAIN) as node.signer,
        serve(stack) as api,
        Receiver() as receiver,
    ):
        for wallet in node.signer.wallets[:2]:
            node.send(to=wallet, value=hex(1000 * 10**18))
        walk, chance = Walk(node, api, *node.signer.wallets[:2]), random.Random(1)
        stack.env |= {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": node.ws_url}
        stack.env["WEBHOOK_PRIVATE_HOSTS"] = LOOPBACK
        stack.env["RECONCILE_TOKENS"] = ",".join(walk.assets[1:])
        stack.start_pipeline()
        for service in ("notifier", "reconciler"):
            stack.start(service).wait_ready()
        stack.run("watch", "add", *walk.wallets)
        receiver.subscribe(stack, "payment.finalized,credit.finalized")
        walk.send(node.wallet, to=node.wallet)
        walk.first = node.tip
        stack.start("ingest", EVM_START_BLOCK=walk.first)
        wait_complete(stack, node.tip, CHAIN)
        for _ in range(3):
            while node.tip % 32:  # which makes it final
                chance.choice(list(walk.moves(chance).values()))()
            walk.check_statements(through := node.tip, chance)
            walk.check_credits(receiver, through)
            walk.send(node.wallet, to=node.wallet)
        wait_healthy(api, CHAIN)
