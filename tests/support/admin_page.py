"""The views that change things, on an API in the test's own process."""

import os
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from prism_domain.store.store import Store
from prism_domain.watchlist.control import ControlLog
from prism_domain.watchlist.rule_rows import copy_rules
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import connect
from tests.support.browser import PHONE, assert_accessible
from tests.support.serving import serve

KEY = "admin-key-0123456789"
HOSTILE = '<img id="injected" src=x onerror=alert(1)> &amp; \u202e' + "w" * 90

# Polls come five times as often, so that no test waits long for one.
_HURRY = """{
  const later = setTimeout;
  window.setTimeout = (job, ms) => later(job, ms === 2000 ? 400 : ms);
}"""


@contextmanager
def admin_api(stack, **env):
    """Yields the writer's store, and a client that has the admin key."""
    ControlLog(stack.settings).announce(Publisher(stack.settings))
    with connect(stack.settings) as connection, serve(stack, ADMIN_KEYS=KEY, **env) as http:
        copy_rules(connection, stack.settings)
        http.headers["X-API-Key"] = KEY
        yield Store(connection, 10), http


def visit(page, http, place, key=KEY):
    """Loads the page afresh, in a tab that has been given the key."""
    if page.url == "about:blank":
        page.add_init_script(_HURRY)
    page.goto(f"{http.base_url}/health")
    if key:
        page.evaluate("key => sessionStorage.setItem('prism-admin-key', key)", key)
    page.goto(f"{http.base_url}/#/{place}")


def press(scope, name):
    """By the keyboard."""
    scope.get_by_role("button", name=name, exact=True).press("Enter")


def unfold(page, title):
    page.locator("summary", has_text=title).press("Enter")


def answer(page, button):
    press(page.get_by_role("dialog"), button)


def told(page, text):
    expect(page.locator(".told", has_text=text)).to_be_visible()


def polled(page, path):
    """Returns once the page has shown a reply that it asked for after this call."""
    for _ in range(2):
        with page.expect_request(lambda request: path in request.url):
            pass


def kept_by(page):
    return page.evaluate(
        "JSON.stringify([location.href, {...sessionStorage}, {...localStorage}, document.cookie])"
    )


def sound(page, name):
    """What must hold in every view. WEB_SCREENSHOTS names a folder for pictures of each."""
    expect(page.locator(".loading")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.locator("#injected").count() == 0
    assert_accessible(page)
    if folder := os.environ.get("WEB_SCREENSHOTS"):
        for size, scheme in (({"width": 1280, "height": 800}, "light"), (PHONE, "dark")):
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder) / f"{name}-{scheme}.png", full_page=True)
        page.emulate_media(color_scheme="light")
