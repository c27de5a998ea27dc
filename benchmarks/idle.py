"""PostgreSQL's lasting growth for a final block with no watched transaction.

Every slot has a block, and the writer's own code stores, checks, folds and merges them. The wait
before folding is left out. The first stretch is not counted: later ones reuse its room.
"""

from itertools import pairwise

from benchmarks.ageing import Aged
from benchmarks.rig import REPEATS
from prism_runtime.postgres.connection import connect

_RANGE, _RANGES = 2000, 10
_BYTES = """
SELECT sum(pg_total_relation_size(oid))::int8 FROM pg_class
WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
"""


def measure(rig, note):
    with rig.stack() as stack, connect(stack.settings) as connection:
        store, sizes = Aged(stack, connection, thinning=1, paid=False), []
        for _ in range(1 + REPEATS):
            for _ in range(_RANGES):
                store.follow(_RANGE, _RANGE)
                store.merge()
                connection.execute("VACUUM")  # as autovacuum would have, in that time
            sizes.append(stack.value(_BYTES))
        assert stack.count("blocks") == (1 + REPEATS) * _RANGES * _RANGE
        for before, after in pairwise(sizes):
            note("bytes_per_idle_block", (after - before) / (_RANGES * _RANGE))
