"""A wrong "paid" or "not paid" is the worst that the page can do."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from urllib.parse import urlencode

from playwright.sync_api import expect

from prism_dev.simulator import build
from prism_dev.simulator.build import FAILURE, PAYER, SOL, address, memo, sol_transfer, transaction
from prism_dev.simulator.solana.addresses import TOKEN_2022
from prism_domain.retention.drop import drop_range
from prism_domain.store.partitions import Range
from tests.support import evm_blocks as evm
from tests.support.api_rows import complete
from tests.support.browser import assert_accessible, panel, search, shows

SHOP, ORDER, FAKE = address("shop"), address("order"), address("worthless")
USDC = "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v"
PYUSD = "2b1kV6DkPAnxd5ixfnxCpjxmKwqjjaYmCZfHsFu24GXo"
EVM_USDC = "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48"
INVOICE = {"memo": "invoice 1", "asset": "USDC", "amount": "12.5"}
ASKED = count()  # so that no two URLs are the same


def dollars(units, text="invoice 1", mint=USDC, sender=PAYER, **options):
    return transaction(build.token_transfer(sender, SHOP, units, mint=mint), memo(text), **options)


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def answers(page, title, *texts):
    expect(panel(page, "Answer").get_by_role("heading")).to_contain_text(title)
    shows(page, "Answer", *texts)


def ask(site, title, *texts, **question):
    site.page.evaluate("document.querySelector('main')?.replaceChildren()")  # the old answer
    site.open(f"paid?{urlencode({'to': SHOP, 'n': next(ASKED)} | question)}")
    answers(site.page, title, *texts)


def test_an_invoice_goes_from_not_seen_to_final(site, page):
    site.block()
    site.healthy()
    site.open("paid")
    for label, value in ("Wallet", SHOP), ("Memo", "invoice 1"), ("Asset", "usdc"):
        page.get_by_label(label, exact=True).fill(value)
    page.get_by_label("Amount").fill("12.5")
    page.keyboard.press("Enter")
    answers(page, "No payment seen up to 2025-10-09 08:54:00 UTC", "balance was not checked")
    assert_accessible(page)
    page.evaluate("document.querySelector('.verdict').id = 'old'")
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#old")).to_have_count(0)  # no poll replaces it: it was asked afresh

    site.block(dollars(12_499_999))
    answers(page, "Too little seen", "12.499999 USDC")
    orphan = site.block(dollars(1))
    answers(page, "Paid, but not final", "12.5 USDC in 2 payments")
    site.withdraw(orphan)
    answers(page, "Too little seen", "withdrawn by a reorg")
    site.finalize(site.block(dollars(1), slot=103))
    answers(page, "Paid and final")
    shows(page, "Payments", "12499999 base units")
    assert_accessible(page)


def test_what_only_looks_like_the_payment_does_not_count(site, page):
    enough = 20_000_000
    site.finalize(
        site.block(
            dollars(enough, mint=FAKE),
            dollars(enough, error=FAILURE),
            dollars(enough, sender=SHOP),
            dollars(0),
            dollars(enough, "invoice 10"),
            transaction(sol_transfer(PAYER, SHOP, 1), memo("dust")),
            transaction(sol_transfer(PAYER, SHOP, 2 * SOL, references=(ORDER,))),
        )
    )
    site.healthy()
    ask(site, "No payment seen up to", "1 transaction with this memo failed", **INVOICE)
    shows(page, "Payments", "Another asset", "From this wallet itself")
    ask(site, "Something was paid", "0.000000001 SOL", "Anyone can send dust", memo="dust")
    search(page, f"solana:{SHOP}?amount=2&reference={ORDER}")
    answers(page, "Paid and final", "2 SOL")
    ask(site, "Too little seen", reference=ORDER, asset="SOL", amount="2.0000000001")
    site.sql("UPDATE asset_transfers SET received = NULL WHERE mint = %s", USDC)
    ask(site, "Not known", "What was received", **INVOICE | {"memo": "invoice 10"})
    site.sql("UPDATE asset_transfers SET mint = 'unknown' WHERE mint = %s", FAKE)
    ask(site, "Not known", "Its token is not known", **INVOICE)
    for change, why in [
        ({"amount": "1,250"}, "no commas"),
        ({"asset": "USDX"}, "not a well-known token"),
        ({"asset": ""}, "which asset"),
        ({"since": "today"}, "not a time"),
        ({"memo": ""}, "Give the memo"),
    ]:
        site.open(f"paid?{urlencode({'to': SHOP} | INVOICE | change)}")
        expect(page.get_by_role("alert")).to_contain_text(why)


def test_not_paid_needs_the_whole_period_and_health(site, page):
    first, second, third = site.block(), site.block(slot=200), site.block(slot=300)
    site.healthy()
    inside = INVOICE | {"since": at(first.block_time + 1)}
    ask(site, "No payment seen up to", **inside)
    ask(site, "Not known", "reach back", **INVOICE, since=at(first.block_time))
    ask(site, "Not known", "reach back", **INVOICE, until=at(first.block_time - 5))
    ask(site, "Not known", "before the invoice", **INVOICE, since=at(third.block_time + 1))
    site.silence("writer")
    ask(site, "Not known", "the writer has stopped", **inside, until=at(second.block_time))
    site.finalize(second)
    answers(page, f"No payment seen up to {at(second.block_time).replace('T', ' ')}")
    ask(site, "Not known", "the writer has stopped", **inside)
    site.healthy()
    for unwatched, why in [
        ("height = 100", "only from slot 101"),
        ("height = 300", "Blocks after slot"),
        ("true", "Watch it"),
    ]:
        scope = f"CASE WHEN {unwatched} THEN 'watched' ELSE 'all' END"
        site.sql(f"UPDATE block_checks SET scope = {scope}")
        complete(site.store.connection, 100, 300)
        ask(site, "Not known", why, **INVOICE)


def test_a_payment_outside_the_period_is_shown_and_an_undated_one_is_in_doubt(site, page):
    site.block()
    paid = site.block(dollars(12_500_000), slot=200)
    site.finalize(site.block(slot=300))
    site.healthy()
    ask(site, "Paid and final", **INVOICE, since=at(paid.block_time))
    ask(
        site,
        "No payment seen up to",
        "before the invoice",
        **INVOICE,
        since=at(paid.block_time + 1),
    )
    ask(site, "No payment seen up to", "after the deadline", **INVOICE, until=at(paid.block_time))
    site.sql("UPDATE asset_transfers SET block_time = NULL")
    ask(site, "Not known", "Its time is not known", **INVOICE, since=at(paid.block_time))


def test_money_without_a_transfer_is_never_called_not_paid(site, page):
    def minted(text):
        return site.send(build.mint_to(PAYER, SHOP, 40, USDC), memo(text))

    site.watch()
    site.block(minted("invoice 1"))
    site.healthy()
    ask(site, "Not known", "may have paid it another way", **INVOICE)
    site.watch(SHOP)
    site.block(minted("invoice 2"))
    ask(site, "Not known", "without a transfer", **INVOICE | {"memo": "invoice 2"})
    shows(page, "Money that came without a transfer", "0.00004 USDC")


def test_a_hidden_amount_or_one_that_may_be_scaled_is_not_known(site, page):
    def sent(mint):
        return build.token_transfer(PAYER, SHOP, 12_500_000, mint=mint, program=TOKEN_2022)

    hidden = replace(sent(PYUSD), data=b"\x1b\x07" + bytes(164) + b"\x01\x02\x03")
    paid = {"hidden": hidden, "plain": sent(PYUSD), "scaled": sent(FAKE)}
    site.block(*(transaction(call, memo(text)) for text, call in paid.items()))
    site.healthy()
    ask(site, "Not known", "received is not known", memo="hidden", asset="PYUSD", amount="12.5")
    ask(site, "Paid, but not final", memo="plain", asset="PYUSD", amount="12.5")
    for amount in ("12.5", "25"):
        ask(site, "Not known", "scaled or with interest", memo="scaled", asset=FAKE, amount=amount)


def test_not_paid_rests_on_the_balances_that_the_node_gave(site, page):
    site.held[SHOP] = SOL
    site.watch(SHOP)
    site.block()
    site.observe(SHOP)
    site.healthy()
    site.block(slot=150)
    issued = site.block(slot=200)
    invoice = {"memo": "invoice 1", "asset": "SOL", "amount": "2", "since": at(issued.block_time)}
    ask(site, "Not known yet", "has not been checked", **invoice)
    checked = site.block(slot=300)
    site.observe(SHOP)
    site.block(site.send(build.mint_to(PAYER, SHOP, 40, USDC), memo("another")), slot=400)
    answers(page, f"Not paid up to {at(checked.block_time).replace('T', ' ')}", "balances agree")
    ask(site, "Not known yet", "only up to", **invoice | {"since": at(checked.block_time + 1)})
    ask(site, "Not known yet", "has not been checked", **invoice | {"asset": "PYUSD"})
    ask(site, "Not paid up to", "1 sum that came without", memo="x", since=invoice["since"])

    site.held[SHOP] += 2 * SOL  # as if a provider had left the payment out
    site.block(slot=500)
    site.observe(SHOP, differs=True)
    site.sql("UPDATE entries SET block_time = now() WHERE kind = 'unexplained'")
    ask(site, "Not known", "no transaction shows why", **invoice)
    shows(page, "Money that came without a transfer", "Unexplained", "2 SOL")
    assert_accessible(page)


def test_retention_leaves_a_payment_paid_and_says_what_it_dropped(site, page):
    site.watch(SHOP)
    issued, paid = site.block(), site.block(dollars(12_500_000), slot=200)
    site.finalize(site.block(slot=1100))
    site.healthy()
    drop_range(site.store.connection, Range(0, 0, 1000))
    period = {"since": at(issued.block_time), "until": at(paid.block_time + 1)}
    ask(site, "Paid and final", **INVOICE, **period)
    ask(site, "Not known", **INVOICE | {"memo": "invoice 2"}, **period)
    site.open("slot/100")
    shows(page, "Transactions", "No longer known", "dropped slot 100")


def paying(name, units, token=EVM_USDC, sender=evm.ANN):
    return evm.sent(name, token, logs=[evm.transfer(evm.SHOP, units, token, sender)])


def ask_evm(site, *expected, **question):
    ask(site, *expected, **{"chain": 1, "to": evm.SHOP, "asset": "USDC"} | question)


def test_evm_payments_are_told_apart_by_sender_or_exact_amount(site, page):
    site.watch_evm(evm.SHOP)
    site.observe_evm(site.evm_block(1, 1), evm.SHOP, **{EVM_USDC: 0, evm.COIN: 0})
    others = paying("b", 7_000_000, sender=evm.OTHER), paying("fake", 12_000_000, evm.COIN)
    block = site.evm_block(1, 2, paying("a", 5_000_000), *others)
    last = site.evm_block(1, 3)
    site.healthy(1)
    ask_evm(site, "Not known yet", "only what its token logs", amount="5")
    for each in (block, last):
        site.observe_evm(each, evm.SHOP, **{EVM_USDC: 12_000_000, evm.COIN: 12_000_000})
    answers(page, "Paid and final", "5 USDC")
    assert_accessible(page)
    ask_evm(site, "Not known", "Name the sender", amount="12")
    ask_evm(site, "Not paid up to", amount="5", since=at(1003))
    ask_evm(site, "Paid and final", asset=evm.COIN, amount="12", decimals=6)
    site.sql("UPDATE holdings SET spam = true WHERE asset = %s", evm.COIN)
    answers(page, "Not known", "Its token is spam")
    page.get_by_label("Decimals").fill("")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("give its decimals")


def test_an_unwatched_evm_wallets_balance_is_said_to_be_unchecked(site, page):
    site.evm_block(1, 1, traced=False)
    failed = evm.sent("failed", evm.SHOP, 10**18, status="0x0")
    site.evm_block(1, 2, failed, paying("a", 5_000_000))
    site.evm_block(1, 3, evm.sent("half", evm.SHOP, 5 * 10**17))
    site.healthy(1)
    coin = {"asset": "ETH", "amount": "1"}
    ask_evm(site, "Not known", "only what its token logs", amount="5")
    ask_evm(site, "Not known", "EVM_TRACES", **coin)
    ask_evm(site, "No payment seen", "balance was not checked", **coin, since=at(1003))
    ask_evm(site, "Too little seen", **coin, since=at(1003), sender=evm.ANN.upper())
    ask_evm(site, "Paid, but not final", asset="ETH", amount="0.5")
