"""Value that contracts send on a real Anvil node, held against the node's own balances."""

import pytest

from tests.support.anvil import anvil
from tests.support.serving import get, serve
from tests.support.tables import snapshot, wait_complete
from tests.support.waiting import wait_until_equal

pytestmark = pytest.mark.long

CHAIN = 1010
SHOP, PAYOUT, FAILS, LIBRARY, DOOMED = ("0x" + byte * 20 for byte in ("b0", "a1", "a2", "a3", "a4"))
CALL, CALLCODE, DELEGATECALL, STATICCALL = "f1", "f2", "f4", "fa"
EVERY = ["transaction", "token", "internal", "withdrawal"]


def call(opcode, to, wei=None):
    """With no input or output and all gas, and whatever the outcome."""
    value = "" if wei is None else f"7f{wei:064x}"
    return f"5f5f5f5f{value}73{to[2:]}5a{opcode}50"


CODE = {
    FAILS: call(CALL, SHOP, 2) + "5f5ffd",
    LIBRARY: call(CALL, SHOP, 3),
    DOOMED: f"73{SHOP[2:]}ff",
    PAYOUT: call(CALL, SHOP, 1)
    + call(CALL, FAILS, 5)
    + call(DELEGATECALL, LIBRARY)
    + call(CALLCODE, SHOP, 7)
    + call(DELEGATECALL, SHOP)
    + call(STATICCALL, SHOP)
    + call(CALL, SHOP, 10**30)  # more than it has
    + call(CALL, DOOMED, 11)
    + f"7573{SHOP[2:]}ff5f526016600a600df050",  # creates with 13 wei a contract that ends at once
}


@pytest.mark.outside_ci
def test_payments_equal_the_nodes_balances_through_a_reorg_and_every_command(stack):
    with anvil(CHAIN) as node, serve(stack) as api:
        for address, code in CODE.items():
            node.call("anvil_setCode", address, f"0x{code}")
        node.mine()
        stack.env |= {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": node.ws_url}
        stack.start_pipeline(INDEX_SCOPE="watched")
        stack.run("watch", "add", SHOP)
        ingest = stack.start("ingest", EVM_START_BLOCK=1)

        def page():
            return get(api, f"/api/evm/{CHAIN}/payments", to=SHOP)

        def paid():
            wait_complete(stack, node.tip, CHAIN)
            return {row["id"]: (row["kind"], int(row["received"])) for row in page()["data"]}

        def claim():
            found = page()
            return found["complete_from"], found["complete_through"], found["covers"]

        sends = zip(node.wallets, (PAYOUT, FAILS, SHOP, node.wallets[9]), strict=False)
        options = {"value": hex(100), "gas": hex(10**6)}
        names = node.mine([{"from": sender, "to": to} | options for sender, to in sends])
        signed = [node.call("eth_getRawTransactionByHash", name) for name in names]
        assert int(node.call("eth_getBalance", SHOP, "latest"), 16) == 128
        before = paid()
        internal = [("internal", wei) for wei in (1, 3, 11, 13)]
        assert sorted(before.values()) == [*internal, ("transaction", 100)]
        assert stack.count("evm_transactions") == 2

        node.mine()
        node.call("anvil_reorg", 2, [[raw, 1] for raw in signed])
        wait_until_equal(lambda: [row["block_number"] for row in page()["data"]], [4] * 5)
        assert (paid(), claim()) == (before, (1, 4, EVERY))
        ingest.stop()

        span, rows = ("--from", 1, "--to", 4, "--chain-id", CHAIN), snapshot(stack)
        stack.query("UPDATE evm_internal_transfers SET value = 9")
        stack.query("UPDATE evm_successful_transactions SET fee = 9 WHERE value = 100")
        output = stack.run("verify", *span, "--repair", expect=1, EVM_TRACES="false")
        assert "2 differences" in output
        assert "4: not repaired: its call traces were not fetched" in output
        stack.run("rebuild")
        assert snapshot(stack) == rows
        stack.query("DELETE FROM evm_internal_transfers WHERE value = 3")
        assert "Repaired 1 of 1" in stack.run("verify", *span, "--repair")

        stack.run("watch", "add", LIBRARY)
        assert "1 of them had been stored with call traces" in stack.run(
            "backfill", *span, EVM_TRACES="false"
        )
        wait_until_equal(claim, (1, 4, [kind for kind in EVERY if kind != "internal"]))
        assert paid() == before
        stack.run("backfill", *span, EVM_TRACES="true")
        wait_until_equal(claim, (1, 4, EVERY))
        assert paid() == before
