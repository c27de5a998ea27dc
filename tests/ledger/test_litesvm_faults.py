"""The reconciler on Solana: new wallets, providers that are wrong, restarts and history.

The tests share one chain, and each has wallets of its own.
"""

import pytest
from solders.account import Account

from tests.support.serving import get
from tests.support.solana_market import SOL, ends, told
from tests.support.svm_chain import hash_of
from tests.support.svm_rig import Rig

pytestmark = [pytest.mark.long, pytest.mark.timeout(120)]


@pytest.fixture(scope="module")
def shared_rig(servers, tmp_path_factory):
    with Rig(servers, tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture
def rig(shared_rig):
    rig = shared_rig
    if rig.watched:
        rig.unwatch(*rig.watched)
    for node in (rig.first, rig.second):
        node.recover()
    rig.restart_reconciler()
    rig.market.shops.clear()
    return rig


@pytest.fixture
def dollar(rig):
    return rig.market.plain[0]


@pytest.fixture
def shop(rig, dollar):
    """It is watched, has 10 SOL and a dollar, and is reconciled up to the chain's tip."""
    shop = rig.market.new_shop(dollar)
    rig.block()
    rig.watch(shop)
    rig.settle()
    rig.settle()
    return shop


def balances(rig, wallet, **params):
    page = get(rig.api, f"/api/addresses/{wallet}/balances", **params)
    return {row["mint"]: row["balance"] and int(row["balance"]) for row in page["data"]}


def reconciled(rig, wallet, asset="SOL"):
    page = get(rig.api, "/api/payments", to=str(wallet), mint=str(asset))
    return page["reconciled_from"], page["reconciled_through"]


def types(rig, wallet):
    return [event["type"] for event in rig.events(wallet)]


def test_a_wallet_that_never_moves_has_its_balances_at_once_and_a_range_later(rig):
    market = rig.market
    wallet = market.new_shop(*market.mints)
    rig.block()
    before = rig.block(final=False)
    rig.watch(wallet)
    rig.reconcile(after=1)

    page = get(rig.api, f"/api/addresses/{wallet}/balances")
    held = dict.fromkeys(map(str, market.mints), SOL) | {str(market.taxed): SOL - 5000}
    assert balances(rig, wallet) == held | {"SOL": 10 * SOL}
    assert {row["decimals"] for row in page["data"]} == {9}
    assert (page["slot"], page["reconciled_through"]) == (before, None)

    slot = rig.settle()
    for asset in ("SOL", *market.mints, market.customer):  # the last is a mint that it never had
        assert reconciled(rig, wallet, asset) == (before + 1, slot)
        rig.assert_books(wallet, asset, before, slot)
    assert not rig.events(wallet)


def test_a_watched_token_account(rig, dollar):
    market = rig.market
    owner = market.new_shop(dollar)
    account, start = market.account(owner, dollar), rig.block()
    rig.watch(account)
    rig.reconcile(after=1)
    assert balances(rig, account) == {"SOL": rig.chain.account(account).lamports, str(dollar): SOL}

    market.deposit(owner, dollar, 5)
    rig.settle()
    rig.first.left_out.add(market.deposit(owner, dollar, 6))
    slot = rig.settle()
    for asset in ("SOL", dollar):
        rig.assert_books(account, asset, start, slot)
    rig.assert_told_once(owner)

    market.plain, plain = [dollar], market.plain
    market.close(owner)
    market.plain, slot = plain, rig.settle()
    for asset in ("SOL", dollar):
        rig.assert_books(account, asset, start, slot)
    assert not rig.unexplained(account)


@pytest.mark.parametrize("asset", ["SOL", "a token", "a new mint"])
@pytest.mark.parametrize("shifts", [False, True], ids=["last", "before another"])
def test_a_payment_that_a_provider_leaves_out_is_fetched_from_the_other(
    rig, shop, dollar, asset, shifts
):
    market, start = rig.market, rig.chain.tip
    mint = {"SOL": None, "a token": dollar, "a new mint": market.taxed}[asset]
    rig.first.left_out = rig.first.unindexed = {dropped := market.deposit(shop, mint, 7000)}
    if shifts:
        market.deposit(shop, None, 8000)
    slot = rig.block()
    assert dropped not in {signature for signature, *_ in told(rig.events(shop))}
    assert reconciled(rig, shop, mint or "SOL")[1] == start

    rig.reconcile()

    for each in {"SOL", mint or "SOL"}:
        rig.assert_books(shop, each, start, slot)
    rig.assert_told_once(shop)
    assert types(rig, shop) == ["payment.finalized", *["credit.finalized"] * shifts]
    assert not rig.unexplained(shop)
    assert dropped in {
        row["signature"] for row in get(rig.api, "/api/payments", to=str(shop))["data"]
    }


def test_a_payment_that_is_left_out_before_the_nodes_first_answer_is_found_too(rig, dollar):
    shop = rig.market.new_shop(dollar)
    start = rig.block()
    rig.watch(shop)
    for lamports in (1000, 2000, 3000):
        paid = rig.market.deposit(shop, None, lamports)
        if lamports == 2000:
            rig.first.left_out = rig.first.unindexed = {paid}
        rig.block()
    rig.assert_books(shop, "SOL", start, rig.settle())
    assert types(rig, shop) == ["payment.finalized"] * 3


@pytest.mark.parametrize("fault", ["behind", "rate-limited"])
def test_the_provider_that_has_the_payment_is_awaited(rig, shop, fault):
    start = rig.chain.tip
    rig.first.left_out = rig.first.unindexed = {rig.market.deposit(shop, None, 7000)}
    rig.second.stuck_at, rig.second.rate_limited = start, fault == "rate-limited"
    slot = rig.settle()
    for _ in range(10):
        rig.reconcile(after=10)
    rig.write()
    assert (reconciled(rig, shop)[1], rig.events(shop)) == (start, [])

    rig.second.recover()
    rig.reconcile()
    rig.assert_books(shop, "SOL", start, slot)
    assert types(rig, shop) == ["payment.finalized"]


@pytest.mark.parametrize(
    ("asset", "shifts"), [("SOL", False), ("a token", True), ("a new mint", False)]
)
def test_a_payment_that_no_provider_gives_is_a_credit_until_a_backfill_explains_it(
    rig, shop, dollar, asset, shifts
):
    market, start = rig.market, rig.chain.tip
    mint = {"SOL": None, "a token": dollar, "a new mint": market.plain[1]}[asset]
    name = str(mint or "SOL")
    rig.restart_reconciler(rig.first)
    rig.first.left_out = {dropped := market.deposit(shop, mint, 7000)}
    later = {(market.deposit(shop, None, 8000), str(shop), "SOL"): 8000} if shifts else {}
    slot = rig.settle()

    rig.assert_books(shop, name, start, slot)
    assert rig.unexplained(shop) == [7000]
    events = rig.events(shop)
    assert dict(told(events)) == later | {(None, str(shop), name): 7000}

    rig.backfill(rig.second, slot)
    slot = rig.settle()

    for each in {"SOL", name}:
        rig.assert_books(shop, each, start, slot)
    assert (rig.unexplained(shop), rig.events(shop)) == ([], events)
    entries = get(rig.api, "/api/entries", wallet=str(shop), chain="solana")["data"]
    assert [(e["transaction"], e["replaces"]) for e in entries] == [
        *((signature, None) for signature, *_ in later),
        (dropped, events[-1]["data"]["id"]),
    ]


@pytest.mark.parametrize("place", ["first", "last"])
def test_a_backfill_from_a_provider_that_leaves_a_payment_out_changes_nothing(rig, shop, place):
    start, paid = rig.chain.tip, [rig.market.deposit(shop, None, n) for n in (7000, 8000)]
    slot = rig.settle()
    rig.second.left_out = {paid[place == "last"]}

    assert "lacks transactions" in rig.backfill(rig.second, slot)[slot]

    rig.assert_books(shop, "SOL", start, rig.settle())
    rig.assert_told_once(shop)


@pytest.mark.parametrize("fault", ["behind", "of another cluster", "rate-limited"])
def test_a_node_that_cannot_tell_leaves_the_balance_not_known(rig, shop, fault):
    start, node = rig.chain.tip, rig.second
    rig.restart_reconciler(node)
    node.stuck_at = start if fault == "behind" else None
    node.genesis = hash_of("elsewhere") if fault == "of another cluster" else node.genesis
    node.rate_limited = fault == "rate-limited"
    rig.market.deposit(shop, None, 7000)
    slot = rig.settle()

    assert reconciled(rig, shop)[1] == start
    assert ends(rig.api, shop, "SOL", start, slot) is None
    assert balances(rig, shop, slot=slot)["SOL"] is None
    assert not rig.unexplained(shop)

    node.recover()
    slot = rig.settle()
    rig.assert_books(shop, "SOL", start, slot)
    rig.assert_told_once(shop)


def test_a_provider_that_is_behind_gives_way_to_one_that_is_not(rig, shop):
    rig.restart_reconciler(rig.second, rig.first)
    rig.second.stuck_at = start = rig.chain.tip
    rig.market.deposit(shop, None, 7000)
    rig.block(skipped=200)
    slot = rig.settle()
    rig.assert_books(shop, "SOL", start, slot)


def test_a_balance_from_another_block_of_the_same_slot_makes_no_entry(rig, shop):
    start = rig.chain.tip
    rig.market.deposit(shop, None, 7000)
    slot = rig.block(final=False)
    richer = Account(99 * SOL, b"", rig.chain.account(shop).owner)
    rig.first.fork = {slot: rig.chain.holdings(slot) | {str(shop): richer}}
    rig.reconcile(after=2)

    last = rig.settle()

    assert not rig.unexplained(shop)
    rig.assert_books(shop, "SOL", start, last)
    rig.assert_told_once(shop)


def test_nor_does_such_a_first_balance(rig):
    wallet = rig.market.new_shop()
    rig.block()
    rig.watch(wallet)
    slot = rig.block(final=False)
    rig.first.fork = {slot: rig.chain.holdings(slot) | {str(wallet): None}}
    rig.reconcile(after=1)

    start, last = rig.settle(), rig.settle()

    assert (rig.unexplained(wallet), rig.events(wallet)) == ([], [])
    rig.assert_books(wallet, "SOL", start, last)


def test_a_new_wallet_is_listed_as_soon_as_a_provider_is_back(rig, dollar):
    rig.restart_reconciler(rig.first)
    rig.watch(rig.market.new_shop())
    wallet = rig.market.new_shop(dollar)
    rig.settle()
    rig.watch(wallet)
    rig.first.rate_limited = True
    rig.now += 1
    for _ in range(12):
        rig.step()
    rig.first.recover()
    rig.reconcile(after=30)
    assert balances(rig, wallet) == {"SOL": 10 * SOL, str(dollar): SOL}


def test_an_empty_listing_does_not_say_that_a_wallet_with_tokens_has_no_others(rig, shop):
    start, mint = rig.chain.tip, rig.market.plain[1]
    rig.restart_reconciler(rig.first)
    rig.first.lists_nothing, rig.first.left_out = True, {rig.market.deposit(shop, mint, 7000)}
    slot = rig.settle()

    assert reconciled(rig, shop, mint)[1] == start
    assert balances(rig, shop, mint=str(mint), slot=slot) == {str(mint): None}
    assert reconciled(rig, shop)[1] == slot
    assert not rig.unexplained(shop)


def test_an_empty_listing_is_held_against_the_other_providers(rig, dollar):
    wallet = rig.market.new_shop(dollar)
    rig.block()
    rig.first.lists_nothing = True
    rig.watch(wallet)
    rig.settle()
    assert balances(rig, wallet, mint=str(dollar)) == {str(dollar): SOL}


def test_tokens_that_the_only_provider_did_not_list_at_first_are_no_credit(rig, dollar):
    wallet = rig.market.new_shop(dollar)
    start = rig.block()
    rig.restart_reconciler(rig.first)
    rig.first.lists_nothing = True
    rig.watch(wallet)
    rig.settle()
    rig.first.recover()
    found, slot = rig.settle(), rig.settle()

    rig.assert_books(wallet, dollar, found, slot)
    assert ends(rig.api, wallet, dollar, start, slot) is None
    assert (rig.unexplained(wallet), rig.events(wallet)) == ([], [])


def test_all_calls_together_keep_to_the_rate(rig, dollar):
    market, rate = rig.market, 0.5
    shops = [market.new_shop(dollar) for _ in range(3)]
    rig.block()
    rig.watch(*shops)
    rig.restart_reconciler(RECONCILE_RATE=rate)
    rig.settle()
    rig.first.left_out = {market.deposit(shop, None, 7000) for shop in shops}
    rig.block()
    for node in (rig.first, rig.second):
        node.calls.clear()
    began = rig.now + 300  # by the rig's clock, which moves only while a call awaits its turn

    rig.reconcile(after=300)

    calls = rig.first.calls + rig.second.calls
    assert {"getBlock", "getSignaturesForAddress", "getTokenAccountsByOwner"} < set(calls)
    assert len(calls) <= 1 + rate * (rig.now - began)
    assert calls.count("getBlock") == 2  # one block, once from each provider
    rig.assert_told_once(*shops)


def test_a_restart_at_any_step_loses_nothing_and_repeats_nothing(rig, shop, dollar):
    market, start = rig.market, rig.chain.tip
    rig.first.left_out = {market.deposit(shop, mint, 7000) for mint in (dollar, market.taxed)}
    rig.chain.reward(shop, 55)
    market.credits[None, str(shop), "SOL"] += 55
    slot = rig.block()
    for steps in range(1, 10):
        rig.restart_reconciler()
        for _ in range(steps):
            rig.step()
        if steps % 2:  # else the next one starts before the writer has this one's records
            rig.write()
    rig.restart_reconciler()
    rig.reconcile()

    for asset in ("SOL", dollar, market.taxed):
        rig.assert_books(shop, asset, start, slot)
    rig.assert_told_once(shop)
    assert rig.unexplained(shop) == [55]


def test_a_wallet_that_is_added_again_starts_a_new_range(rig, shop, dollar):
    market, start, other = rig.market, rig.chain.tip, rig.market.plain[1]
    rig.unwatch(shop)
    market.shops.remove(shop)
    for mint in (None, other):
        market.deposit(shop, mint, 7000)
    rig.block()
    rig.watch(shop)
    market.shops.append(shop)
    again = rig.block()
    rig.reconcile(after=1)
    assert balances(rig, shop) == {"SOL": 10 * SOL + 7000, str(dollar): SOL, str(other): 7000}

    market.deposit(shop, None, 8000)
    slot = rig.settle()

    for asset in ("SOL", dollar, other):
        rig.assert_books(shop, asset, again, slot)
        assert ends(rig.api, shop, asset, start, slot) is None
    rig.assert_told_once(shop)


def test_history_extends_the_reconciled_range(rig, dollar):
    market, start = rig.market, rig.block()
    wallet = market.new_shop(dollar)
    market.shops.clear()
    rig.block()
    for mint in (None, dollar):
        market.deposit(wallet, mint, 7000)
        rig.block()
    rig.watch(wallet)
    rig.settle()
    slot = rig.settle()
    assert ends(rig.api, wallet, "SOL", start, slot) is None

    rig.fetch_history(rig.watch(wallet, since=start + 1))
    slot = rig.settle()

    for asset in ("SOL", dollar):
        assert reconciled(rig, wallet, asset) == (start + 1, slot)
        rig.assert_books(wallet, asset, start, slot)
    assert (rig.unexplained(wallet), rig.events(wallet)) == ([], [])
