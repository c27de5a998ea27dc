"""The page is green only while the status says so."""

from playwright.sync_api import expect

from prism_dev.simulator.build import PAYER, SOL, address, sol_transfer, transaction
from tests.support.browser import assert_accessible, figure, panel, shows
from tests.support.serving import get
from tests.support.site import SOURCE

SHOP = address("shop")


def light(page):
    return expect(page.locator("#health"))


def test_an_empty_database_names_the_settings(site, page):
    site.open()
    shows(page, "Completeness", "No blocks yet", "RPC_HTTP_ENDPOINT", "EVM_RPC_ENDPOINT")
    light(page).to_have_text("No blocks yet")
    assert_accessible(page)


def test_a_held_writer_shows_on_every_view_and_on_a_phones_first_screen(site, page):
    site.block()
    site.healthy()
    site.open()
    light(page).to_have_text("Live")
    site.silence("writer")
    light(page).to_have_text("Behind")
    expect(page.locator(".banner")).to_contain_text("the writer has stopped")
    for label in "Lag", "Gaps":
        expect(figure(page, label)).to_be_in_viewport(ratio=1)
    site.open(f"address/{SHOP}")
    light(page).to_have_text("Behind")
    page.locator("#health a").click()
    shows(page, "Solana", "Unhealthy", "start prism writer again")
    expect(page.locator(".good")).to_have_count(0)


def test_a_frozen_api_is_stale_and_an_open_address_catches_up(site, page):
    site.block()
    site.healthy()
    site.open(f"address/{SHOP}")
    light(page).to_have_text("Live")
    shows(page, "Transfers in", "No transfers in")
    page.route("**/api/**", lambda route: None)  # never answered
    light(page).to_have_text("No answer")
    expect(panel(page, "Transfers in")).to_contain_text("Not up to date")
    site.block(transaction(sol_transfer(PAYER, SHOP, 3 * SOL)))
    page.route("**/api/**", lambda route: route.continue_())
    light(page).to_have_text("Live")
    shows(page, "Transfers in", "3 SOL")
    expect(page.locator(".banner")).to_have_count(0)


def test_health_has_providers_stages_gaps_and_remedies(site, page):
    site.block()
    site.healthy()
    site.open("health")
    shows(page, "Solana", "Healthy", "GRPC_ENDPOINT", "active")
    assert_accessible(page)
    stalled = SOURCE | {"state": "stalled", "problem": "<b id=injected>"}
    site.report("ingest", 0, sources=[stalled], problems=["the source has stopped: for 40 s"])
    site.report("refractor", lag=1234)
    gaps = '[{"from": 101, "to": 102, "reason": "the node lacks it"}]'
    site.sql("UPDATE chains SET gaps = %s, dead_letters = 2, tip = 110, head = 103", gaps)
    light(page).to_have_text("Behind")
    remedies = "prism doctor", "prism backfill --from 101 --to 102", "prism dlq retry"
    shows(page, "Solana", *remedies, "stalled", "7 slots", "1,234 messages", "3 slots")
    assert_accessible(page)
    site.report("notifier", problems=["the notifier has stopped: it is stuck at events"])
    shows(page, "Solana", "Notifier", "restart the notifier")
    site.silence("refractor")
    found = [(row["stage"], row["lag"]) for row in get(site.http, "/api/stages")["data"]]
    assert found == [("ingest", 7), ("notifier", None), ("refractor", None), ("writer", 3)]
