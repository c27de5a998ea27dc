"""Webhooks on the page, with a real notifier and an endpoint on loopback."""

import pytest
from playwright.sync_api import expect

from prism_dev.simulator.build import PAYER, address, sol_transfer
from prism_domain.events.webhooks.filters import DEFAULT_TYPES
from tests.support.admin_page import (
    KEY,
    admin_api,
    answer,
    kept_by,
    polled,
    press,
    sound,
    told,
    unfold,
    visit,
)
from tests.support.books import Books
from tests.support.browser import figure, panel
from tests.support.decoders import market_idl
from tests.support.receiver import LOOPBACK, Receiver
from tests.support.serving import get
from tests.support.storing import finalize, through

SHOP = address("shop")
PATH = "/&lt;img&gt;'" + "w" * 120


@pytest.fixture(scope="module")
def books(shared_stack):
    shared_stack.env |= {"WEBHOOK_PRIVATE_HOSTS": LOOPBACK}
    with admin_api(shared_stack) as (store, http):
        books = Books(shared_stack, store, http)
        books.watch(SHOP)
        shared_stack.start("notifier")
        yield books


@pytest.fixture
def receiver():
    with Receiver() as listening:
        yield listening
    assert not listening.forged


def take_secret(page):
    secret = page.locator(".secret").inner_text()
    assert secret.startswith("whsec_") and secret not in kept_by(page)
    return secret


def test_reading_needs_the_key_and_a_poll_never_asks_for_it(page, books):
    visit(page, books.http, "webhooks", key=None)
    gate, dialog = panel(page, "For admins only"), page.get_by_role("dialog")

    def enter():
        press(gate, "Enter the admin key")
        dialog.get_by_label("Admin key", exact=True).fill(KEY)
        page.keyboard.press("Enter")
        expect(panel(page, "Endpoints")).to_be_visible()

    expect(gate).to_be_visible()
    sound(page, "locked")
    enter()
    unfold(page, "Add a webhook")
    page.get_by_label("URL").fill("half typed")
    page.route("**/api/webhooks", lambda route: route.fulfill(status=401, json={"error": "no"}))
    expect(gate).to_be_visible()
    polled(page, "api/webhooks")
    expect(dialog).to_have_count(0)
    assert KEY not in kept_by(page)
    page.unroute_all()
    enter()
    expect(page.get_by_label("URL")).to_have_value("half typed")
    press(page, "Forget admin key")
    expect(gate).to_be_visible()
    expect(page.get_by_label("URL")).to_have_count(0)


def test_a_webhook_from_its_secret_to_its_removal(page, books, receiver):
    visit(page, books.http, "webhooks")
    unfold(page, "Add a webhook")
    page.get_by_label("URL").fill("javascript:alert(1)")
    press(page, "Add webhook")
    told(page, "must start with https://")
    page.get_by_label("URL").fill(receiver.url(f"{PATH}?token=hunter2"))
    press(page, "Add webhook")
    path = f"{PATH}?token=hunter2"
    receiver.secrets[path] = secret = take_secret(page)
    expect(panel(page, "Endpoints")).to_contain_text(PATH)
    expect(panel(page, "Endpoints").locator(".mono")).to_have_text(list(DEFAULT_TYPES))
    sound(page, "webhooks")
    panel(page, "Endpoints").get_by_role("link", name=PATH).press("Enter")
    press(page, "Send a test")
    told(page, "Delivered: HTTP 204")
    assert secret not in page.content() and "hunter2" not in page.content()

    receiver.answer, deliveries = 500, panel(page, "Deliveries")
    block = books.block(books.send(sol_transfer(PAYER, SHOP, 1)))
    finalize(books.store, block.slot, block.blockhash)
    through(books.stack, books.store)
    attempts = deliveries.locator("summary", has_text="HTTP 500")
    attempts.press("Enter")
    books.stack.query("UPDATE deliveries SET first_tried_at = now() - interval '3 days'")
    expect(figure(page, "State")).to_contain_text("1 parked")
    expect(deliveries.get_by_role("listitem").nth(1)).to_contain_text("HTTP 500")
    expect(attempts).to_be_focused()
    sound(page, "webhook")
    page.get_by_label("Deliveries that are").select_option("parked")
    page.reload()
    expect(deliveries.locator("tbody tr")).to_contain_text(["Parked"])
    receiver.answer = 204
    press(page, "Replay parked")
    told(page, "tried again: 1.")
    expect(deliveries).to_contain_text("None in this state")
    expect(figure(page, "Waiting")).to_have_text("0")
    assert [event["type"] for event in receiver.events(path)][1:] == ["payment.finalized"]

    press(page, "Replay since…")
    page.get_by_label("Since", exact=True).fill("2999-01-01 12:00")
    answer(page, "Replay")
    told(page, "The replay is being queued")
    press(page, "Rotate secret…")
    answer(page, "Rotate")
    receiver.secrets[path] = take_secret(page)
    assert receiver.secrets[path] != secret
    press(page, "Send a test")
    told(page, "Delivered")
    press(page, "I have kept it")
    assert "whsec_" not in page.content()

    press(page, "Remove…")
    answer(page, "Remove")
    told(page, "Removed, with 0 undelivered events.")
    page.reload()
    expect(page.locator("main")).to_contain_text("There is no such webhook")
    expect(page.get_by_role("button", name="Send a test")).to_be_hidden()


def test_a_tables_events_can_be_chosen(page, books, receiver):
    books.http.post("/api/decoders", json={"name": "market", "file": market_idl()})
    visit(page, books.http, "webhooks?table=market.evt_order_filled")
    page.get_by_label("URL").fill(receiver.url())
    page.get_by_label("Events").select_option("market.evt_order_cancelled")
    page.get_by_label("Withdrawn").press("Space")
    press(page, "Add webhook")
    take_secret(page)
    assert get(books.http, "/api/webhooks")["data"][-1]["events"] == [
        f"market.evt_order_cancelled.{step}" for step in ("finalized", "withdrawn")
    ]


def test_a_disabled_webhook_says_so_and_can_be_enabled(page, books, receiver):
    webhook, receiver.answer = receiver.subscribe(books.stack), 410
    visit(page, books.http, f"webhooks/{webhook}")
    expect(figure(page, "State")).to_have_text("No failures")
    expect(page.get_by_role("button", name="Enable")).to_be_hidden()
    press(page, "Send a test")
    expect(figure(page, "State")).to_contain_text("It answered 410 Gone")
    press(page, "Enable")
    told(page, "Enabled.")
    expect(figure(page, "State")).to_have_text("No failures")
