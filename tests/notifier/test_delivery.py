"""Real notifiers, and endpoints on loopback that behave in every way."""

import json
from datetime import datetime
from itertools import pairwise

import pytest
from google.protobuf.json_format import MessageToDict

from prism_core import topics
from prism_dev.simulator.build import PAYER, memo, sol_transfer
from tests.support.receiver import Receiver
from tests.support.serving import get, serve
from tests.support.waiting import wait_for, wait_until_equal


@pytest.fixture
def start(till):
    started = []

    def start(**env):
        started.append(till.stack.start("notifier", **env))
        return started[-1].wait_ready()

    yield start
    for notifier in started:
        notifier.kill()
        assert "Traceback" not in notifier.output and "whsec_" not in notifier.output


def pay(till, count=1):
    paid = (till.send(sol_transfer(PAYER, till.wallet, n + 1), memo("é")) for n in range(count))
    till.settle(till.block(*paid))


def deliveries(till, webhook, **params):
    return get(till.http, f"/api/webhooks/{webhook}/deliveries", **params)["data"]


def outcomes(till, webhook):
    found = deliveries(till, webhook)
    return [(d["state"], [a["status"] or a["error"] for a in d["attempts"]]) for d in found]


@pytest.mark.long
def test_the_commands_from_add_to_remove_with_the_same_events_everywhere(till, start, receiver):
    def run(*words, **options):
        return till.stack.run("webhook", *words, **options)

    notifier, path = start(), "/in?key=hunter2-hunter2"
    added = json.loads(
        run("add", receiver.url(path), "--events", "payment, balance_change", "--json")
    )
    webhook, receiver.secrets[path] = added["id"], added["secret"]
    pay(till)
    wait_until_equal(lambda: len(receiver.events(path)), 4)
    feed = get(till.http, "/api/events")["data"]
    events = [event for event in feed if not event["type"].startswith("entry.")]
    assert receiver.events(path) == events  # a transaction's events come in order
    assert all(r.headers["webhook-id"] == r.event["id"] for r in receiver.requests)
    wait_until_equal(lambda: len(till.stack.records(topics.EVENTS)), 6)
    published = list(map(MessageToDict, till.stack.records(topics.EVENTS)))
    assert published == [event | {"wallet": till.wallet} for event in feed]

    new = json.loads(run("rotate", webhook, "--json"))["secret"]
    assert "Delivered" in run("test", webhook)
    assert receiver.requests[-1].signed_by(new)
    till.http.post(f"/api/webhooks/{webhook}/rotate", json={"overlap_hours": 0})
    assert till.http.post(f"/api/webhooks/{webhook}/test").json()["delivered"]
    assert not receiver.forged.pop().signed_by(new)

    run("replay", webhook, "--since", "1h")
    wait_until_equal(lambda: len(receiver.forged), 4)
    assert [request.event for request in receiver.forged] == events
    receiver.forged.clear()
    shown = run("list") + run("deliveries", webhook) + till.http.get("/api/webhooks").text
    assert (
        "HTTP 204" in shown and "whsec_" not in shown and "hunter2" not in shown + notifier.output
    )
    assert notifier.metric("indexer_events_total") == 6
    run("remove", webhook)
    assert "no webhook" in run("test", webhook, expect=1)
    assert notifier.stop() == 0


def test_a_failure_is_tried_again_as_asked_then_parked_and_replayed(till, start, receiver):
    webhook = receiver.subscribe(till.stack, "payment.finalized")
    answers = iter([(429, {"Retry-After": "3"}), (307, {"Location": receiver.url("/other")})])
    receiver.answer = lambda _: next(answers, 500)
    pay(till)
    notifier = start()
    wait_until_equal(lambda: outcomes(till, webhook), [("pending", [429, 307])])
    till.stack.query("UPDATE deliveries SET first_tried_at = now() - interval '3 days'")
    wait_until_equal(lambda: outcomes(till, webhook), [("parked", [429, 307, 500])])
    times = [datetime.fromisoformat(a["at"]) for a in deliveries(till, webhook)[0]["attempts"]]
    assert [(b - a).total_seconds() >= 2.25 for a, b in pairwise(times)] == [True, True]
    wait_for(lambda: notifier.metric("indexer_webhook_parked") == 1)
    listed = get(till.http, f"/api/webhooks/{webhook}")
    assert (listed["parked"], listed["last_error"]) == (1, "HTTP 500")

    receiver.answer = 200
    assert till.http.post(f"/api/webhooks/{webhook}/replay").json()["unparked"] == 1
    wait_until_equal(lambda: outcomes(till, webhook), [("delivered", [429, 307, 500, 200])])
    assert len({(r.path, r.headers["webhook-id"], r.body) for r in receiver.requests}) == 1


