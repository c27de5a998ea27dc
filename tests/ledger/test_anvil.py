"""The ledger on a real Anvil, with compiled contracts. SEED and ROUNDS choose the walk."""

import os
from contextlib import ExitStack, contextmanager
from random import Random

import pytest

from prism_core.errors import PrismError
from prism_dev.simulator.evm.chain import digest
from prism_ops import invoices
from tests.ledger.provider import Provider
from tests.ledger.walk import NATIVE, Walk
from tests.support.anvil import ETHER, anvil
from tests.support.receiver import LOOPBACK, Receiver
from tests.support.serving import get, serve
from tests.support.stack import settings_of
from tests.support.tables import wait_complete
from tests.support.waiting import wait_for, wait_until_equal

pytestmark = pytest.mark.long

SEED, ROUNDS = (int(os.environ.get(name, given)) for name, given in [("SEED", 1), ("ROUNDS", 5)])
LAG = 4
DEFAULT = "payment.finalized,credit.finalized"


@pytest.fixture(scope="module")
def stack(shared_stack):
    """Each test has a chain of its own."""
    shared_stack.env |= {"STREAM_MODE": "none", "WEBHOOK_PRIVATE_HOSTS": LOOPBACK}
    notifier = shared_stack.start("notifier")
    shared_stack.start_pipeline()
    notifier.wait_ready()
    with serve(shared_stack) as shared_stack.api:
        yield shared_stack


class Shop(Walk):
    def settle(self):
        """Makes all so far final, and returns its last block."""
        last = self.node.tip
        self.node.call("anvil_mine", hex(LAG))
        return last

    def wait_stored(self):
        sql = "SELECT 1 FROM block_checks WHERE chain_id = %s AND hash = %s AND whole"
        name = self.node.hash_at(self.node.tip)
        wait_for(lambda: self.stack.query(sql, self.node.chain_id, name), "the tip")

    def set_balance(self, wallet, change):
        """Anvil changes its latest block's state, so nobody may ask for that block before."""
        with self.providers[0].paused:
            self.node.call("evm_mine")
            self.node.call("anvil_setBalance", wallet, hex(self.balance(wallet, NATIVE) + change))
            self.node.call("evm_mine")

    def unexplained(self, wallet):
        rows = reversed(self.entries(wallet))
        return [(r["asset"], int(r["change"])) for r in rows if r["kind"] == "unexplained"]

    def start_reconciler(self):
        self.reconciler = self.stack.start("reconciler", **self.env)


@contextmanager
def shop_on(stack, chain_id, *kinds, name_tokens=True):
    with ExitStack() as held:
        node = held.enter_context(anvil(chain_id, LAG))
        shop = Shop(node, stack.api, *node.wallets[:2])
        shop.stack, shop.receiver = stack, held.enter_context(Receiver())
        shop.providers = [held.enter_context(Provider(node.http_url, **kind)) for kind in kinds]
        shop.env = {"EVM_RPC_ENDPOINT": ",".join(each.url for each in shop.providers)}
        shop.env |= {"RECONCILE_RATE": 200}
        shop.env |= {"RECONCILE_TOKENS": ", ".join(shop.assets[1:]) if name_tokens else ""}
        shop.start_reconciler()
        stack.run("watch", "add", *shop.wallets, "--chain-id", chain_id)
        shop.receiver.subscribe(stack, DEFAULT, chain_id=chain_id)
        node.call("evm_mine")
        shop.first = node.tip
        ingest = stack.start("ingest", EVM_START_BLOCK=shop.first, **shop.env)
        wait_complete(stack, node.tip, chain_id)
        try:
            yield shop
        finally:
            ingest.kill()
            shop.reconciler.kill()
        assert not shop.receiver.forged


@pytest.mark.parametrize(
    ("chain_id", "kind"),
    [
        (2001, {}),
        pytest.param(
            2002, {"traces": False, "keeps": 24, "runs_code": False}, marks=pytest.mark.outside_ci
        ),
    ],
)
def test_after_any_walk_the_books_are_the_nodes_and_each_credit_is_told_once(stack, chain_id, kind):
    random = Random(SEED * chain_id)
    with shop_on(stack, chain_id, kind) as shop:
        shop.check_statements(shop.settle(), random)
        deck = []
        for _ in range(ROUNDS):
            for _ in range(4):
                moves = shop.moves(random)
                moves["set balance"] = lambda: shop.set_balance(
                    shop.hot, random.randint(-9, 9) * 7**18
                )
                moves["reorg"] = lambda: reorg(shop, random)
                deck = deck or random.sample(list(moves), len(moves))
                moves[deck.pop()]()
            shop.check_statements(through := shop.settle(), random)
            shop.check_credits(shop.receiver, through)
        traced = {asset for asset, _ in shop.unexplained(shop.cold)}
        assert traced <= {shop.at["Rebasing"], *([NATIVE] if kind else [])}


