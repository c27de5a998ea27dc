"""A factory on a real node, by the manual's commands, through a kill in mid-history and a reorg."""

import pytest

from tests.support.anvil import anvil
from tests.support.contracts import FACTORY, MADE
from tests.support.decoders import complete, entry, wait_covers
from tests.support.factory import TOKEN, TRANSFER, call, deploy, make_child
from tests.support.tables import snapshot, wait_complete
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.outside_ci]

CHAIN_ID, TABLE = 31337, ("pools", "evt_transfer")
ROWS = "SELECT block_number, log_index, address, value FROM pools.evt_transfer"


def transfers(node):
    """From the node's own logs, with none of Prism's code."""
    logs = node.call("eth_getLogs", {"fromBlock": "0x0", "toBlock": "latest"})
    children = {"0x" + log["data"][-40:] for log in logs if log["address"] == FACTORY}
    return sorted(
        (
            int(log["blockNumber"], 16),
            int(log["logIndex"], 16),
            log["address"],
            int(log["data"], 16),
        )
        for log in logs
        if log["address"] in children
    )


def stored(stack):
    return sorted(tuple(row.values()) for row in stack.query(ROWS))


@pytest.mark.parametrize("follow", ["chain", "wallets"])
def test_a_factorys_children_have_the_nodes_logs(stack, tmp_path, follow):
    with anvil(CHAIN_ID) as node:
        deploy(node)
        sender, children = node.wallets[1], []

        def trade(*tokens):
            node.mine([call(sender, token, 7, node.tip, 40) for token in (*tokens, TOKEN)])

        for step in range(400):
            children += [make_child(node)] if step % 40 == 0 else []
            trade(children[step % len(children)])
        stack.env |= {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": node.http_url, "FOLLOW": follow}
        stack.start_pipeline()
        stack.start("ingest").wait_ready()
        node.call("anvil_mine", hex(20))
        wait_complete(stack, node.tip, CHAIN_ID)

        (tmp_path / "factory.txt").write_text(MADE)
        (tmp_path / "pool.txt").write_text(TRANSFER)
        factory = (
            "decoder",
            "add",
            "factory.txt",
            "--name",
            "dex",
            "--address",
            FACTORY,
            "--from",
            0,
        )
        pools = "decoder", "add", "pool.txt", "--name", "pools", "--from", 0
        pools += "--factory", "dex.evt_made.child"
        assert "takes about" in stack.run(*factory, "--dry-run")
        stack.run(*factory)
        stack.run(*pools)
        node.call("anvil_mine", hex(20))  # which makes the last block without them final
        worker = stack.start("history")
        wait_for(lambda: stack.count("pools.evt_transfer") > 500, "the first rows")
        worker.kill()
        assert entry(stack, "pools").history[0].state != "done"
        stack.start("history")
        assert "Nothing changed" in stack.run(*pools, "--wait")
        assert complete(stack, *TABLE) == (0, node.tip)
        assert stored(stack) == transfers(node)

        trade(children[0], unmade := make_child(node))
        wait_covers(stack, 0, node.tip, *TABLE)
        assert unmade in {address for _, _, address, _ in stored(stack)}
        node.call("anvil_reorg", 2, [])
        # The address lives on, but no factory has made it.
        node.call("anvil_setCode", unmade, node.call("eth_getCode", TOKEN, "latest"))
        trade(children[1], unmade)
        node.call("anvil_mine", hex(20))
        wait_covers(stack, 0, node.tip, *TABLE)
        assert stored(stack) == transfers(node)
        assert unmade not in {address for _, _, address, _ in stored(stack)}
        listed = stack.run("decoder", "list")
        assert "10 contracts of dex.evt_made.child" in listed
        assert "Problem" not in listed

        if follow == "chain":
            stack.run("verify", "--chain-id", CHAIN_ID, "--from", node.tip - 30, "--to", node.tip)
        before = snapshot(stack, tables := ["dex.evt_made", "pools.evt_transfer"])
        stack.env["DATABASE_URL"] = stack.new_database()
        stack.run("rebuild")
        assert snapshot(stack, tables) == before
        assert complete(stack, *TABLE)[0] == 0
