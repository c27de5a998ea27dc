"""A contract's history against Ponder's: from one Anvil, into one PostgreSQL, one after the other.

Prism's time is that of `decoder add --from 0 --wait` beside running services, the command's own
start included. Ponder's runs from its first call to the node until it is ready, so its start and
its build are left out. `history_cold_vs_ponder` counts the start of every process on both sides.
"""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import psycopg

from benchmarks import ponder
from benchmarks.contract_chains import CHAIN_ID, WORKLOADS, chain_with
from benchmarks.counting import counting
from benchmarks.rig import REPEATS
from tests.support.contracts import FACTORY, MADE
from tests.support.factory import TOKEN, TRANSFER
from tests.support.tables import wait_complete

_PATIENCE_SECONDS = 1800
_ROWS = """
SELECT block_number::int8, tx_hash, address, "from", "to", value FROM token.evt_transfer
WHERE block_time IS NOT NULL
"""


class Run(NamedTuple):
    seconds: float
    cold_seconds: float
    calls: int


def measure(rig, note):
    ponder.installed()
    ratios = {"history_vs_ponder": [], "history_calls_vs_ponder": []}
    for name, workload in WORKLOADS.items():
        with chain_with(workload) as (node, transfers):
            for _ in range(REPEATS):
                own, other = (run(rig, node, workload, transfers) for run in (_prism, _ponder))
                for side, found in (("prism", own), ("ponder", other)):
                    note(f"history_s.{name}.{side}", found.seconds)
                    note(f"history_calls.{name}.{side}", found.calls)
                note(f"history_cold_vs_ponder.{name}", own.cold_seconds / other.cold_seconds)
                both = own.seconds / other.seconds, own.calls / other.calls
                for key, ratio in zip(ratios, both, strict=True):
                    note(f"{key}.{name}", ratio)
                    ratios[key].append(ratio)
                note("history_load_average", psutil.getloadavg()[0])
    for key, found in ratios.items():  # each repeat's worst workload
        for repeat in range(REPEATS):
            note(key, max(found[repeat::REPEATS]))


def _prism(rig, node, workload, transfers):
    """The calls are those of every service, from the command's start to its end."""
    final = int(node.call("eth_getBlockByNumber", "finalized", False)["number"], 16)
    with rig.stack() as stack, counting(node.http_url) as proxy:
        launched = time.monotonic()
        start_services(stack, proxy.url, final)
        wait_complete(stack, node.tip, CHAIN_ID)
        before, began = proxy.calls.total(), time.monotonic()
        if workload.children:
            add_decoder(stack, "maker", MADE, "--address", FACTORY)
            add_decoder(stack, "token", TRANSFER, "--factory", "maker.evt_made.child", "--wait")
        else:
            add_decoder(stack, "token", TRANSFER, "--address", TOKEN, "--wait")
        ended, calls = time.monotonic(), proxy.calls.total() - before
        _check(stack.env["DATABASE_URL"], transfers)
    return Run(ended - began, ended - launched, calls)


def start_services(stack, url, final):
    """Ingest starts at the final block, since this chain will finalize no later one."""
    stack.env |= {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": url, "EVM_START_BLOCK": str(final)}
    services = {name: stack.start(name) for name in ("refractor", "writer", "ingest", "history")}
    for service in services.values():
        service.wait_ready()
    return services


def add_decoder(stack, name, event, *flags):
    (file := stack.folder / f"{name}.txt").write_text(event)
    command = stack.start("decoder", "add", file, "--name", name, "--from", 0, *flags)
    assert command.popen.wait(_PATIENCE_SECONDS) == 0, command.output


def _ponder(rig, node, workload, transfers):
    with rig.stack() as stack, counting(node.http_url) as proxy:
        folder, database = Path(tempfile.mkdtemp(dir=stack.folder)), stack.new_database()
        ponder.write_project(folder, proxy.url, bool(workload.children))
        launched = time.monotonic()
        with ponder.indexed(folder, database, "token"):
            ended, calls = time.monotonic(), proxy.calls.total()
            _check(database, transfers)
    return Run(ended - proxy.first, ended - launched, calls)


def _check(database, transfers):
    with psycopg.connect(database) as connection:
        found = sorted(connection.execute(_ROWS).fetchall())
    assert found == transfers, f"{len(found):,} rows differ from the {len(transfers):,} transfers"
