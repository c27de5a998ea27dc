"""FOLLOW=wallets: what is claimed, and what the commands that publish blocks do in a stride."""

from contextlib import ExitStack, contextmanager

import pytest

from prism_core.chain import NATIVE, SOLANA
from prism_core.errors import PrismError
from prism_dev.simulator.chain import FIRST_SLOT, SeededChain
from prism_dev.simulator.evm.chain import TOKENS, EvmChain, digest
from prism_dev.simulator.evm.node import CHAIN_ID, SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.payments import Payment
from prism_dev.simulator.solana.addresses import address
from prism_dev.simulator.solana.calls import DOLLAR
from prism_runtime.settings import load_settings
from tests.support.serving import get, serve
from tests.support.waiting import wait_for, wait_until_equal


class Shop:
    """Its chain moves only while something is waited for."""

    def __init__(self, stack, api, chain):
        self.stack, self.api, self.chain, self.tip = stack, api, chain, FIRST_SLOT
        names = ("shop", "guest", "other")
        self.wallet, self.guest, self.other = (
            digest(n, 40) if chain else address(n) for n in names
        )
        self.token, self.flags = (TOKENS[0], ["--chain-id", chain]) if chain else (DOLLAR, [])

    def pay(self, wallet, asset=NATIVE):
        return self.node.pay(Payment(wallet, 10**7, asset))

    def page(self, wallet, **filters):
        path = f"/api/evm/{self.chain}/payments" if self.chain else "/api/payments"
        return get(self.api, path, to=wallet, **filters)

    def paid(self, wallet):
        return {row.get("signature") or row["tx_hash"] for row in self.page(wallet)["data"]}

    def status(self):
        found = get(self.api, "/api/status")
        return found["evm"].get(str(self.chain), {}) if self.chain else found

    def wait(self, condition, what):
        def look():
            self.tip += 1
            if not self.chain:
                self.node.advance(self.tip)
            return condition()

        wait_for(look, what, 120)

    def reach(self, field, height):
        self.wait(lambda: (self.status().get(field) or 0) >= height, f"{field} {height}")

    def told(self):
        query = "SELECT wallet FROM events WHERE type = 'payment.finalized'"
        return [row["wallet"] for row in self.stack.query(query)]


