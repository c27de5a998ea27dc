"""Server-sent events, over real sockets. Blocks are put in by SQL, as the writer would."""

import asyncio
import json
from collections import Counter
from contextlib import ExitStack
from socket import create_connection
from urllib.parse import urlsplit

import psycopg
import pytest
from sqlalchemy import Engine, event

from prism_api.stream import hub, response
from tests.support.api_rows import ALICE, BOB, DEX, TILL, USDC
from tests.support.api_stream import EVERYTHING, SEQUENCES, add_block, check, listen, stalled
from tests.support.proxy import Proxy
from tests.support.serving import get, serve, through
from tests.support.waiting import wait_for

FEED = "/api/events"
FORGERY = 'x\n\nevent: payment\r\nid: 1\rdata: {"amount": "9"}\n\n\u2028data: \x85'


@pytest.fixture(scope="module")
def chain(shared_stack):
    with psycopg.connect(shared_stack.settings.database, autocommit=True) as connection:
        for table in ("asset_transfers", "memos", "large_transfers"):
            connection.execute(f"CREATE TABLE {table}_all PARTITION OF {table} DEFAULT")
        yield connection


@pytest.fixture
def served(shared_stack, chain):
    def note(connection, cursor, statement, *_):
        http.queries.append(statement)

    url = shared_stack.settings.database
    with (
        Proxy(urlsplit(url).hostname, urlsplit(url).port or 5432) as proxy,
        serve(shared_stack, DATABASE_READ_URL=through(proxy, url)) as http,
    ):
        http.hub, http.proxy, http.queries = http.app.state.row_hub, proxy, []
        event.listen(Engine, "before_cursor_execute", note)
        yield http
        event.remove(Engine, "before_cursor_execute", note)


def test_events_are_the_lists_rows_and_a_memo_cannot_forge_one(served, chain):
    with listen(served, **EVERYTHING) as stream:
        slot, following = add_block(chain, FORGERY.encode()), add_block(chain)
        events = stream.take(4)
        assert stream.slots(1) == [following]
    only = {"payment": {"to": BOB}}
    assert [(e["event"], e["data"]) for e in events] == [
        (kind, row)
        for kind in ("payment", "memo", "transfer")
        for row in get(served, f"/api/{kind}s", slot=slot, **only.get(kind, {}))["data"][::-1]
    ]
    assert events[2]["data"]["memo"] == FORGERY


def test_filters_choose_the_same_events_live_and_in_a_replay(served, chain):
    cases = [
        ({}, "memo memo transfer"),
        ({"to": BOB}, "payment payment"),
        ({"to": TILL}, "payment"),
        ({"to": DEX, "events": "Payment, transfer"}, "transfer"),
        ({"to": BOB, "mint": "sol", "memo": "inv 1"}, "payment"),
        ({"to": BOB, "mint": USDC, "memo_hex": "610062"}, "payment"),
        (EVERYTHING | {"memo": "ab"}, "transfer"),
        ({"prefix": "inv", "sender": ALICE}, "memo"),
        ({"memo": "inv 1", "min_amount": "1.100000002"}, "memo"),
        ({"memo": "inv 1", "receiver": BOB}, "memo"),
        ({"events": "transfer", "min_amount": "1.100000001", "receiver": DEX}, "transfer"),
    ]
    with ExitStack() as opened:
        live = [opened.enter_context(listen(served, **params)) for params, _ in cases]
        first, second = (add_block(chain, b"inv 1", b"a\0b") for _ in range(2))
        for stream, (params, kinds) in zip(live, cases, strict=True):
            expected = [(slot, kind) for slot in (first, second) for kind in kinds.split()]
            events = stream.take(len(expected))
            assert [(e["data"]["slot"], e["event"]) for e in events] == expected, params
            with listen(served, stream.hello, **params) as replay:
                assert replay.take(len(events)) == events


