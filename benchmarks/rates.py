"""The highest rates of this tree and of the latest release, in turns, and this tree's freshness.

Each has a source and servers of its own, and its services are stopped while the other is tried:
idle ones would take a tenth of a core or more from it.
"""

import time
from contextlib import ExitStack
from statistics import median

from benchmarks import trials
from benchmarks.pair import note_costs
from benchmarks.rig import REPEATS
from benchmarks.search import Search
from benchmarks.side import Side
from benchmarks.source import Source

_WARM_UP, _BURST = 10, 25
_KEYS = {"prism": "mainnet_multiple", "release": "release_multiple"}


def measure(rigs, note):
    with ExitStack() as cleanup:

        def parts(rig):
            source = cleanup.enter_context(Source())
            return rig, cleanup.enter_context(rig.stack()), source

        sides = {"prism": Side(*parts(rigs[1])), "release": Side(*parts(rigs[0]))}
        sides["release"].use_release()
        rates = {}
        for _ in range(REPEATS):
            for name in sides:
                rates[name] = _turn(sides, name, rates.get(name), note)
                note(_KEYS[name], rates[name])
            if rates["release"]:
                note("rate_vs_release", rates["prism"] / rates["release"])


def _turn(sides, name, guess, note):
    side, others = sides[name], [sides[other] for other in sides if other != name]
    side.wake()
    trials.burst(side, _WARM_UP)
    search, costs = Search(guess or trials.burst(side, _BURST)), {}
    if name == "prism":
        _freshness(side, note)
    began, before = time.monotonic(), _cpu(others)
    while not search.done:
        search.tell(bool(cpu := trials.hold(side, search.rate)))
        costs = cpu or costs
    note(f"resting_cores_beside.{name}", (_cpu(others) - before) / (time.monotonic() - began))
    note_costs(note, f"us_at_saturation.{name}", costs)
    side.rest()
    return search.held


def _freshness(side, note):
    ages, blocks = trials.freshness(side)
    note("freshness_p50_slots", median(ages))
    note("freshness_p99_slots", trials.p99(ages))
    note("block_readable_slots.prism", median(blocks))


def _cpu(sides):
    return sum(sum(side.cpu().values()) for side in sides)
