"""Server-sent events, over real sockets. Blocks are put in by SQL, as the writer would."""

import asyncio
import itertools
import json
import socket
import threading
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
from sqlalchemy import Engine, event

from prism_api.app import create_app
from prism_api.database import Database
from prism_api.live import client, feed
from prism_api.server import Server
from prism_core.health import Health
from tests.integration.test_api_service import through
from tests.support import api_rows as rows
from tests.support.api_rows import ALICE, BOB, DEX, TILL, USDC
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for

SLOTS, SEQUENCES = itertools.count(2000), itertools.count(10_000)
EVERYTHING = {"events": "payment,memo,transfer", "to": BOB}
FORGERY = 'x\n\nevent: payment\r\nid: 1\rdata: {"amount": "9"}\n\n\u2028data: \x85'


@pytest.fixture(scope="module")
def chain(shared_stack):
    with psycopg.connect(shared_stack.settings.database, autocommit=True) as connection:
        for table in ("asset_transfers", "memos", "large_transfers"):
            connection.execute(f"CREATE TABLE {table}_all PARTITION OF {table} DEFAULT")
        yield connection


def add_block(chain, *memos, slot=None, whole=True):
    """One transaction that pays Bob in SOL and USDC, and is a large transfer."""
    slot = slot or next(SLOTS)
    rows.insert(
        chain, "asset_transfers", [rows.asset(slot, 2), rows.asset(slot, 2, 1, **rows.TOKEN)]
    )
    rows.insert(chain, "memos", [rows.memo(slot, 2, n, m) for n, m in enumerate(memos or [b"hi"])])
    rows.insert(chain, "large_transfers", [rows.TRANSFERS[1] | {"slot": slot}])
    if whole:
        check(chain, slot)
    return slot


def check(chain, slot):
    checked = rows.CHECKS[0] | {"height": slot, "sequence": next(SEQUENCES)}
    rows.insert(chain, "block_checks", [checked])


