"""The highest rates and the freshness of this tree, the latest release and the peer, in turns.

Each has a source and servers of its own, and Prism's services are stopped while another is tried:
idle ones would take a tenth of a core or more from it.
"""

import sys
import time
from contextlib import ExitStack
from statistics import median

from benchmarks import trials
from benchmarks.pair import note_costs
from benchmarks.peer import Peer
from benchmarks.rig import REPEATS
from benchmarks.search import Search
from benchmarks.side import Side
from benchmarks.source import Source

_WARM_UP, _BURST = 10, 25
_KEYS = {"prism": "mainnet_multiple", "release": "release_multiple", "peer": "peer_multiple"}


def measure(rigs, note, peer=None):
    with ExitStack() as cleanup:

        def parts(rig):
            source = cleanup.enter_context(Source())
            return rig, cleanup.enter_context(rig.stack()), source

        sides = {"prism": Side(*parts(rigs[1])), "release": Side(*parts(rigs[0]))}
        sides["release"].use_release()
        if peer:
            sides["peer"] = Peer(*parts(cleanup.enter_context(rigs[0].with_new_postgres({}))), peer)
        else:
            print("rate_vs_peer is not measured: it needs PEER=DIR", file=sys.stderr)
        rates = {}
        for _ in range(REPEATS):
            for name in sides:
                rates[name] = _turn(sides, name, rates.get(name), note)
                note(_KEYS[name], rates[name])
                if name != "prism" and rates[name]:
                    note(f"rate_vs_{name}", rates["prism"] / rates[name])


def _turn(sides, name, guess, note):
    side, others = sides[name], [sides[other] for other in sides if other != name]
    side.wake()
    trials.burst(side, _WARM_UP)
    search, costs = Search(guess or trials.burst(side, _BURST)), {}
    if name != "release":
        _freshness(side, name, note)
    began, before = time.monotonic(), _cpu(others)
    while not search.done:
        search.tell(bool(cpu := trials.hold(side, search.rate)))
        costs = cpu or costs
    note(f"resting_cores_beside.{name}", (_cpu(others) - before) / (time.monotonic() - began))
    note_costs(note, f"us_at_saturation.{name}", costs)
    side.rest()
    return search.held


def _freshness(side, name, note):
    ages, blocks = trials.freshness(side)
    prefix = "" if name == "prism" else f"{name}_"
    note(f"{prefix}freshness_p50_slots", median(ages))
    note(f"{prefix}freshness_p99_slots", trials.p99(ages))
    note(f"block_readable_slots.{name}", median(blocks))


def _cpu(sides):
    return sum(sum(side.cpu().values()) for side in sides)
