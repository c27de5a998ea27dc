"""The watch list on the page, and the admin key that changes it."""

import pytest
from playwright.sync_api import expect

from prism_dev.simulator.build import address
from prism_domain.watchlist.rule_rows import copy_rules
from tests.support.admin_page import (
    HOSTILE,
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
from tests.support.browser import panel
from tests.support.key_shapes import HEX_KEY
from tests.support.serving import get, serve

TILL, SAFE = address("till"), "0x" + "ab" * 20


@pytest.fixture(scope="module")
def served(shared_stack):
    with admin_api(shared_stack) as opened:
        yield opened


@pytest.fixture
def http(served):
    return served[1]


def watch(page, text):
    page.get_by_label("Addresses", exact=True).fill(text)
    press(page, "Watch")


def give_key(page, text):
    expect(box := page.get_by_role("dialog").get_by_label("Admin key", exact=True)).to_be_focused()
    box.fill(text)
    page.keyboard.press("Enter")


def test_the_key_is_asked_for_by_a_change_alone_and_kept_only_if_right(page, http):
    urls, dialog = [], page.get_by_role("dialog")
    page.on("request", lambda request: urls.append(request.url))
    visit(page, http, "wallets", key=None)
    polled(page, "api/watch")
    expect(dialog).to_have_count(0)
    unfold(page, "Add wallets")
    watch(page, TILL)
    answer(page, "Cancel")
    told(page, "Nothing was changed")

    press(page, "Watch")
    for wrong in ("wrong-key-0123456789", "wrong ☃"):
        give_key(page, wrong)
        expect(dialog.get_by_label("Admin key", exact=True)).to_be_empty()
        expect(dialog).to_contain_text("not one of this server's admin keys")
        assert "wrong" not in kept_by(page)
    sound(page, "key")
    give_key(page, f' "Bearer {KEY}" ')
    told(page, "Added 1 to the list.")
    assert page.evaluate("[{...sessionStorage}, localStorage.length]") == [
        {"prism-admin-key": KEY},
        0,
    ]
    press(page, "Forget admin key")
    assert KEY not in kept_by(page) + str(urls)

    visit(page, http, "wallets", key="revoked-key-0123456789")
    press(page, f"Remove {TILL}")
    answer(page, "Stop watching")
    expect(dialog).to_contain_text("no longer accepts")
    give_key(page, f"ADMIN_KEYS='{KEY}'")
    told(page, "is no longer watched")


def test_a_server_with_no_admin_keys_says_so(page, shared_stack):
    with serve(shared_stack) as keyless:
        visit(page, keyless, "wallets", key=None)
        unfold(page, "Add wallets")
        watch(page, TILL)
        told(page, "This server has no ADMIN_KEYS")
        visit(page, keyless, "webhooks", key=None)
        expect(panel(page, "For admins only")).to_contain_text("This server has no ADMIN_KEYS")
        page.goto("about:blank")


def test_wallets_are_added_found_and_removed(page, http):
    visit(page, http, "wallets")
    listed = panel(page, "Watch list")
    unfold(page, "Add wallets")
    watch(page, f"address\tlabel\n{TILL}\ttill\n0x12\tcut short")
    told(page, "Line 3: '0x12' is neither")

    page.get_by_label("Label", exact=True).fill(HOSTILE)
    page.get_by_label("Chain id").fill("8453")
    page.get_by_label("History from", exact=True).fill("21,000,000")
    page.get_by_label("Addresses", exact=True).fill(SAFE.upper())
    http.post("/api/watch", json={"addresses": [{"address": TILL, "label": "Müller"}]})
    expect(listed).to_contain_text("Müller")
    expect(page.get_by_label("Addresses", exact=True)).to_be_focused()
    press(page, "Watch")
    for text in (HOSTILE, "Base", "Waiting from block 21,000,000"):
        expect(listed.locator("tbody tr").first).to_contain_text(text)
    sound(page, "wallets")

    page.get_by_label("Label or address").fill("MÜLL")
    page.keyboard.press("Enter")
    expect(listed.locator("tbody tr")).to_have_count(1)
    page.reload()
    expect(page.get_by_label("Label or address")).to_have_value("MÜLL")
    expect(listed.locator("tbody tr")).to_have_count(1)
    press(page, f"Remove {TILL}")
    page.keyboard.press("Escape")
    polled(page, "api/watch")
    expect(page.get_by_role("button", name=f"Remove {TILL}")).to_be_focused()
    assert get(http, f"/api/watch/{TILL}")
    page.keyboard.press("Enter")
    answer(page, "Stop watching")
    expect(listed).to_contain_text("No wallet matches")
    told(page, "is no longer watched")
    expect(listed.locator(":focus")).to_have_count(1)


def test_history_shows_its_progress_and_a_timeout_is_no_refusal(page, http):
    http.post("/api/watch", json={"addresses": [address("old")], "from": 5})

    def running(route):
        found = route.fetch().json()
        found["data"][0]["history"] |= {"state": "running", "progress": 0.42, "detail": HOSTILE}
        route.fulfill(json=found)

    page.route("**/api/watch?*", running)
    page.route("**/api/watch", lambda route: route.fulfill(status=504, body="Gateway Timeout"))
    visit(page, http, "wallets")
    expect(panel(page, "Watch list")).to_contain_text(f"Running from slot 5 42%{HOSTILE}")
    unfold(page, "Add wallets")
    watch(page, TILL)
    told(page, "this may yet take effect")
    expect(page.get_by_label("Addresses", exact=True)).to_have_value(TILL)
    sound(page, "history")
    page.unroute_all(behavior="ignoreErrors")


def test_a_spreadsheets_file_of_over_ten_thousand_is_added_whole(page, served, shared_stack):
    store, http = served

    def upload(data):
        file = {"name": "wallets.csv", "mimeType": "text/csv", "buffer": data}
        page.get_by_label("Or choose or drop a file").set_input_files(file)
        press(page, "Watch")

    text = "Name;Wallet\r\n" + "".join(f'"Köln; {n}";0x{n:040x}\r\n' for n in range(10_001))
    visit(page, http, "wallets?search=köln;+10000")
    unfold(page, "Add wallets")
    upload(text[:200].encode("cp1252"))
    told(page, "is not text in UTF-8")
    upload(b"#" * (4 * 2**20))
    told(page, "more than the 4 MiB")
    upload(f"{text}last;0x12".encode("utf-16"))
    told(page, "Line 10003")
    upload(text.encode("utf-8-sig"))
    told(page, "Added 10,001 to the list.")
    copy_rules(store.connection, shared_stack.settings)
    expect(panel(page, "Watch list").locator("tbody tr")).to_contain_text(["Köln; 10000"])


def test_a_file_is_previewed_when_it_is_chosen_and_its_column_can_be_named(page, http):
    payee = "0x" + "cd" * 20
    text = f"from,to,{HOSTILE} name\n{SAFE},eth:{payee},{HEX_KEY}\n{SAFE},gno:{payee},Ann\n"
    visit(page, http, "wallets")
    unfold(page, "Add wallets")
    file = {"name": "payees.csv", "mimeType": "text/csv", "buffer": text.encode()}
    page.get_by_label("Or choose or drop a file").set_input_files(file)
    told(page, "more than one address")
    page.get_by_label("Column of addresses").fill("to")
    page.get_by_label("Column of labels").fill("3")
    press(page, "Preview")
    for words in ("would add 2", "Address: column 2, to", "Line 2 has a label that looks", "Ann"):
        told(page, words)
    assert HEX_KEY[:8] not in page.content()
    assert http.get(f"/api/watch/{payee}").status_code == 404
    sound(page, "preview")
    press(page, "Watch")
    told(page, "Added 2 to the list.")
