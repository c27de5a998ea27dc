"""The key, and /docs, behind a proxy that adds a path prefix."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from prism_dev.simulator.build import memo, transaction
from tests.support.browser import assert_accessible, search, shows
from tests.support.serving import serve

KEY, PREFIX = "k3y-of-the-web-test/+=", "/shop/prism"


@contextmanager
def prefixed(http):
    strays = []

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{PREFIX}/") or "k3y" in self.path:
                strays.append(self.path)
            path = self.path.removeprefix(PREFIX)
            reply = http.request(self.command, path, headers=dict(self.headers))
            with suppress(ConnectionError):  # the page has gone on
                self.send_response_only(reply.status_code)
                for header in reply.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply.content)

        do_DELETE = do_GET

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{PREFIX}"
        finally:
            server.shutdown()
    assert strays == []


@pytest.fixture
def url(site):
    site.block(transaction(memo("hello")))
    with serve(site.stack, API_KEYS=KEY) as http, prefixed(http) as address:
        yield address
        site.page.close()


def test_a_wrong_key_is_not_kept_and_a_pasted_header_works(url, page):
    page.goto(f"{url}/#/memo/hello")
    box = page.get_by_label("API key", exact=True)
    for wrong, why in ("a wrong key", "one word"), ("a-wrong-key", "not accepted"):
        box.fill(wrong)
        box.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(why)
        assert page.evaluate("sessionStorage.length") == 0
    assert_accessible(page)
    box.fill(f" Bearer {KEY} ")
    box.press("Enter")
    shows(page, "Exactly this memo", "hello")
    page.reload()
    shows(page, "Exactly this memo", "hello")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    page.get_by_role("button", name="Forget key").click()
    expect(box).to_be_focused()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_closed_view_names_api_keys_or_takes_the_admin_key_and_the_rest_stays_open(site, page):
    site.block(transaction(memo("hello")))
    with serve(site.stack, API_HOST="0.0.0.0") as http:
        page.goto(f"{http.base_url}/#/wallets")
        expect(page.locator("main")).to_contain_text("give it API_KEYS")
        page.goto("about:blank")
    with serve(site.stack, API_HOST="0.0.0.0", ADMIN_KEYS=KEY) as http:
        page.goto(f"{http.base_url}/#/memo/hello")
        shows(page, "Exactly this memo", "hello")
        page.goto(f"{http.base_url}/#/wallets")
        page.get_by_label("API key", exact=True).fill(KEY)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("No wallet is watched")
        page.close()


def test_docs_has_routes_to_try_with_a_key(url, page):
    reply = page.goto(f"{url}/docs")
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    memos = page.locator("#list_memos")
    memos.locator("summary").press("Enter")
    memos.get_by_label("memo", exact=True).fill("hello")
    page.keyboard.press("Enter")
    expect(memos).to_contain_text("HTTP 401")
    page.get_by_label("Key", exact=True).fill(f"Bearer {KEY}")
    memos.get_by_role("button", name="Send").click()
    shows(page, "Memos", "HTTP 200", '"memo": "hello"')
    assert_accessible(page)

    removal = page.locator("details", has_text="DELETE/api/watch/{address}")
    removal.locator("summary").click()
    removal.get_by_label("address", exact=True).fill("x")
    page.keyboard.press("Enter")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(removal).to_contain_text("HTTP 403")
    page.evaluate("document.querySelectorAll('.route').forEach((each) => (each.open = true))")
    expect(page.locator(".route:not(:has(form))")).to_have_count(0)
    search(page, "hello")
    expect(page).to_have_url(f"{url}/#/memo/hello")