@pytest.fixture
def served(shared_stack, chain):
    """The API in this process, so that limits can be lowered and queries counted."""
    url = shared_stack.settings.database
    with (
        Proxy(urlsplit(url).hostname, urlsplit(url).port or 5432) as proxy,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        settings = shared_stack.settings.model_copy(
            update={"database_read_url": through(proxy, url)}
        )
        health = Health(60)
        database = Database(settings, health)
        server = Server(app := create_app(database))

        async def serve():
            await server.serve([listener])
            await database.close()

        def note(connection, cursor, statement, *_):
            http.queries.append(statement)

        thread = threading.Thread(target=asyncio.run, args=(serve(),))
        thread.start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        limits = httpx.Limits(max_connections=None)
        with httpx.Client(base_url=address, timeout=60, limits=limits, verify=False) as http:
            http.feed, http.proxy, http.health, http.queries = app.state.feed, proxy, health, []
            event.listen(Engine, "before_cursor_execute", note)
            yield http
            event.remove(Engine, "before_cursor_execute", note)
        server.should_exit = True
        thread.join()


class Stream:
    def __init__(self, reply):
        assert reply.status_code == 200
        assert reply.headers["content-type"].startswith("text/event-stream")
        self.lines = reply.iter_lines()
        self.hello = self.frame()["id"]

    def frame(self):
        return dict(line.split(": ", 1) for line in iter(self.lines.__next__, ""))

    def take(self, count):
        frames = (frame for frame in iter(self.frame, None) if "event" in frame)
        return [f | {"data": json.loads(f["data"])} for f in itertools.islice(frames, count)]

    def slots(self, count):
        return [frame["data"]["slot"] for frame in self.take(count)]


@contextmanager
def listen(http, after=None, **params):
    headers = {"Last-Event-ID": after} if after else {}
    with http.stream("GET", "/api/stream", params=params, headers=headers) as reply:
        yield Stream(reply)


@contextmanager
def stalled(http):
    """A client that connects and then reads nothing."""
    with socket.socket() as stuck:
        stuck.settimeout(60)
        stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stuck.connect((http.base_url.host, http.base_url.port))
        stuck.sendall(b"GET /api/stream HTTP/1.1\r\nHost: api\r\n\r\n")
        assert b"200 OK" in stuck.recv(100)
        yield stuck


def test_events_are_the_lists_rows_and_a_memo_cannot_forge_one(served, chain):
    with listen(served, **EVERYTHING) as stream:
        slot, following = add_block(chain, FORGERY.encode()), add_block(chain)
        events = stream.take(4)
        assert stream.slots(1) == [following]
    assert [(e["event"], e["data"]) for e in events] == [
        (kind, row)
        for kind in ("payment", "memo", "transfer")
        for row in served.get(f"/api/{kind}s?slot={slot}&to={BOB}").json()["data"][::-1]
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
    monkeypatch.setattr(client, "KEEP_ALIVE_SECONDS", 0.05)
    with listen(served, to=DEX) as stream:
        wait_for(lambda: all(c.live for c in list(served.feed.clients)))
        slot = add_block(chain)
        moved = wait_for(lambda: {stream.frame()["id"]} - {stream.hello}).pop()
        chain.execute("INSERT INTO withdrawn_blocks VALUES (0, %s, 'hash', now())", [slot])
        (told,) = stream.take(1)
        assert (told["event"], told["data"]["slot"]) == ("withdrawn", slot)
    following = add_block(chain)
    with listen(served, moved) as resumed:
        assert resumed.slots(1) == [following]


def test_a_hundred_clients_share_one_poller_and_one_more_is_refused(served, chain, monkeypatch):
    monkeypatch.setattr(feed, "MAX_CLIENTS", 100)
    with ExitStack() as opened:
        streams = [opened.enter_context(listen(served, **EVERYTHING)) for _ in range(100)]
        assert served.get("/api/stream").json()["status"] == 503
        wait_for(lambda: all(c.live for c in list(served.feed.clients)))
        served.queries.clear()
        slot = add_block(chain)
        assert [stream.slots(4) for stream in streams] == [[slot] * 4] * 100
        reads = [query for query in served.queries if "signature" in query]
        assert len(reads) == 3  # one for each kind of event
        assert len(pollers(served)) == 1
    wait_for(lambda: not served.feed.clients and not pollers(served))


def pollers(served):
    tasks = asyncio.all_tasks(served.feed._started._loop)
    return [task for task in tasks if task.get_coro().__qualname__ == "Feed._poll"]


def test_replays_take_turns_and_leave_connections_for_other_requests(served, chain, shared_stack):
    blocked = "SELECT count(*) FROM pg_locks WHERE relation = 'memos'::regclass AND NOT granted"
    with listen(served) as first:
        slot = add_block(chain)
        first.take(2)
    with ExitStack() as opened:
        with chain.transaction():
            chain.execute("LOCK memos")
            streams = [opened.enter_context(listen(served, first.hello)) for _ in range(25)]
            wait_for(lambda: shared_stack.value(blocked) >= feed.MAX_REPLAYS)
            assert served.get("/api/stats").status_code == 200
            assert shared_stack.value(blocked) <= feed.MAX_REPLAYS
        assert [stream.slots(2) for stream in streams] == [[slot, slot]] * 25


def test_a_slow_client_is_cut_off_and_others_miss_nothing(served, chain, monkeypatch):
    monkeypatch.setattr(client, "MAX_QUEUED_BYTES", 100_000)
    with listen(served, events="memo") as quick, stalled(served) as stuck:
        for _ in range(30):
            slot = add_block(chain, *[b"x" * 10_000] * 100)
            assert quick.slots(100) == [slot] * 100
            if len(served.feed.clients) == 1:
                break
        assert len(served.feed.clients) == 1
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
