"""A factory with a million children, each of which logs in the block that made it.

The node is the simulator's, with its limits on eth_getLogs: Anvil slows with every contract.
"""

import time
from functools import lru_cache
from types import SimpleNamespace

from benchmarks.history import add_decoder, start_services
from benchmarks.rig import peak_mb
from prism_dev.simulator.evm.node import CHAIN_ID, SimulatedEvmNode
from tests.support.contracts import FACTORY, MADE, PAID, SHOP, ScriptedChain, made, paid
from tests.support.decoders import complete, entry
from tests.support.tables import wait_complete

_BLOCKS, _PER_BLOCK, _LIVE_BLOCKS = 2500, 400, 10
_SCATTER = 0x9E3779B97F4A7C15F39CC0605CEDC8341082276B  # as real addresses are, over the index
_PAIRED = """
SELECT count(*) FROM token.evt_paid t JOIN maker.evt_made m ON m.child = t.address
WHERE m.block_number <= t.block_number
"""


def _child(number):
    return f"0x{(number + 1) * _SCATTER % 2**160:040x}"


@lru_cache(maxsize=64)
def _logs(block, _):
    """From its new children, from an older one, and from a contract that is no child."""
    children = map(_child, range((block - 1) * _PER_BLOCK, block * _PER_BLOCK))
    own = [log for child in children for log in (paid(block, child), made(child))]
    return [*own, paid(block, _child(block // 2 * _PER_BLOCK)), paid(block, SHOP)] if block else []


def measure(rig, note):
    chain, at = ScriptedChain(), SimpleNamespace(tip=_BLOCKS)
    chain.logs = SimpleNamespace(get=_logs)
    with SimulatedEvmNode(chain, lambda: at.tip) as node, rig.stack() as stack:
        node.faults.no_traces = True
        services = start_services(stack, node.url, node.finalized)
        wait_complete(stack, at.tip, CHAIN_ID)
        began, before = time.monotonic(), node.calls["eth_getLogs"]
        add_decoder(stack, "maker", MADE, "--address", FACTORY, "--wait")
        note("children_factory_s", (known := time.monotonic()) - began)
        # Its decoder comes later, so it first has to read the million rows.
        add_decoder(stack, "token", PAID, "--factory", "maker.evt_made.child", "--wait")
        note("children_history_s", time.monotonic() - known)
        note("children_log_calls", node.calls["eth_getLogs"] - before)
        for _ in range(_LIVE_BLOCKS):
            at.tip += 1
            note("children_live_block_s", _seconds_until_claimed(stack, at.tip))
        for name, service in services.items():
            note(f"children_peak_mb.{name}", peak_mb(service))
        size = stack.value("SELECT pg_total_relation_size('decoder_children')")
        note("children_table_mb", size / 2**20)
        assert entry(stack, "token").factory.children == at.tip * _PER_BLOCK
        assert stack.count("token.evt_paid") == stack.value(_PAIRED) == at.tip * (_PER_BLOCK + 1)


def _seconds_until_claimed(stack, block):
    """With ingest's wait between its polls."""
    began = time.monotonic()
    while complete(stack, "token", "evt_paid") != (0, block):
        assert time.monotonic() < began + 120, f"block {block} was not claimed"
        time.sleep(0.1)
    return time.monotonic() - began
