"""On a real Anvil, following the wallets gives the money that reading every block does."""

import os
from functools import partial
from random import Random

import pytest

from tests.ledger.provider import Provider
from tests.ledger.walk import NATIVE, Walk
from tests.support.anvil import anvil
from tests.support.serving import get, serve
from tests.support.tables import wait_complete
from tests.support.twins import WORKERS, twins
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.outside_ci]

SEED, LAG, CHAIN = int(os.environ.get("SEED", 1)), 4, 2301
ABI = "event Transfer(address indexed from, address indexed to, uint256 value)"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", [{}, {"traces": False, "runs_code": False}])
def test_after_a_walk_both_have_the_same_entries_events_invoices_and_rows(servers, tmp_path, kind):
    random, env = Random(SEED), {"STREAM_MODE": "none", "RECONCILE_RATE": "200"}
    with (
        anvil(CHAIN, LAG) as node,
        Provider(node.http_url, **kind) as provider,
        twins(servers, tmp_path, EVM_RPC_ENDPOINT=provider.url, **env) as pair,
    ):
        walk = Walk(node, pair.wallets.api, *node.wallets[:2])
        for stack in pair.both:
            stack.env |= {"RECONCILE_TOKENS": ",".join(walk.assets[1:]), "EVM_STRIDE_SECONDS": "2"}
        pair.start(*WORKERS)
        pair.run("watch", "add", *walk.wallets, "--chain-id", CHAIN)
        (abi := tmp_path / "token.txt").write_text(ABI)
        pair.run("decoder", "add", abi, "--name=token", f"--address={walk.at['Plain']}")
        node.call("evm_mine")
        walk.first = node.tip
        for stack in pair.both:
            stack.env["EVM_START_BLOCK"] = str(walk.first)
        pair.start("ingest")

        stride_end = "SELECT min(block_number) FROM evm_blocks WHERE block_number >= %s"

        def reach(field, stack=pair.wallets):
            def figure():
                if node.tip < (stack.value(stride_end, tip) or 0) + LAG:
                    node.call("evm_mine")  # a stride counts once its last block is final
                return get(stack.api, "/api/status")["evm"].get(str(CHAIN), {}).get(field) or 0

            tip = node.tip
            node.call("anvil_mine", hex(LAG + 1))
            wait_for(lambda: figure() >= tip, field, 180)
            return tip

        reach("complete_through")
        reach("complete_through", pair.chain)
        for order, till, amount in [
            ("paid", "0x" + "d1" * 20, 1000),
            ("short", "0x" + "d2" * 20, 9),
        ]:
            pair.invoice(order, 3600, chain=CHAIN, asset=NATIVE, amount="1000", to=till)
            walk.send(walk.payer, amount, to=till)
        for turn in range(4):
            for name in random.sample(list(walk.moves(random)), 7):
                walk.moves(random)[name]()
                node.call("anvil_mine", hex(random.randrange(1, 6)), "0x0")
            walk.call(walk.payer, "Plain", "transfer", node.wallets[5], 7)  # only a decoder's
            if turn == 1:
                pair.wallets.running.pop("ingest").kill()
            elif turn == 2:
                pair.wallets.launch("ingest")
            if turn != 1:
                walk.check_statements(reach("complete_through"), random)
        node.call("evm_increaseTime", 7200)
        node.call("evm_mine")
        through = reach("complete_through")
        unended = "SELECT 1 FROM invoices WHERE ended_at IS NULL"
        wait_for(lambda: not any(stack.query(unended) for stack in pair.both), "the invoices", 120)

        found = pair.wait_same({CHAIN: through}, ["token.evt_transfer"])
        assert found["invoices"] == {("paid", "invoice.paid"), ("short", "invoice.expired")}
        assert len(found["events"]) > 8 and len(found["token.evt_transfer"]) > 4
        assert pair.wallets.count("evm_blocks") < pair.chain.count("evm_blocks") * 0.7


def test_coin_that_a_contract_passes_on_at_once_is_still_a_payment(stack):
    forwarder = "0x" + "f0" * 20
    with anvil(CHAIN, LAG) as node, serve(stack) as api:
        # Calls address 0xff with all that it was sent.
        node.call("anvil_setCode", forwarder, "0x60006000600060003460ff5af100")
        node.call("anvil_setBalance", forwarder, "0x1")
        stack.env |= {"FOLLOW": "wallets", "STREAM_MODE": "none", "EVM_RPC_ENDPOINT": node.http_url}
        stack.start_pipeline()
        stack.run("watch", "add", forwarder)
        ingest = stack.start("ingest", EVM_STRIDE_SECONDS=1)
        wait_complete(stack, node.tip, CHAIN)
        sent = node.send(**{"from": node.wallets[0], "to": forwarder, "value": hex(1000)})
        assert node.call("eth_getBalance", forwarder, "latest") == "0x1"

        page = partial(get, api, f"/api/evm/{CHAIN}/payments", to=forwarder)
        (payment,) = wait_for(lambda: page()["data"], "the payment")
        assert (payment["tx_hash"], payment["received"]) == (sent["transactionHash"], "1000")
        assert f"since {forwarder} is a contract" in ingest.output
