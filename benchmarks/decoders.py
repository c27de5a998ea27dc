"""What decoders add to the whole path: three that match much, and fifty that match nothing."""

import json

from benchmarks.pair import costs, note_ratios, two_sides
from benchmarks.rig import ROWS_PER_BLOCK
from prism_dev.simulator.build import address
from prism_domain.decoders.listing import read_entries
from prism_runtime.postgres.connection import connect
from tests.support.decoders import add
from tests.support.recorded import DATA
from tests.support.waiting import wait_until_equal

_JUPITER = "JUP6LkbZbjS1jKKwapdHNy74zcZ3tLUZoi5QNyVTaV4"
# Each file's program, if it names none, and its rows in a block.
_IDLS = {
    "pump": ("pump-2025-08.idl.json", None, 27),
    "jupiter": ("jupiter-v6.legacy-idl.json", _JUPITER, 81),
    "clmm": ("raydium-clmm.idl.json", None, 52),
}


def measure(rigs, note):
    files = {n: json.loads((DATA / "interfaces" / idl[0]).read_text()) for n, idl in _IDLS.items()}
    busy = {name: (files[name], program, rows) for name, (_, program, rows) in _IDLS.items()}
    idle = {f"idle{n}": (files["clmm"], address(f"program {n}"), 0) for n in range(50)}
    for key, decoders in (("three_idls_vs_none", busy), ("fifty_idle_vs_none", idle)):
        with two_sides(rigs) as (without, loaded):
            for name, (document, program, _) in decoders.items():
                add(loaded.stack, name, document, program=program)
            for none, some in costs([without, loaded]):
                note_ratios(note, key, some, none)
            _check(loaded.stack, decoders, loaded.source.tip)


def _check(stack, decoders, tip):
    def tables():
        """All at once, since each reading lists every decoder."""
        with connect(stack.settings) as connection:
            return {entry.name: entry.tables for entry in read_entries(connection)}

    wait_until_equal(lambda: {each[0].complete_through for each in tables().values()}, {tip})
    blocks, found = stack.count("transactions") // ROWS_PER_BLOCK["transactions"], tables()
    for name, (*_, rows) in decoders.items():
        counted = sum(stack.count(f"{name}.{table.name}") for table in found[name] if table.rows)
        assert counted == rows * blocks, f"{name} has {counted} rows"