def test_a_client_resumes_mid_block_on_another_replica_and_sigterm_ends_streams(
    served, chain, shared_stack
):
    replica = shared_stack.start("api")
    late = add_block(chain, whole=False)
    with listen(served, **EVERYTHING) as stream:
        slots = [add_block(chain) for _ in range(40)]  # more than one batch
        check(chain, late)
        slots += [late, add_block(chain, slot=7)]  # a repair, far below the tip
        events = stream.take(4 * len(slots))
    assert [e["data"]["slot"] for e in events[::4]] == slots

    replica.wait_ready()
    for seen in (0, 1, 2, 3, 161):
        with listen(replica.http, events[seen]["id"], last_event_id=0, **EVERYTHING) as resumed:
            assert resumed.take(len(events) - seen - 1) == events[seen + 1 :]
    with listen(replica.http, last_event_id=events[-2]["id"], **EVERYTHING) as resumed:
        slot = add_block(chain)
        assert resumed.slots(5) == [7, slot, slot, slot, slot]
        with stalled(replica.http):
            for _ in range(6):
                add_block(chain, *[b"x" * 10_000] * 100)
                resumed.take(103)
            assert replica.stop() == 0
        assert not [line for line in resumed.lines if line.startswith("event")]  # ends cleanly
    assert "graceful shutdown" not in replica.output and "ERROR" not in replica.output.upper()


def test_keep_alives_move_a_quiet_clients_id_and_withdrawals_are_told(served, chain, monkeypatch):
    monkeypatch.setattr(hub, "KEEP_ALIVE_SECONDS", 0.05)
    with listen(served, to=DEX) as stream:
        wait_for(lambda: all(c.live for c in list(served.hub.clients)))
        slot = add_block(chain)
        moved = wait_for(lambda: {stream.frame()["id"]} - {stream.hello}).pop()
        chain.execute("INSERT INTO withdrawn_blocks VALUES (0, %s, 'hash', now())", [slot])
        (told,) = stream.take(1)
        assert (told["event"], told["data"]["slot"]) == ("withdrawn", slot)
    following = add_block(chain)
    with listen(served, moved) as resumed:
        assert resumed.slots(1) == [following]


def test_a_hundred_clients_share_one_poller_and_one_more_is_refused(served, chain, monkeypatch):
    monkeypatch.setattr(response, "MAX_STREAMS", 100)
    with ExitStack() as opened:
        streams = [opened.enter_context(listen(served, **EVERYTHING)) for _ in range(100)]
        assert served.get("/api/stream").json()["status"] == 503
        wait_for(lambda: all(c.live for c in list(served.hub.clients)))
        served.queries.clear()
        slot = add_block(chain)
        assert [stream.slots(4) for stream in streams] == [[slot] * 4] * 100
        reads = [query for query in served.queries if "signature" in query]
        assert len(reads) == 3  # one for each kind of event
        assert len(pollers(served)) == 1
    wait_for(lambda: not served.hub.clients and not pollers(served))


def test_of_six_hundred_that_reconnect_at_once_five_hundred_get_in(served, chain):
    request = b"GET /api/stream HTTP/1.1\r\nHost: localhost\r\n\r\n"
    address = (served.base_url.host, served.base_url.port)
    with ExitStack() as opened:
        with chain.transaction():
            chain.execute("LOCK block_checks")  # so that no reply begins before all have asked
            clients = [opened.enter_context(create_connection(address, 60)) for _ in range(600)]
            for each in clients:
                each.sendall(request)
            wait_for(lambda: served.app.state.load.opening == 500)
        assert Counter(each.recv(12)[-3:] for each in clients) == {b"200": 500, b"503": 100}
    wait_for(lambda: not served.hub.clients and not pollers(served))


def pollers(served):
    tasks = asyncio.all_tasks(served.hub._started._loop)
    return [task for task in tasks if task.get_coro().__qualname__ == "Hub._poll"]


def test_replays_take_turns_and_leave_connections_for_other_requests(served, chain, shared_stack):
    blocked = "SELECT count(*) FROM pg_locks WHERE relation = 'memos'::regclass AND NOT granted"
    with listen(served) as first:
        slot = add_block(chain)
        first.take(2)
    with ExitStack() as opened:
        with chain.transaction():
            chain.execute("LOCK memos")
            streams = [opened.enter_context(listen(served, first.hello)) for _ in range(25)]
            wait_for(lambda: shared_stack.value(blocked) >= hub.MAX_REPLAYS)
            assert served.get("/api/stats").status_code == 200
            assert shared_stack.value(blocked) <= hub.MAX_REPLAYS
        assert [stream.slots(2) for stream in streams] == [[slot, slot]] * 25


