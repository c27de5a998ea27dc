"""What the simulated nodes serve to a client that follows only its wallets."""

import json
from base64 import b64decode

import httpx
import pytest
from websockets.sync.client import connect

from prism_dev.simulator import build
from prism_dev.simulator.block import SimBlock
from prism_dev.simulator.chain import RecordedChain, SeededChain
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.payments import Payment
from prism_dev.simulator.solana.addresses import TOKEN, TOKEN_2022, address, token_account
from prism_dev.simulator.solana.calls import DOLLAR, sol_transfer
from prism_dev.simulator.solana.traffic import COIN

CONFIRMED = {"commitment": "confirmed"}
READABLE = CONFIRMED | {"maxSupportedTransactionVersion": 1}
WALLET = address("a watched wallet")
CLOCK = "SysvarC1ock11111111111111111111111111111111"
HTTP = httpx.Client(verify=False, trust_env=False)


@pytest.fixture
def node():
    with SimulatedNode(SeededChain(1, 6, skip_rate=0), tip=1010) as running:
        yield running


def post(url, method, *params):
    return HTTP.post(url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def outcome(reply):
    return reply["result"] if "result" in reply else reply["error"]["code"]


def rpc(node, method, *params):
    return outcome(post(node.http_url, method, *params).json())


def ask(socket, method, *params):
    socket.send(json.dumps({"id": 1, "method": method, "params": params}))
    return outcome(json.loads(socket.recv(30)))


def told(socket):
    params = json.loads(socket.recv(30))["params"]
    return params["subscription"], params["result"]["context"]["slot"], params["result"]["value"]


def mentions(socket, wallet):
    return ask(socket, "logsSubscribe", {"mentions": [wallet]}, CONFIRMED)


def owned_by(socket, wallet, program, *filters):
    config = {
        "encoding": "base64",
        "dataSlice": {"offset": 64, "length": 8},
        "filters": [{"memcmp": {"offset": 32, "bytes": wallet}}, *filters],
    }
    return ask(socket, "programSubscribe", program, CONFIRMED | config)


def paid(node, *payment):
    sent = node.pay(Payment(*payment))
    node.advance(sent.height)
    return sent


def block(slot, transactions):
    hashes = address(f"block {slot}"), address(f"block {slot - 1}")
    return SimBlock(slot, slot - 1, *hashes, None, transactions)


def listed(node, **config):
    found = rpc(node, "getSignaturesForAddress", WALLET, CONFIRMED | config)
    return [each["signature"] for each in found] if isinstance(found, list) else found


def test_each_of_hundreds_of_subscriptions_is_told_only_of_its_own_wallet(node):
    with connect(node.ws_url, proxy=None) as socket:
        for other in map(address, map(str, range(100))):
            mentions(socket, other), owned_by(socket, other, TOKEN)
        logs = mentions(socket, WALLET)
        old, new = (owned_by(socket, WALLET, program) for program in (TOKEN, TOKEN_2022))
        owned_by(socket, WALLET, TOKEN, {"dataSize": 82})
        assert (mentions(socket, WALLET), node.subscriptions) == (logs, 204)

        sent = paid(node, WALLET, 5)
        number, slot, value = told(socket)
        assert (number, slot, value["signature"]) == (logs, sent.height, sent.transaction)

        # A token transfer does not list the receiver's wallet, so its logs are not told.
        for subscription, mint in (old, DOLLAR), (new, COIN):
            sent = paid(node, WALLET, 7, mint)
            number, slot, value = told(socket)
            assert (number, slot) == (subscription, sent.height)
            assert value["pubkey"] == token_account(WALLET, mint)
            assert b64decode(value["account"]["data"][0]) == (7).to_bytes(8, "little")

        assert [ask(socket, "logsUnsubscribe", logs) for _ in range(2)] == [True, -32602]
        paid(node, WALLET, 5), paid(node, WALLET, 1, DOLLAR)
        assert told(socket)[0] == old


def test_a_failed_transaction_is_told_unless_it_never_ran():
    error = {"InstructionError": [0, {"Custom": 1}]}
    move = sol_transfer(address("payer"), WALLET, 1)
    sent = [build.transaction(move, error=each) for each in ("ProgramAccountNotFound", error)]
    chain = RecordedChain([block(1, []), block(2, sent)])
    with SimulatedNode(chain) as node, connect(node.ws_url, proxy=None) as socket:
        mentions(socket, WALLET)
        node.advance(2)
        value = told(socket)[2]
        assert (value["signature"], value["err"]) == (sent[1].signature, error)
        assert len(listed(node)) == 2


def test_subscriptions_can_be_refused_or_silent(node):
    with connect(node.ws_url, proxy=None) as socket:
        assert ask(socket, "logsSubscribe", {"mentions": [WALLET, DOLLAR]}) == -32602
        node.faults.subscription_limit = 1
        mentions(socket, WALLET)
        assert owned_by(socket, WALLET, TOKEN) == -32603

        node.faults.subscription_limit, node.faults.drop_notifications = None, True
        ask(socket, "accountSubscribe", CLOCK, CONFIRMED | {"encoding": "base64"})
        silent = paid(node, WALLET, 1)
        while (notice := told(socket))[1] < silent.height:
            pass
        assert "signature" not in notice[2]
        assert listed(node) == [silent.transaction]
        node.faults.drop_notifications = False
        sent = paid(node, WALLET, 2)
        while "signature" not in (value := told(socket)[2]):
            pass
        assert value["signature"] == sent.transaction


def test_a_confirmed_payment_is_found_by_address_unless_the_index_hides_it(node):
    first, second = (paid(node, WALLET, amount).transaction for amount in (1, 2))
    assert listed(node, minContextSlot=node.tip) == [second, first]
    assert listed(node, minContextSlot=node.tip + 1) == -32016
    assert rpc(node, "getTransaction", second, READABLE)["slot"] == node.tip
    assert rpc(node, "getTransaction", second) is None
    block = rpc(node, "getBlock", node.tip, CONFIRMED | {"transactionDetails": "signatures"})
    assert block["signatures"][-1] == second

    node.faults.unlisted = {second}
    assert listed(node, limit=1) == [first]
    node.faults.empty_index = True
    assert listed(node) == []


def test_an_orphans_transaction_is_found_until_finality_passes_it(node):
    lost = build.transaction(sol_transfer(address("payer"), WALLET, 1))
    node.announce(block(1010, [lost]))
    assert listed(node) == [lost.signature]
    assert rpc(node, "getTransaction", lost.signature, READABLE)["slot"] == 1010
    node.finalize(1010)
    assert (listed(node), rpc(node, "getTransaction", lost.signature, READABLE)) == ([], None)


def test_both_nodes_count_calls_and_bytes_and_logs_can_be_hidden(node):
    size = len(post(node.http_url, "getSlot").content)
    assert (node.calls, node.bytes_served) == ({"getSlot": 1}, size)

    with SimulatedEvmNode(EvmChain(1, 5, 0, 2), lambda: 5) as evm:
        whole = post(evm.url, "eth_getLogs", {"fromBlock": "0x1"})
        evm.faults.empty_index = True
        empty = post(evm.url, "eth_getLogs", {"fromBlock": "0x1"})
        assert whole.json()["result"] and empty.json()["result"] == []
        assert (evm.calls, evm.bytes_served) == (
            {"eth_getLogs": 2},
            len(whole.content + empty.content),
        )
