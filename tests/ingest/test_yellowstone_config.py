"""A Yellowstone server under its own limits: what Prism gets, and which settings it names."""

import asyncio
import json
import re
from contextlib import aclosing
from pathlib import Path

import pytest

from prism_core.pb.pipeline_pb2 import PROOF_COUNTS
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.solana.geyser_config import read_config
from prism_ingest.sources.grpc_call import Server
from prism_ingest.sources.yellowstone import Yellowstone
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError
from prism_ops.doctor import endpoints
from prism_ops.doctor.costs import Plan
from prism_ops.doctor.solana import examine_solana
from prism_runtime.logs import describe
from tests.support.stack import settings_of

# The values of the sample that Yellowstone ships, as far as they bear on Prism.
SAMPLE = {
    "replay_stored_slots": 0,
    "filter_limits": {
        "slots": {"max": 1},
        "transactions": {"max": 1, "any": False},
        "transactions_status": {"max": 1, "any": False},
        "blocks": {"max": 1, "account_include_any": False, "include_transactions": True},
        "blocks_meta": {"max": 1},
    },
}


@pytest.fixture
def node(monkeypatch):
    monkeypatch.setattr(endpoints, "SECONDS", 60)
    with SimulatedNode(SeededChain(1, 5), tip=1100, slot_seconds=0.1) as opened:
        yield opened


@pytest.fixture
def configure(node, tmp_path):
    def configure(grpc):
        (path := tmp_path / "config.json").write_text(json.dumps({"grpc": grpc}))
        node.faults.geyser = read_config(path)

    return configure


def troubles(node, **env):
    found = asyncio.run(examine_solana(Plan(settings_of(node.env("grpc") | env), None), None))[0]
    return {f.check: (f.level, f"{f.finding}: {f.advice}") for f in found if f.level != "ok"}


async def first_block(stream):
    async with aclosing(stream):
        async for event in stream:
            if isinstance(event, SourceBlock):
                return event


def test_the_sample_gives_counted_blocks_and_what_it_lacks_is_named(node, configure):
    configure(SAMPLE)
    server = Yellowstone(Server(node.grpc_url), blocks=True)
    header = asyncio.run(first_block(server.stream(None))).header
    assert header.proof == PROOF_COUNTS
    with pytest.raises(SourceError, match=r"RPC_HTTP_ENDPOINT.*grpc\.replay_stored_slots to 150"):
        asyncio.run(first_block(server.replay(header.height, header.height)))

    found = troubles(node)
    assert {check: level for check, (level, _) in found.items()} == dict.fromkeys(
        ("blocks", "replay"), "warning"
    )
    assert "grpc.filter_limits.blocks.account_include_any to true" in found["blocks"][1]
    assert "grpc.replay_stored_slots to 150" in found["replay"][1]
    assert troubles(node, RPC_HTTP_ENDPOINT="")["replay"][0] == "fault"


def test_a_server_that_refuses_everything_has_each_setting_named(node, configure):
    configure(
        {"filters": {"blocks": {"include_transactions": False}, "transactions": {"max": "0"}}}
    )
    with pytest.raises(SourceError) as refused:
        asyncio.run(first_block(Yellowstone(Server(node.grpc_url), blocks=True).stream(None)))
    level, told = troubles(node)["subscription"]
    assert level == "fault"
    for text in (describe(refused.value), told):  # the first is what the status shows
        assert "grpc.filter_limits.transactions.max" in text
        assert "grpc.filter_limits.blocks.include_transactions to true" in text


def test_the_manuals_config_lacks_nothing(node, configure):
    manual = (Path(__file__).parents[2] / "docs/providers.md").read_text()
    configure(json.loads(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1])["grpc"])
    assert troubles(node) == troubles(node, GRPC_BLOCKS="false") == {}