def test_a_slow_client_is_cut_off_and_others_miss_nothing(served, chain, monkeypatch):
    monkeypatch.setattr(hub, "MAX_QUEUED_BYTES", 100_000)
    with listen(served, events="memo") as quick, stalled(served) as stuck:
        for _ in range(30):
            slot = add_block(chain, *[b"x" * 10_000] * 100)
            assert quick.slots(100) == [slot] * 100
            if len(served.hub.clients) == 1:
                break
        assert len(served.hub.clients) == 1
        while stuck.recv(2**20):  # what the kernel still held, and then the end
            pass
        slot = add_block(chain)
        assert quick.slots(1) == [slot]


def test_streams_outlast_a_database_outage_and_lose_nothing(served, chain):
    with listen(served, to=TILL) as stream:
        slots = [add_block(chain)]
        assert stream.slots(1) == slots
        served.proxy.cut()
        wait_for(served.health.away)
        slots += [add_block(chain), add_block(chain)]
        with listen(served, stream.hello, to=TILL) as resumed:
            served.proxy.restore()
            assert (stream.slots(2), resumed.slots(3)) == (slots[1:], slots)


@pytest.fixture
def drop(chain):
    """Does to a block what retention does."""

    def block(slot):
        with chain.transaction():
            chain.execute("DELETE FROM memos WHERE slot = %s", [slot])
            chain.execute(
                """WITH gone AS (DELETE FROM block_checks WHERE height = %s RETURNING *)
                UPDATE chains SET retained_from = height + 1, retained_sequence = sequence
                FROM gone""",
                [slot],
            )
        return ("expired", {"retained_from": slot + 1})

    yield block
    chain.execute("UPDATE chains SET retained_from = 0, retained_sequence = 0")


def emitted(stream, count):
    """Each event's slot; for `expired`, its name and data."""
    return [e["data"].get("slot") or (e["event"], e["data"]) for e in stream.take(count)]


def test_a_client_is_told_once_if_retention_dropped_what_it_had_not_reached(served, chain, drop):
    with listen(served, events="memo") as live:
        old, *kept = (add_block(chain) for _ in range(40))  # more than one batch
        within_old, within_next = (event["id"] for event in live.take(40)[:2])
    expired = drop(old)
    past_old = within_old.split("-")[0]
    for after, expected in [
        (live.hello, [expired, *kept]),
        (within_old, [expired, *kept]),
        (past_old, kept),
        (within_next, kept[1:]),
    ]:
        with listen(served, after, events="memo") as resumed:
            assert emitted(resumed, len(expected)) == expected


def test_dropping_a_backfilled_block_hides_no_other_and_alarms_no_newcomer(served, chain, drop):
    with listen(served, events="memo") as live:
        kept, backfilled = add_block(chain), add_block(chain, slot=9)
        before_backfill = live.take(2)[0]["id"].split("-")[0]
    expired = drop(backfilled)
    with listen(served, before_backfill, events="memo") as nothing_left:
        assert emitted(nothing_left, 1) == [expired]
    with listen(served, live.hello, events="memo") as old, listen(served, events="memo") as new:
        following = add_block(chain)
        assert (emitted(old, 3), emitted(new, 1)) == ([expired, kept, following], [following])


def add_events(chain, *events, size=0):
    """Each is a type, a chain, a wallet and a token account. Returns their ids."""
    ids = [f"evt_{next(SEQUENCES)}" for _ in events]
    chain.cursor().executemany(
        """INSERT INTO events (type, chain_id, wallet, account, id, body, subject, in_feed)
        VALUES (%s, %s, %s, %s, %s, %s, 0, true)""",
        [
            (*each, own, json.dumps({"id": own, "filling": "x" * size}))
            for each, own in zip(events, ids, strict=True)
        ],
    )
    return ids


def feed_ids(stream, count):
    return [each["data"]["id"] for each in stream.take(count)]


def wait_live(hub, count):
    wait_for(lambda: [client.live for client in list(hub.clients)] == [True] * count)


