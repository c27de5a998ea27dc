"""Blocks put in by SQL, as the writer would, and a client for the events that they give."""

import itertools
import json
import socket
from contextlib import contextmanager

from tests.support import api_rows as rows
from tests.support.api_rows import BOB

SLOTS, SEQUENCES = itertools.count(2000), itertools.count(10_000)
EVERYTHING = {"events": "payment,memo,transfer", "to": BOB}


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
def listen(http, after=None, path="/api/stream", **params):
    headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": after} if after else {})
    with http.stream("GET", path, params=params, headers=headers) as reply:
        yield Stream(reply)


@contextmanager
def stalled(http):
    """A client that connects and then reads nothing."""
    with socket.socket() as stuck:
        stuck.settimeout(60)
        stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stuck.connect((http.base_url.host, http.base_url.port))
        stuck.sendall(b"GET /api/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"200 OK" in stuck.recv(100)
        yield stuck
