"""How long ingest waits: between connections, and after a 429."""

import asyncio
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from prism_core.pb.pipeline_pb2 import Position
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_ingest.events import apply
from prism_ingest.gaps import Gap
from prism_ingest.repair import Repair
from prism_ingest.sources.reconnect import Backoff
from prism_ingest.tracker import Tracker
from prism_nodes.errors import SourceError
from prism_nodes.solana import SolanaNode
from prism_runtime.retry import retry_after
from prism_runtime.settings import Settings


def test_reconnects_wait_up_to_4_8_16_30_30_and_start_over_after_60_s_of_flow():
    backoff = Backoff(Settings().reconnect_seconds)
    delays = [backoff.delay(flowed_for) for flowed_for in (0, 0, 0, 0, 0, 59.9, 60, 0)]
    longest = [4, 8, 16, 30, 30, 30, 4, 8]
    assert all(0.75 * most <= delay <= most for delay, most in zip(delays, longest, strict=True))


@pytest.mark.parametrize("header", ["", "soon", "-5", "nan", "Sun, 06 Nov 1994 08:49:37 GMT"])
def test_a_retry_after_that_is_unreadable_or_past_asks_for_no_wait(header):
    assert retry_after(header) == 0


def test_an_endless_retry_after_is_cut_to_an_hour():
    assert retry_after("inf") == retry_after("Fri, 31 Dec 9999 23:59:59 GMT") == 3600


def test_a_retry_after_date_with_no_zone_is_utc_wherever_ingest_runs(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        wait = retry_after(time.asctime(time.gmtime(time.time() + 1000)))
    time.tzset()
    assert 900 < wait <= 1000


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_after_a_429_nothing_is_asked_until_retry_after_has_passed(form, caplog):
    async def ask(url):
        client = SolanaNode(url)
        tip = await client.tip()
        await client.close()
        return tip

    with SimulatedNode(SeededChain(1), tip=1000) as node:
        allowed = int(time.time()) + 3  # later than the wait after a 429 with no header
        node.faults.rate_limit_next = 1
        node.faults.retry_after = (
            allowed - time.time() if form == "seconds" else formatdate(allowed, usegmt=True)
        )
        assert asyncio.run(ask(node.http_url)) == 1000
        assert time.time() > allowed - 0.05
        assert len(node.requests) == 2
    assert caplog.text.count("limits our rate (429)") == 1


def test_gaps_that_keep_failing_wait_their_turn_while_a_new_one_goes_at_once():
    asked, tracker = [], Tracker(Position())
    for first, overdue_since in ((0, 1), (100, 2), (200, 3)):
        tracker.gaps.add(Gap(first, first + 99, "cleaned up", attempts=9, retry_at=overdue_since))

    def fetch(first, _last):
        asked.append(first)
        raise SourceError("cleaned up")

    async def put(event):
        apply(tracker, [event])

    async def turns():
        publisher = SimpleNamespace(tracker=tracker, put=put, drain=lambda: asyncio.sleep(0))
        slow = Settings().model_copy(update={"reconnect_seconds": 4000})
        repair = Repair(slow, publisher, fetch)
        tried = [await repair.next_window(), await repair.next_window()]
        tracker.gaps.add(Gap(300, 300, "missed"))
        tried.append(await repair.next_window())
        repair._hopeless_due = 0  # the pause is over
        return [*tried, await repair.next_window()]

    assert asyncio.run(turns()) == [True, False, True, True]
    assert asked == [200, 300, 0]