def test_the_feeds_filters_choose_the_same_events_in_one_shared_read_and_in_a_replay(served, chain):
    events = [
        ("payment.confirmed", 0, BOB, TILL),
        ("payment.finalized", 0, ALICE, None),
        ("payment.finalized", 7, "0x" + "a" * 40, None),
    ]
    cases = [
        ({}, [0, 1, 2]),
        ({"to": TILL}, [0]),
        ({"to": ALICE, "types": "payment.finalized"}, [1]),
        ({"types": "payment.finalized"}, [1, 2]),
        ({"chain": "solana"}, [0, 1]),
        ({"chain": "7", "types": "payment"}, [2]),
    ]
    with ExitStack() as opened:
        live = [opened.enter_context(listen(served, path=FEED, **params)) for params, _ in cases]
        wait_live(served.app.state.feed_hub, len(cases))
        served.queries.clear()
        with chain.transaction():
            rounds = [add_events(chain, *events) for _ in range(2)]
        expected = [[ids[n] for ids in rounds for n in chosen] for _, chosen in cases]
        assert [*map(feed_ids, live, map(len, expected))] == expected
        assert len([query for query in served.queries if "body" in query]) == 1
        for stream, (params, _), ids in zip(live, cases, expected, strict=True):
            with listen(served, stream.hello, FEED, **params) as replay:
                assert feed_ids(replay, len(ids)) == ids


def test_a_slow_client_of_the_feed_only_lags(served, chain, monkeypatch):
    monkeypatch.setattr(hub, "MAX_QUEUED_BYTES", 100_000)
    feed, ids = served.app.state.feed_hub, []
    with listen(served, path=FEED) as slow, listen(served, path=FEED) as quick:
        wait_live(feed, 2)
        while all(client.live for client in list(feed.clients)):
            ids += add_events(chain, ("payment.confirmed", 0, BOB, None), size=2**21)
            assert feed_ids(quick, 1) == ids[-1:] and len(ids) < 100
        ids += add_events(chain, ("payment.confirmed", 0, BOB, None))
        assert feed_ids(slow, len(ids)) == ids
        wait_live(feed, 2)
        ids = add_events(chain, ("payment.confirmed", 0, BOB, None))
        assert feed_ids(slow, 1) == ids


def test_the_feed_says_what_expired_and_when_postgresql_is_away(served, chain, monkeypatch):
    monkeypatch.setattr(hub, "KEEP_ALIVE_SECONDS", 0.05)
    paid = ("payment.confirmed", 0, DEX, None)
    add_events(chain, ("payment.confirmed", 0, BOB, None))
    with listen(served, path=FEED) as early:
        gone, kept = add_events(chain, paid, paid)
    chain.execute(
        """WITH gone AS (DELETE FROM events WHERE id = %s RETURNING sequence)
        UPDATE notifier SET expired_through = sequence FROM gone""",
        [gone],
    )
    with listen(served, early.hello, FEED) as late, listen(served, "0", FEED, to=DEX) as whole:
        assert [each["event"] for each in late.take(2)] == ["expired", "payment.confirmed"]
        assert feed_ids(whole, 1) == [kept]
        served.proxy.cut()
        assert whole.take(1) == [{"event": "behind", "data": {"seconds_behind": None}}]


def test_bad_stream_parameters_get_400_with_the_parameter_named(served):
    for query, name in [
        *((f"events={value}", "events") for value in ("", "memo,", "block", "%00", "m" * 101)),
        *((f"last_event_id={v}", "last_event_id") for v in ("", "-1", "1-", "%C2%B2", "9" * 18)),
        *((f"{n}=%FF", n) for n in ("to", "mint", "memo", "memo_hex", "prefix", "sender")),
        ("last_event_id=" + "9" * 5000, "last_event_id"),
        ("events=payment", "to"),
        (f"events=memo&to={BOB}", "to"),
        ("mint=SOL", "mint"),
        (f"to={BOB}&min_amount=0", "min_amount"),
        ("min_amount=NaN", "min_amount"),
        ("receiver=x", "receiver"),
    ]:
        reply = served.get(f"/api/stream?{query}")
        assert (reply.status_code, reply.json()["error"].split(":")[0]) == (400, name), query
    assert served.get("/api/stream", headers={"Last-Event-ID": b"\xff"}).status_code == 400
