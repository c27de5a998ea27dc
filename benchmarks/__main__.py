"""`make bench`: measures the whole path three times, and prints medians with their spread."""

import argparse
import json
import os
import signal
import sys
import time
import traceback
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks import (
    ageing,
    api_scale,
    backlog,
    children,
    decoders,
    events,
    extras,
    following,
    history,
    idle,
    invoices,
    live,
    outgrown,
    peer,
    quiet,
    rates,
    reconcile,
    release,
    single_adds,
    statements,
    versus_peer,
    wallet_bytes,
    wallets,
    watched,
    webhooks,
)
from benchmarks.report import GOALS, show
from benchmarks.rig import Rigs
from benchmarks.workload import RECORDING
from prism_runtime.settings import Settings

# These share two sets of servers. `rates` is last, since it warms them unevenly.
PAIRED = {
    "release": release,
    "watched": watched,
    "decoders": decoders,
    "outgrown": outgrown,
    "wallets": wallets,
    "reconcile": reconcile,
    "invoices": invoices,
    "rates": rates,
}
PARTS = PAIRED | {
    "peer": versus_peer,
    "live": live,
    "backlog": backlog,
    "api": api_scale,
    "statements": statements,
    "extras": extras,
    "webhooks": webhooks,
    "events": events,
    "adds": single_adds,
    "ageing": ageing,
    "idle": idle,
    "history": history,
    "children": children,
    "following": following,
    "quiet": quiet,
    "wallet_bytes": wallet_bytes,
}
GROUPS = {"costs": [name for name in PAIRED if name not in ("wallets", "reconcile", "invoices")]}


def _options():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--out", type=Path, help="also write JSON here, after each part")
    parser.add_argument("--only", choices=[*PARTS, *GROUPS], action="append")
    parser.add_argument("--peer", type=Path, metavar="DIR", help="a built Solana-Indexer-rs")
    options = parser.parse_args()
    if not Path(RECORDING).exists():
        sys.exit(f"the workload's block {RECORDING} is missing; set PRISM_TEST_DATA")
    if not options.peer and "peer" in (options.only or ()):
        parser.error("the part `peer` needs PEER=DIR")
    if options.peer and (lack := peer.lacks(options.peer)):
        parser.error(lack)
    try:
        _save(options.out, {}, [])
    except OSError as error:
        parser.error(f"cannot write {options.out}: {error.strerror}")
    return options


def _save(path, runs, failed):
    if path:
        medians = {key: median(values) for key, values in runs.items()}
        path.write_text(json.dumps(medians | {"runs": runs, "failed": failed}, indent=2))


def _measure(name, rigs, options):
    """Its figures, or None if it failed: rows that were wrong put all of them in doubt."""
    found, measure = {}, PARTS[name].measure
    if name == "peer":
        measure = partial(measure, folder=options.peer)
    try:
        if name == "quiet":  # `prism up` starts its own servers
            rigs.close()
        else:
            measure = partial(measure, rigs.take(2) if name in PAIRED else rigs.take(1)[0])
        measure(lambda key, value: found.setdefault(key, []).append(round(value, 5)))
    except Exception:
        traceback.print_exc()
        rigs.close()  # the next part gets new ones
        return None
    return found


def main():
    options = _options()
    for name in Settings.model_fields:
        os.environ.pop(name.upper(), None)
    if sys.platform == "linux":  # children inherit it
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the services end too

    chosen = {part for name in options.only or PARTS for part in GROUPS.get(name, [name])}
    if not options.only and not options.peer:
        chosen.remove("peer")
        print("the part `peer` is left out: it needs PEER=DIR", file=sys.stderr)
    runs, failed, began = {}, [], time.monotonic()
    with closing(Rigs()) as rigs:
        for name in (name for name in PARTS if name in chosen):
            print(f"\n{time.monotonic() - began:4.0f} s  {name}", flush=True)
            before = psutil.cpu_times()
            if (found := _measure(name, rigs, options)) is None:
                failed.append(name)
            else:
                if sys.platform == "linux":  # time that a virtual machine's host gave to others
                    after = psutil.cpu_times()
                    stolen = (after.steal - before.steal) / (sum(after) - sum(before))
                    found[f"stolen_cpu_share.{name}"] = [round(stolen, 3)]
                runs |= found
                show(runs, found.keys())
            _save(options.out, runs, failed)
    print(f"\n{time.monotonic() - began:4.0f} s  the goals")
    show(runs, runs.keys() & GOALS.keys())
    if missing := [key for key in GOALS if key not in runs]:
        print(f"not measured: {', '.join(missing)}")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