@contextmanager
def shop_on(stack, source):
    stack.env |= {"FOLLOW": "wallets", "RECONCILE_RATE": "50", "EVM_STRIDE_SECONDS": "1.5"}
    with ExitStack() as held:
        shop = Shop(
            stack, held.enter_context(serve(stack)), CHAIN_ID if source == "evm" else SOLANA
        )
        if shop.chain:
            shop.node = SimulatedEvmNode(EvmChain(1, 2, 10**9, 1), lambda: shop.tip)
            stack.env |= {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": shop.node.url}
            stack.env["RECONCILE_TOKENS"] = shop.token
        else:
            shop.node = SimulatedNode(SeededChain(1, 6), finality_lag=8)
        held.enter_context(shop.node)
        stack.env |= {} if shop.chain else shop.node.env(source)
        notifier = stack.start("notifier")
        stack.start_pipeline()
        stack.run("watch", "add", shop.wallet, *shop.flags)
        notifier.wait_ready()
        shop.reconciler, shop.ingest = stack.start("reconciler"), stack.start("ingest")
        shop.reach("complete_through", 1)
        yield shop


@pytest.mark.long
@pytest.mark.parametrize("source", ["websocket", pytest.param("evm", marks=pytest.mark.outside_ci)])
def test_an_empty_answer_is_no_proof_and_the_balances_bring_the_payment(stack, source):
    with shop_on(stack, source) as shop:
        seen = shop.pay(shop.wallet)
        shop.wait(lambda: shop.paid(shop.wallet) == {seen.transaction}, "the payment")
        shop.reconciler.kill()
        shop.node.faults.drop_notifications = shop.node.faults.empty_index = True
        lost = shop.pay(shop.wallet, shop.token)  # on Solana, into a new account
        shop.reach("final_through", lost.height + 1)

        status, page = shop.status(), shop.page(shop.wallet)
        assert (status["proof"], status["scope"]) == ("by address", "watched")
        assert status["complete_through"] < lost.height < status["stored_through"]
        assert page["complete_through"] < lost.height
        assert shop.paid(shop.wallet) == {seen.transaction}
        shop.wait(lambda: "reconciler" in str(shop.status()["problems"]), "a problem")

        shop.node.faults.drop_notifications = shop.node.faults.empty_index = False
        stack.start("reconciler")
        shop.reach("complete_through", lost.height)
        assert shop.paid(shop.wallet) == {seen.transaction, lost.transaction}
        assert shop.page(shop.wallet)["by_address"]
        wait_until_equal(shop.told, [shop.wallet] * 2)
        assert not stack.query("SELECT * FROM entries WHERE kind = 'unexplained'")
        # No balance shows a failed transaction that someone else paid for.
        failed = shop.status()["tables"][f"{'evm_' * bool(shop.chain)}failed_transactions"]
        assert (
            not (failed["complete_from"] or 0) <= lost.height <= (failed["complete_through"] or 0)
        )
        assert not shop.status()["withdrawn"] or shop.chain  # whose simulator makes orphans


@pytest.mark.long
@pytest.mark.outside_ci
@pytest.mark.parametrize("source", ["websocket", "poll", "grpc", "evm"])
def test_a_stride_counts_for_no_later_wallet_until_its_blocks_are_fetched(stack, source):
    with shop_on(stack, source) as shop:
        sent = {}
        for wallet in (shop.guest, shop.wallet, shop.other):
            sent[wallet] = shop.pay(wallet, shop.token)
            shop.reach("stored_through", sent[wallet].height + 3)
        first, last = shop.status()["complete_from"], shop.status()["stored_through"]
        shop.reach("complete_through", last)
        stretch = "--from", first, "--to", last, *shop.flags
        assert " 0 differences" in stack.run("verify", *stretch)

        def claims_its_payment(wallet):
            page = shop.page(wallet, **{"token" if shop.chain else "mint": shop.token})
            return (page["complete_from"] or last + 1) <= sent[wallet].height

        stack.run("watch", "add", shop.other, *shop.flags)
        stack.start("history").wait_ready()
        stack.run("watch", "add", shop.guest, "--from", first, *shop.flags)
        shop.wait(lambda: claims_its_payment(shop.guest), "the guest's history")
        assert shop.paid(shop.guest) == {sent[shop.guest].transaction}
        stack.run("rebuild", "--from-raw")
        shop.reach("complete_through", shop.tip)
        assert claims_its_payment(shop.wallet) and claims_its_payment(shop.guest)
        assert not claims_its_payment(shop.other)
        assert shop.status()["complete_from"] <= first

        stack.run("backfill", *stretch)
        wait_until_equal(lambda: shop.paid(shop.other), {sent[shop.other].transaction})
        shop.reach("complete_through", shop.tip)
        assert " 0 differences" in stack.run("verify", *stretch)
        assert shop.status()["complete_from"] <= first and not shop.status()["gaps"]
        assert shop.told() == [shop.wallet]


def test_following_wallets_keeps_only_theirs_and_needs_a_node_that_gives_balances():
    assert load_settings(follow=" Wallets").index_scope == "watched"
    with pytest.raises(PrismError, match="INDEX_SCOPE=all"):
        load_settings(follow="wallets", index_scope="ALL")
    with pytest.raises(PrismError, match="RPC_HTTP_ENDPOINT"):
        load_settings(follow="wallets", stream_mode="grpc", grpc_endpoint="127.0.0.1:1")


@pytest.mark.long
@pytest.mark.outside_ci
@pytest.mark.parametrize("source", ["websocket", "evm"])
def test_a_wallets_money_and_range_outlast_the_strides_that_retention_drops(stack, source):
    stack.env |= {"RETENTION_SLOTS": "60", "PARTITION_SLOTS": "20", "FOLD_AFTER_HOURS": "0.001"}
    with shop_on(stack, source) as shop:
        early = shop.pay(shop.wallet, shop.token)
        shop.reach("complete_through", early.height)
        began = shop.page(shop.wallet)["complete_from"]
        retained = "SELECT retained_from FROM chains WHERE chain_id = %s"
        shop.wait(lambda: stack.value(retained, shop.chain) > early.height + 40, "retention")
        late = shop.pay(shop.wallet)
        shop.reach("complete_through", late.height)

        page = shop.page(shop.wallet)
        assert page["complete_from"] == began and page["complete_through"] >= late.height
        assert shop.paid(shop.wallet) == {early.transaction, late.transaction}
        wait_until_equal(shop.told, [shop.wallet] * 2)
        assert not stack.query("SELECT * FROM entries WHERE kind = 'unexplained'")
