"""What a transaction costs in this tree, over what it costs in the latest release."""

from benchmarks.pair import costs, note_costs, note_ratios, two_sides
from benchmarks.rig import stored_bytes, stored_transactions

_BLOCKS = 50  # three runs make a minute, in which autovacuum visits each side once


def measure(rigs, note):
    with two_sides(rigs) as (old, new):
        old.use_release()
        for before, now in costs([old, new], blocks=_BLOCKS):
            note_ratios(note, "cpu_vs_release", now, before)
            note("ingest_vs_release", now["ingest"] / before["ingest"])
            note_costs(note, "us_at_mainnet.prism", now)
            note_costs(note, "us_at_mainnet.release", before)
            was, is_now = (_bytes_each(side.stack) for side in (old, new))
            note("bytes_vs_release", is_now / was)
            note("postgresql_bytes_per_tx.prism", is_now)
            note("postgresql_bytes_per_tx.release", was)


def _bytes_each(stack):
    return stored_bytes(stack) / stored_transactions(stack)
