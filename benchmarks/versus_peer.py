"""Prism and the Rust indexer on bursts of blocks of several sizes, in turns.

Each has a source and a PostgreSQL of its own, and its default settings.
"""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from benchmarks import bursts
from benchmarks.pair import note_costs
from benchmarks.peer import Peer
from benchmarks.rig import REPEATS
from benchmarks.samples import SAMPLES
from benchmarks.serial import Stages
from benchmarks.side import Side, start_together
from benchmarks.source import Source

_TRANSACTIONS = 30_000  # in a burst
_WORST = {"rate_vs_peer": min, "cpu_vs_peer": max, "serial_us": max}


def measure(rig, note, folder):
    with ExitStack() as cleanup:
        enter = cleanup.enter_context
        prism, theirs = Side(rig, enter(rig.stack()), rig.source), enter(rig.with_new_postgres({}))
        peer = Peer(theirs, enter(theirs.stack()), enter(Source()), folder)
        start_together(prism)
        for sample in SAMPLES:  # warms both up, above all Kafka's JVM
            _turns(prism, peer, sample, lambda *_: None)
        runs = defaultdict(lambda: defaultdict(list))
        for sample in SAMPLES * REPEATS:
            for key, value in _turns(prism, peer, sample, note).items():
                note(f"{key}.{sample.size}", value)
                runs[key][sample].append(value)
    for key, by_sample in runs.items():
        for value in _WORST[key](by_sample.values(), key=median):
            note(key, value)


def _turns(prism, peer, sample, note):
    """Notes the details of one burst for each side, and returns the figures that have goals."""
    blocks = round(_TRANSACTIONS / sample.size)
    slots = prism.source.prepare(blocks, "grpc", sample)
    stages = Stages(prism)
    ours = bursts.run(prism, slots, sample, beside=peer)
    serial = {name: cpu * 1e6 / (blocks * sample.size) for name, cpu in stages.seconds().items()}
    prism.check_sample(slots, sample)

    slots = peer.source.prepare(blocks, "grpc", sample)
    theirs = bursts.run(peer, slots, sample, beside=prism)
    peer.check_sample(slots, sample)

    for name, burst in (("prism", ours), ("peer", theirs)):
        note(f"burst_tx_per_s.{sample.size}.{name}", burst.tx_per_s)
        note(f"burst_accounts_share.{sample.size}.{name}", burst.accounts_share)
        note_costs(note, f"burst_us.{sample.size}.{name}", burst.us)
        note_costs(note, f"burst_overhead_us.{sample.size}.{name}", burst.overhead_us)
    note_costs(note, f"serial_us.{sample.size}", serial)
    return {
        "rate_vs_peer": ours.tx_per_s / theirs.tx_per_s,
        "cpu_vs_peer": ours.us["all"] / theirs.us["all"],
        "serial_us": max(ours.us["ingest"], serial["watermark"]),
    }
