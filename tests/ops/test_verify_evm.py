"""What an EVM block was stored without is no difference from the node."""

import asyncio

from prism_decode.rules import Rules
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_domain.store.blocks import decode_block, store_records
from prism_nodes.evm import EvmNode
from prism_ops.verify import verify
from tests.support.evm_blocks import as_the_release_stores


def test_the_releases_rows_lack_fees_withdrawals_and_traces_and_still_verify(stack, store):
    async def differing(url):
        node = EvmNode(url, traces=True)
        await node.identify()
        for number in (1, 2, 3):
            records = decode_block(Rules(), await node.block(number))
            store_records(store, as_the_release_stores(records))
        stack.query("UPDATE evm_successful_transactions SET fee = 1 WHERE block_number = 2")
        found = await verify(stack.settings, node, [1, 2, 3], repair=False)
        await node.close()
        return found.blocks, found.differing

    with SimulatedEvmNode(EvmChain(1, 20, 0, 1), lambda: 15) as served:
        assert asyncio.run(differing(served.url)) == (3, {2})
