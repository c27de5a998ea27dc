"""A wallet's past coin payments on a real Anvil node, which only its balances lead to."""

import json
from contextlib import contextmanager

import pytest

from prism_decode.evm.token_logs import DEPOSIT
from tests.support.anvil import TOKEN, anvil
from tests.support.serving import get, serve
from tests.support.tables import wait_complete
from tests.support.waiting import wait_until_equal

pytestmark = pytest.mark.long

CHAIN = 1015
FORWARDER, WRAPPER = ("0x" + byte * 20 for byte in ("f0", "e0"))
EVERY = ["transaction", "token", "internal", "withdrawal"]


@contextmanager
def indexed_late(stack, flags=""):
    """The shop is paid, and pays out so that it ends as it began. Ingest starts after that."""
    with anvil(CHAIN, finality_lag=2, more=flags) as node, serve(stack) as api:
        payer, shop = node.wallets[:2]
        node.call("anvil_setCode", FORWARDER, f"0x5f5f5f5f3473{shop[2:]}5af100")
        node.call("anvil_setCode", WRAPPER, f"0x345f52337f{DEPOSIT[2:]}60205fa200")
        node.call("anvil_setNextBlockBaseFeePerGas", "0x0")
        free = {"gas": hex(10**5), "gasPrice": "0x0"}
        for sender, to, wei in [
            *((payer, shop, wei) for wei in (1, 2, 3, 4)),
            (payer, FORWARDER, 5),
            (shop, WRAPPER, 15),
            (payer, node.wallets[2], 6),
        ]:
            node.call("anvil_mine", 3)
            node.mine([{"from": sender, "to": to, "value": hex(wei)} | free])
        node.mine([{"from": payer, "to": TOKEN, "data": f"0x{shop[2:]:0>64}{7:064x}"} | free])
        node.call("anvil_mine", 12)
        stack.env |= {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": node.http_url}
        stack.start_pipeline()
        ingest = stack.start("ingest", EVM_START_BLOCK=(start := node.tip - 1))
        wait_complete(stack, node.tip, CHAIN)
        ingest.stop()

        def page(**asked):
            found = get(api, f"/api/evm/{CHAIN}/payments", **{"to": shop} | asked)
            paid = sorted(int(row["received"]) for row in found["data"])
            return paid, found["complete_from"], found["covers"]

        yield shop, start, page, api


def test_balances_lead_to_every_block_in_which_the_coin_moved(stack):
    with indexed_late(stack) as (shop, start, page, api):
        output = stack.run("watch", "add", shop, "--from", 0, "--wait")
        assert "The history from 0 can be read." in output
        assert page() == ([1, 2, 3, 4, 5, 7], 0, EVERY)
        assert stack.value("SELECT count(*) FROM evm_blocks WHERE block_number < %s", start) == 7
        assert stack.value("SELECT token_address FROM evm_token_hints") == WRAPPER
        table = get(api, f"/api/evm/{CHAIN}/tables/evm_successful_transactions", to_address=shop)
        assert table["complete_from"] == start
        entries = {"wallet": shop, "chain": CHAIN, "asset": "native"}
        wait_until_equal(lambda: get(api, "/api/entries", **entries)["complete_from"], 0)
        changes = [int(row["change"]) for row in get(api, "/api/entries", **entries)["data"]]
        assert sorted(changes) == [-15, 1, 2, 3, 4, 5]

        output = stack.run("watch", "add", FORWARDER, "--from", 0, "--wait")
        assert f"tokens only through block {start - 1}, since {FORWARDER} can pay out" in output
        assert page(to=FORWARDER, token="native")[1] == start


@pytest.mark.outside_ci
def test_without_traces_it_claims_all_but_what_contracts_sent(stack):
    stack.env["EVM_TRACES"] = "false"
    with indexed_late(stack) as (shop, _, page, _):
        output = stack.run("watch", "add", shop, "--from", 0, "--wait")
        assert f"Chain {CHAIN} is read without call traces" in output
        assert "coin that contracts sent may be missing" in output
        assert page() == ([1, 2, 3, 4, 7], 0, ["transaction", "token", "withdrawal"])


@pytest.mark.outside_ci
def test_a_node_that_keeps_no_old_state_proves_tokens_only(stack):
    with indexed_late(stack, "--prune-history 8") as (shop, start, page, api):
        assert "tokens only" in stack.run("watch", "add", shop, "--from", 0, "--wait")
        assert page(token=TOKEN) == ([7], 0, ["token"])
        paid, complete_from, _ = page(token="native")
        assert (paid, start - 10 < complete_from < start) == ([], True)
        assert "tokens only" in stack.run("watch", "list")
        assert "tokens only" in json.dumps(get(api, "/api/watch"))
