"""Anvil chains with a token's or a factory's history, and the rows that each must give."""

from contextlib import contextmanager
from typing import NamedTuple

from tests.support.anvil import anvil
from tests.support.factory import TOKEN, call, deploy, make_child

CHAIN_ID = 31337
_QUIET_END = 100  # so that both indexers hold the last event to be final


class Workload(NamedTuple):
    blocks: int
    every: int
    """Blocks from one that has transfers to the next."""
    transactions: int
    logs: int
    """Of each transaction."""
    children: int = 0


WORKLOADS = {
    "sparse": Workload(20_000, every=50, transactions=5, logs=1),
    "dense": Workload(1000, every=1, transactions=5, logs=20),
    "factory": Workload(5000, every=5, transactions=2, logs=5, children=200),
}


@contextmanager
def chain_with(workload):
    """Yields the node, and each transfer as its block, transaction, contract, ends and amount."""
    # Later forks keep block hashes in the state, which makes each block slow to mine.
    with anvil(CHAIN_ID, more="--prune-history --hardfork cancun") as node:
        deploy(node)
        busy, tokens, transfers = workload.blocks // workload.every, [], []
        for step in range(busy):
            number = 1 + (step + 1) * workload.every
            made = workload.children and step % (busy // workload.children) == 0
            if (quiet := workload.every - 1 - made) > 0:
                node.call("anvil_mine", hex(quiet))
            if made:
                tokens.append(make_child(node))
            for place in range(workload.transactions):
                token = tokens[(step * 7 + place) % len(tokens)] if tokens else TOKEN
                sender, receiver = node.wallets[place], node.wallets[5 + step % 5]
                amount = 10**20 + 1000 * len(transfers)
                sent = call(sender, token, int(receiver, 16), amount, workload.logs)
                row = number, node.call("eth_sendTransaction", sent), token, sender, receiver
                transfers += [(*row, amount + n) for n in range(workload.logs)]
            if tokens:  # the same event from a contract that is no child
                node.call("eth_sendTransaction", call(node.wallets[9], TOKEN, 1, 1, 1))
            node.call("evm_mine")
        node.call("anvil_mine", hex(_QUIET_END))
        yield node, sorted(transfers)