def test_an_endpoint_that_is_gone_is_disabled_and_loses_nothing(till, start, receiver):
    webhook = receiver.subscribe(till.stack, "payment.finalized")
    path, receiver.answer = f"/api/webhooks/{webhook}", 410
    pay(till)
    notifier = start()
    wait_for(lambda: get(till.http, path).get("disabled_at"), "the disabling", 15)
    pay(till, 2)
    wait_until_equal(lambda: get(till.http, path)["pending"], 3)
    till.stack.query("UPDATE deliveries SET due_at = now(), first_tried_at = '2000-01-01'")
    wait_for(lambda: notifier.metric("indexer_webhook_disabled") == 1)
    assert f"prism webhook enable {webhook}" in till.stack.run("webhook", "list")

    receiver.answer = 204
    assert till.http.post(f"{path}/test").json()["delivered"]
    assert [r.event["type"] for r in receiver.requests] == ["payment.finalized", "webhook.test"]
    answers = iter([500])  # its three days begin anew
    receiver.answer = lambda _: next(answers, 204)
    assert "3 " in till.stack.run("webhook", "enable", webhook)
    wait_until_equal(lambda: len(receiver.events()), 4)
    assert get(till.http, path)["disabled_at"] is None


def test_a_cursor_from_before_a_restore_skips_no_new_event(till, start):
    def types(**params):
        return [e["type"] for e in get(till.http, "/api/events", types="payment", **params)["data"]]

    notifier = start()
    pay(till)
    wait_for(lambda: len(types()) == 2)
    cursor = get(till.http, "/api/events")["resume_cursor"]
    notifier.kill()
    till.stack.query("DELETE FROM events; ALTER SEQUENCE events_sequence_seq RESTART")
    start()
    pay(till)
    wait_until_equal(lambda: types(cursor=cursor), ["payment.confirmed", "payment.finalized"])


def test_an_endpoint_that_is_back_gets_a_backlog_that_was_not_due_for_an_hour(
    till, start, receiver
):
    receiver.subscribe(till.stack, "payment.finalized")
    pay(till, 300)
    till.announce()
    till.stack.query("UPDATE deliveries SET failures = 30, due_at = now() + interval '1 hour'")
    till.stack.query("UPDATE webhooks SET failures = 9000, probed_at = now() - interval '20 s'")
    start()
    wait_until_equal(lambda: len(receiver.events()), 300)


def test_no_endpoint_holds_up_another_and_a_replica_takes_over(till, start, receiver):
    with Receiver() as hanging, Receiver() as streaming:
        hanging.answer, streaming.answer = "hang", "stream"
        for endpoint in (hanging, streaming, Receiver(), receiver):  # the third does not listen
            endpoint.subscribe(till.stack, "payment.finalized")
        first = start()
        pay(till, 100)
        wait_until_equal(lambda: [len(r.events()) for r in (receiver, streaming)], [100, 100])
        assert len(hanging.requests) < 100
        start()
        hanging.answer = 204
        first.kill()
        pay(till, 5)
        wait_until_equal(lambda: [len(r.events()) for r in (receiver, hanging)], [105, 105])
    assert len(till.feed(types="payment.finalized")) == 105


def test_a_private_address_is_judged_where_the_notifier_connects(till, start, receiver):
    webhooks = [receiver.subscribe(till.stack, host=h) for h in ("127.0.0.1", "localhost")]
    start(WEBHOOK_PRIVATE_HOSTS="127.0.0.2")
    for webhook in webhooks:
        tested = till.http.post(f"/api/webhooks/{webhook}/test").json()
        assert not tested["delivered"] and "WEBHOOK_PRIVATE_HOSTS" in tested["error"], tested
    assert receiver.requests == []
    refused = till.stack.run("webhook", "add", receiver.url(), expect=1, WEBHOOK_PRIVATE_HOSTS="")
    assert "WEBHOOK_PRIVATE_HOSTS" in refused


def test_the_routes_need_an_admin_key_and_name_what_is_wrong(till, receiver):
    url = receiver.url()
    for body, named in [
        ({"url": "ftp://shop"}, "https://"),
        ({"url": receiver.url(host="0x7f.1")}, "WEBHOOK_PRIVATE_HOSTS"),
        ({"url": url, "events": ["paid"]}, "events"),
        ({"url": url, "event": ["payment"]}, "event"),
        ({"url": url, "to": till.wallet, "chain_id": 1}, "one kind of chain"),
    ]:
        reply = till.http.post("/api/webhooks", json=body)
        assert reply.status_code == 400 and named in reply.json()["error"], reply.text
    added = till.http.post("/api/webhooks", json={"url": url, "to": PAYER}).json()
    assert added["secret"].startswith("whsec_") and "until it is watched" in added["warning"]
    path = f"/api/webhooks/{added['id']}"
    assert get(till.http, path)["events"] == ["payment.finalized", "credit.finalized"]
    with serve(till.stack) as stranger:
        refused = [stranger.get(path), stranger.get("/api/webhooks"), stranger.delete(path)]
        assert {reply.status_code for reply in refused} == {401}
    assert [till.http.delete(path).status_code for _ in range(2)] == [200, 404]


def test_blocks_that_wake_nobody_are_still_read_and_a_payment_follows(till, start, receiver):
    receiver.subscribe(till.stack, "payment.finalized")
    start()
    till.settle(till.block())
    unread = "block_events, notifier WHERE sequence > read_through"
    wait_until_equal(lambda: till.stack.count(unread), 0)
    pay(till)
    wait_until_equal(lambda: len(receiver.requests), 1)
