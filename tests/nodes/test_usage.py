import asyncio

from prometheus_client import REGISTRY, generate_latest

from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_nodes.rpc import HttpRpc
from prism_nodes.sockets import subscription


def calls(endpoint, method):
    labels = {"endpoint": endpoint, "method": method}
    return REGISTRY.get_sample_value("indexer_endpoint_calls_total", labels) or 0


def received(endpoint):
    return REGISTRY.get_sample_value("indexer_endpoint_bytes_total", {"endpoint": endpoint}) or 0


def test_the_counters_agree_with_the_node_and_hold_no_key():
    async def use(node):
        rpc = HttpRpc(node.http_url.replace("//", "//user:sesame@") + "/sesame?key=sesame")
        await rpc.batch("getSlot", [[]] * 3)
        await rpc.call("getBlock", [1000, {"transactionDetails": "none"}], dict)
        await rpc.close()
        options = {"commitment": "confirmed", "transactionDetails": "signatures"}
        async with subscription(f"{node.ws_url}/sesame", "blockSubscribe", ["all", options]) as ws:
            node.advance(1051)
            await anext(aiter(ws))

    def counted(node):
        http, ws = node.http_url, node.ws_url
        each = calls(http, "getSlot"), calls(http, "getBlock"), calls(ws, "blockSubscribe")
        return *each, received(http) + received(ws)

    with SimulatedNode(SeededChain(1, 4, skip_rate=0), tip=1050) as node:
        before = counted(node)  # an earlier test may have had this port
        asyncio.run(use(node))
        added = [now - then for now, then in zip(counted(node), before, strict=True)]
        assert added == [3, 1, 1, node.bytes_served]
    assert b"sesame" not in generate_latest()