def reorg(shop, random):
    """Takes back a payment that Prism has stored."""
    snapshot = shop.node.call("evm_snapshot")
    shop.moves(random)[random.choice(["deposit", "taxed token", "wrap"])]()
    shop.wait_stored()
    with shop.providers[0].paused:
        shop.node.call("evm_revert", snapshot)
        shop.moves(random)["token"]()
        shop.node.call("evm_mine")


def test_tokens_are_worth_what_the_balance_shows_and_spam_is_marked(stack):
    with shop_on(stack, 2003, {}, name_tokens=False) as shop:
        cold, path = shop.cold, f"/api/evm/{shop.node.chain_id}/payments"

        def balances(wallet):
            rows = get(shop.api, shop.route(wallet, "balances"))["data"]
            return {row["token"]: (row["balance"], row["spam"]) for row in rows}

        # Before any of it is final.
        wait_until_equal(lambda: balances(shop.hot), {NATIVE: (str(10_000 * ETHER), False)})
        shop.call(shop.payer, "Taxed", "transfer", cold, 100)
        for name in ("Spam", "Mute", "Greedy"):
            shop.call(shop.payer, name, "spoof", shop.payer, cold, 5)
        shop.call(shop.hot, "Wrapped", "deposit", value=4 * ETHER)
        shop.call(shop.hot, "Wrapped", "transfer", shop.payer, ETHER // 2)
        through = shop.settle()
        names = {address: name for name, address in shop.at.items()}

        def brief(rows):
            fields = ("received", "amount", "verified", "spam")
            return {names[row["token"]]: tuple(row[name] for name in fields) for row in rows}

        unread = ("5", "5", False, True)
        paid = {"Taxed": ("98", "100", True, False), "Mute": unread, "Greedy": unread}
        events = shop.receiver.events
        wait_until_equal(lambda: brief(e["data"] for e in events() if "token" in e["data"]), paid)
        assert brief(get(shop.api, path, to=cold)["data"]) == paid
        shop.wait_all_reconciled(cold, through)
        assert balances(cold)[shop.at["Spam"]][1]
        shop.wait_all_reconciled(shop.hot, through)
        assert balances(shop.hot)[shop.at["Wrapped"]] == (str(7 * ETHER // 2), False)
        wrapped = shop.entries(shop.hot, asset=shop.at["Wrapped"])
        assert [(row["kind"], row["credit"]) for row in wrapped] == [
            ("transfer", False),
            ("other", True),
        ]


@pytest.mark.outside_ci
def test_a_payment_that_a_provider_leaves_out_is_fetched_from_another_and_told_once(stack):
    with shop_on(stack, 2004, {}, {}) as shop:
        first, other = shop.providers
        shop.check_statements(shop.settle(), Random(0))

        def drop(move, *providers):
            with first.paused, other.paused:
                name = shop.moves(Random(3))[move]()["transactionHash"]
                for provider in providers:
                    provider.dropped.add(name)

        for move in ("deposit", "token"):
            drop(move, first)
        shop.check_statements(through := shop.settle(), Random(0))
        shop.check_credits(shop.receiver, through)
        assert [event["type"] for event in shop.receiver.events()] == ["payment.finalized"] * 2
        assert shop.reconciler.metric("indexer_blocks_repaired_total") == 2

        # With no copy anywhere it is a credit, and the payment that turns up is no second one.
        drop("deposit", first, other)
        shop.check_statements(through := shop.settle(), Random(0))
        shop.check_credits(shop.receiver, through)
        credit = shop.receiver.events()[-1]["data"]
        assert (credit["kind"], credit["height"]) == ("unexplained", through)
        page = get(shop.api, f"/api/evm/2004/payments?to={credit['wallet']}&from_block={through}")
        assert (page["data"], [row["id"] for row in page["credits"]]) == ([], [credit["id"]])
        for provider in shop.providers:
            provider.dropped.clear()
        stack.run("verify", "--from", through, "--to", through, "--repair", **shop.env)

        def late():
            asked = {"chain": 2004, "types": "payment.finalized,entry.withdrawn", "limit": 500}
            rows = get(shop.api, "/api/events", **asked)["data"][2:]
            return {e["type"]: e["data"].get("replaces") or e["data"]["id"] for e in rows}

        wait_until_equal(
            late, dict.fromkeys(("entry.withdrawn", "payment.finalized"), credit["id"])
        )
        assert not shop.unexplained(credit["wallet"])
        shop.moves(Random(4))["deposit"]()
        shop.check_credits(shop.receiver, shop.settle())


@pytest.mark.outside_ci
def test_a_node_that_cannot_tell_gives_not_known_and_no_entry(stack):
    with shop_on(stack, 2005, {}) as shop, anvil(2005, LAG) as fork:
        (provider,), cold = shop.providers, shop.cold
        shop.check_statements(known := shop.settle(), Random(0))
        fork.call("anvil_setBalance", cold, hex(7 * ETHER))
        fork.call("anvil_mine", hex(60))
        for name, trouble, cure in [("state_from", fork.http_url, None), ("limited", True, False)]:
            with provider.paused:
                setattr(provider, name, trouble)
                before, known = provider.state_calls, shop.node.tip
            shop.send(shop.payer, ETHER, to=cold)
            wait_complete(stack, shop.settle() + LAG, 2005)
            wait_for(lambda before=before: provider.state_calls > before + 2, "its calls")
            found = shop.statement(cold, to_block=known + 1)
            assert (found["complete"], found["closing"], len(found["data"]) > 0) == (
                False,
                None,
                True,
            )
            assert found["reconciled_through"] <= known
            setattr(provider, name, cure)
            shop.reconciler.kill()
            shop.start_reconciler()
            shop.check_statements(known + 1, Random(0))

        provider.runs_code = False
        shop.check_statements(shop.settle(), Random(0))
        provider.zero_once = True
        shop.check_statements(shop.settle(), Random(0))
        assert not (provider.zero_once or shop.unexplained(shop.hot) or shop.unexplained(cold))

        # A pruned node cannot say in which block the money came.
        provider.keeps, before = 2 * LAG, shop.node.tip
        with provider.paused:
            shop.node.call("anvil_mine", hex(24))
            shop.node.call("anvil_setBalance", cold, hex(5 * ETHER))
            shop.node.call("anvil_mine", hex(3 * LAG))
        wait_until_equal(lambda: shop.unexplained(cold), [(NATIVE, 3 * ETHER)])
        inside = shop.statement(cold, to_block=before + 20)
        assert (inside["complete"], inside["closing"]) == (False, None)
        whole = shop.statement(cold)
        assert (whole["complete"], whole["closing"]) == (True, str(5 * ETHER))


def test_invoices_paid_while_the_reconciler_was_down_are_paid_and_the_rest_expire(stack):
    with shop_on(stack, 2009, {"traces": False}, {"traces": False}, name_tokens=False) as shop:
        shop.receiver.subscribe(stack, "invoice", "/invoices")
        settings, node, payer = settings_of(stack.env | shop.env), shop.node, shop.payer

        def dropped(to):
            with shop.providers[0].paused:
                shop.providers[0].dropped.add(shop.send(payer, 1000, to=to)["transactionHash"])

        def token(name):
            return shop.at[name], lambda to: shop.call(payer, name, "transfer", to, 1000)

        cases = {
            "by a contract": (NATIVE, lambda to: shop.call(payer, "Safe", "pay", to, value=1000)),
            "left out": (NATIVE, dropped),
            "a token": token("Plain"),
            "taxed": token("Taxed"),
            "unpaid": (shop.at["Wrapped"], lambda to: None),
            "mute": (shop.at["Mute"], lambda to: None),
            "late": (NATIVE, lambda to: None),
        }
        shop.reconciler.kill()
        made = {}
        for order, (asset, pay) in cases.items():
            way = {"chain": 2009, "asset": asset, "amount": 1000, "to": digest(order, 40)}
            asked = {"order": order, "expires_in": "1h", "accept": [way]}
            made[order] = invoices.add(settings, asked).id
            pay(way["to"])
        with pytest.raises(PrismError, match=r"accept\[0\].asset: the chain has no such token"):
            invoices.add(settings, asked | {"order": "typo", "accept": [way | {"asset": payer}]})
        node.call("evm_increaseTime", 365 * 86_400)
        shop.send(payer, 1000, to=digest("late", 40))
        shop.settle()
        wait_for(lambda: invoices.find(settings, made["left out"]).status == "closing", "closing")
        shop.start_reconciler()

        def ends():
            events = shop.receiver.events("/invoices")
            return {e["data"]["order"]: e["type"] for e in events if e["type"] != "invoice.updated"}

        paid = dict.fromkeys(["by a contract", "left out", "a token"], "invoice.paid")
        wait_until_equal(ends, dict.fromkeys(["taxed", "unpaid", "late"], "invoice.expired") | paid)
        mute = "the token on evm-2009 gives no balances, and may be no token at all"
        wait_until_equal(lambda: invoices.find(settings, made["mute"]).reasons, [mute])
        assert invoices.find(settings, made["late"]).late == "1000"
        assert 0 < int(invoices.find(settings, made["taxed"]).short) < 100
