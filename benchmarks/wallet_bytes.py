"""The bytes that a gRPC provider sends for 10,000 wallets, over those for whole blocks.

Every block is the recorded one. One transaction in a thousand, votes apart, is drawn at random
and given to a wallet. The bytes are counted on the socket, from ingest's start.
"""

from copy import deepcopy
from dataclasses import replace
from random import Random

from benchmarks import addresses
from benchmarks.rig import REPEATS
from benchmarks.workload import FIRST_SLOT, RECORDING, TRANSACTIONS
from prism_core import topics
from prism_core.pb.pipeline_pb2 import PROOF_BY_ADDRESS
from prism_core.raw import unpack
from prism_dev.simulator.build import make_block
from prism_dev.simulator.chain import RecordedChain
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.recorded import load_block
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for

_WALLETS, _TOUCHED, _BLOCKS = 10_000, 0.001, 200
_SLOTS = range(FIRST_SLOT, FIRST_SLOT + _BLOCKS)


class _Counter:
    """Takes the place of the proxy's copy of the replies."""

    bytes = 0

    def __iadd__(self, data):
        self.bytes += len(data)
        return self


def measure(rig, note):
    recorded, random = load_block(RECORDING).transactions, Random()
    for _ in range(REPEATS):
        wallets = [addresses.text(random.randbytes(32)).decode() for _ in range(_WALLETS)]
        chain, touching = _chain(recorded, wallets, random)
        with rig.stack() as stack:
            stack.env["FOLLOW"] = "wallets"
            (path := stack.folder / "wallets.txt").write_text("\n".join(wallets))
            stack.start("refractor").wait_ready()
            stack.run("watch", "add", "--file", path)
            filtered = _bytes_sent(stack, chain, len(touching))
            chunks = stack.records(topics.RAW)
            assert {chunk.block.proof for chunk in chunks} == {PROOF_BY_ADDRESS}
            assert {(c.block.height, i) for c in chunks for i, _ in unpack(c)} == touching
        with rig.stack() as stack:
            whole = _bytes_sent(stack, chain, _BLOCKS * TRANSACTIONS)
        note("wallets_vs_chain_bytes", filtered / whole)
        note("bytes_per_block.wallets", filtered / _BLOCKS)
        note("bytes_per_block.chain", whole / _BLOCKS)


def _chain(recorded, wallets, random):
    """And the slot and index of each transaction that touches a wallet."""
    blocks = {slot: list(recorded) for slot in _SLOTS}
    places = [(slot, i) for slot in _SLOTS for i, tx in enumerate(recorded) if not tx.is_vote]
    touching = set(random.sample(places, round(len(places) * _TOUCHED)))
    for slot, index in touching:
        blocks[slot][index] = _given_to(random.choice(wallets), recorded[index])
    made = [make_block(FIRST_SLOT - 1), *(make_block(*each) for each in blocks.items())]
    return RecordedChain(made), touching


def _given_to(wallet, tx):
    """The wallet owns one of its token accounts, and is none of its keys; or else pays its fee."""
    body, meta = deepcopy(tx.body), deepcopy(tx.meta)
    if balances := [*meta.pre_token_balances, *meta.post_token_balances]:
        for balance in balances:
            if balance.account_index == balances[0].account_index:
                balance.owner = wallet
    else:
        body.message.account_keys[0] = addresses.raw(wallet)
    return replace(tx, body=body, meta=meta)


def _bytes_sent(stack, chain, transactions):
    with SimulatedNode(chain) as node, Proxy("127.0.0.1", node.grpc_port) as wire:
        node.faults.lag_slots, wire.replies = _BLOCKS, _Counter()
        env = node.env("grpc") | {"GRPC_ENDPOINT": f"http://127.0.0.1:{wire.port}"}
        ingest = stack.start("ingest", START_SLOT=FIRST_SLOT, **env).wait_ready()
        for done, slot in enumerate(_SLOTS, 1):
            node.advance(slot)
            wait_for(lambda done=done: ingest.metric("indexer_slots_total") >= done - 20)
        wait_for(lambda: ingest.metric("indexer_slots_total") == _BLOCKS, "every block")
        assert ingest.metric("indexer_tx_received_total") == transactions
        ingest.kill()
        asked = [params[1] for method, params in node.requests if method == "getBlock"]
        assert all(each["transactionDetails"] == "none" for each in asked), "a block came over RPC"
        return wire.replies.bytes
