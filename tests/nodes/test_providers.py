"""Limits, refusals and failures of providers, met by Prism's own clients."""

import asyncio
import time
from contextlib import ExitStack

import pytest

from prism_core.errors import FatalError, PrismError
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm.chain import EvmChain
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.solana.addresses import address
from prism_ingest.sources.evm import Cadence
from prism_nodes import connected, pace, survey
from prism_nodes.errors import RateLimited, SourceError
from prism_nodes.survey import Survey
from prism_runtime.logs import configure_logging, redact
from prism_runtime.settings import Settings, load_settings
from tests.support.pools import ask, evm_pool, solana_pool
from tests.support.stack import free_port

CHAIN = SeededChain(1, 2, skip_rate=0)


@pytest.fixture
def opened():
    with ExitStack() as cleanup:
        yield cleanup.enter_context


@pytest.fixture
def pair(opened):
    return [opened(SimulatedNode(CHAIN, tip=1100)) for _ in range(2)]


def troubles(pool):
    return [provider.health.trouble for provider in pool.providers]


@pytest.mark.parametrize("limit", [10, 1, 0])
def test_a_batch_shrinks_to_what_the_endpoint_takes_and_stays_so(opened, limit):
    node = opened(SimulatedEvmNode(EvmChain(1, 60, 0, 1), lambda: 5))
    node.faults.batch_limit, node.faults.refused = limit, {"eth_getBlockReceipts": -32601}
    batches, answer = [], node.faults.answer

    class Counting(type(node.faults)):
        __slots__ = ()

        def answer(self, asked, one):
            batches.extend([len(asked)] if isinstance(asked, list) else [])
            return answer.__func__(self, asked, one)

    node.faults.__class__ = Counting

    async def two_blocks(pool):
        first = await pool.block(4)
        batches.clear()
        return [len(block.transactions) for block in (first, await pool.block(5))]

    assert ask(evm_pool(node), two_blocks) == [60, 60]
    assert max(batches, default=0) <= limit


@pytest.mark.parametrize("code", [429, -32005])
def test_a_rate_limit_in_the_json_pauses_every_call_and_a_spent_quota_is_named(
    opened, monkeypatch, code
):
    monkeypatch.setattr(pace, "PATIENCE_SECONDS", 0.2)
    node = opened(SimulatedEvmNode(EvmChain(1, 200, 0, 1), lambda: 5))
    node.faults.quota, node.faults.quota_code = 1, code

    async def crowd(pool):
        with pytest.raises(RateLimited, match=f"limits our rate .{code}: capacity exceeded"):
            await pool.block(5)
        await asyncio.gather(*(pool.tip() for _ in range(20)), return_exceptions=True)
        return troubles(pool)

    assert ask(evm_pool(node), crowd) == ["rate limited"]
    assert node.faults.quota == -1


def test_on_solana_that_code_means_an_unhealthy_node(pair):
    pair[0].faults.quota, pair[0].faults.quota_code = 0, -32005
    pool = solana_pool(pair[0])
    with pytest.raises(SourceError, match="-32005"):
        ask(pool, lambda pool: pool.tip())
    assert troubles(pool) == ["down"]


def test_the_users_cap_spaces_the_calls_out(pair):
    began, pool = time.monotonic(), solana_pool(pair[0], rpc_rate_limit=20)
    ask(pool, lambda pool: asyncio.wait([asyncio.create_task(pool.tip()) for _ in range(11)]))
    assert time.monotonic() - began >= 0.5


@pytest.mark.parametrize(
    ("switch", "value", "trouble"),
    [("dead", True, "down"), ("quota", 0, "rate limited"), ("rpc_delay", 60, "stalled")],
)
def test_one_that_fails_is_left_and_returned_to(pair, monkeypatch, switch, value, trouble):
    monkeypatch.setattr(survey, "_ANSWER_SECONDS", 1.5)
    first, second = pair
    second.advance(1101)

    async def scenario(pool):
        await (rounds := Survey(pool)).once()
        tips, healthy = [await pool.tip()], getattr(first.faults, switch)
        setattr(first.faults, switch, value)
        tips.append((await asyncio.gather(pool.tip(), rounds.once()))[0])
        assert troubles(pool) == [trouble, None]
        setattr(first.faults, switch, healthy)
        first.advance(1102)
        while troubles(pool)[0]:
            await asyncio.sleep(0.1)
            await rounds.once()
        return [*tips, await pool.tip()]

    assert ask(solana_pool(*pair), scenario) == [1100, 1101, 1102]


def test_one_that_lags_is_left(pair, monkeypatch):
    monkeypatch.setattr(survey, "_LAG_SECONDS", 0)
    pair[1].advance(1175)

    async def scenario(pool):
        rounds = Survey(pool)
        for _ in range(2):
            await rounds.once()
        return await pool.tip(), pool.providers[0].health.reason

    assert ask(solana_pool(*pair), scenario) == (1175, "it is 75 blocks behind another provider")


def test_a_block_that_one_lacks_or_has_flawed_is_asked_of_the_next(pair):
    pair[0].faults.hidden_slots, pair[0].faults.null_meta_slots = {1050}, {1051}

    async def scenario(pool):
        await Survey(pool).once()
        blocks = [await pool.block(slot) for slot in await pool.heights(1049, 1051)]
        return [(block.header.height, block.flaw) for block in blocks], troubles(pool)

    expected = [(1049, None), (1050, None), (1051, None)], [None, None]
    assert ask(solana_pool(*pair), scenario) == expected


def test_one_on_another_cluster_is_refused_by_name_even_if_it_is_the_first(pair, opened, caplog):
    stranger = opened(SimulatedNode(SeededChain(2, 2), tip=9000, genesis=address("another")))

    async def scenario(pool):
        await Survey(pool).once()
        return await pool.tip(), troubles(pool)

    assert ask(solana_pool(stranger, *pair), scenario) == (1100, ["refused", None, None])
    assert f"RPC_HTTP_ENDPOINT[1] ({stranger.http_url}) is left (refused)" in caplog.text


def test_two_that_disagree_on_a_finalized_hash_stop_the_chain(pair, opened):
    forked = opened(SimulatedNode(SeededChain(2, 2, skip_rate=0), tip=1100))
    with pytest.raises(FatalError, match=r"disagree on the finalized block 1068.*\[1\].*\[2\]"):
        ask(solana_pool(pair[0], forked), lambda pool: Survey(pool).once())


def test_a_validators_http_port_is_the_one_before_its_websockets_and_errors_name_the_setting():
    listed = "ws://node:8900, wss://provider.example/key"
    assert Settings(rpc_ws_endpoint=listed).solana_http == [
        "http://node:8899",
        "https://provider.example/key",
    ]
    pool = connected.solana_pool(Settings(rpc_ws_endpoint=f"ws://127.0.0.1:{free_port()}"))
    with pytest.raises(SourceError, match="derived from RPC_WS_ENDPOINT; set RPC_HTTP_ENDPOINT"):
        ask(pool, lambda pool: pool.tip())


@pytest.mark.parametrize("between", [",", " ", ", ", " ,\r\n", '","'])
def test_a_list_is_read_as_people_type_it(between):
    urls = ["https://a.example/?ids=1,2", "wss://b.example/key"]
    assert Settings(evm_rpc_endpoint=f'"{between.join(urls)}"').evm_endpoints == urls


@pytest.mark.parametrize(
    ("tokens", "expected"), [("a", ["a", "a"]), ("a b", ["a", "b"]), (",b", [None, "b"])]
)
def test_there_is_one_token_for_all_or_one_for_each(tokens, expected):
    settings = Settings(grpc_endpoint="one.example:443,http://10.0.0.5:10000", x_token=tokens)
    urls = ["https://one.example:443", "http://10.0.0.5:10000"]
    assert settings.grpc_endpoints == list(zip(urls, expected, strict=True))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"grpc_endpoint": "a.example b.example", "x_token": "a,b,c"}, "3 tokens for 2 endpoints"),
        ({"grpc_endpoint": "http://8.8.8.8:10000", "x_token": "a"}, "in the clear"),
        ({"rpc_http_endpoint": "https://a.example ftp://secret"}, "entry 2 must be a URL"),
        ({"evm_start_block": "1=5, 1=6"}, "EVM_START_BLOCK"),
        ({"grpc_ca_file": "/no/such.pem"}, "GRPC_CA_FILE: cannot read"),
    ],
)
def test_a_bad_list_is_refused_with_the_cause(given, cause):
    with pytest.raises(PrismError, match=cause) as refusal:
        load_settings(**given)
    assert "secret" not in str(refusal.value)


def test_every_key_in_a_list_is_a_secret(monkeypatch):
    monkeypatch.setattr("prism_runtime.logs._secrets", set())
    monkeypatch.setattr("prism_runtime.logs.start_logging", lambda *_: None)
    urls = "https://a.example/first-long-key,https://b.example/?key=second-key"
    configure_logging(Settings(rpc_http_endpoint=urls, x_token="token-one,token-two"), "ingest")
    assert redact("first-long-key second-key token-two") == "*** *** ***"


def polls_in_a_day(seconds_a_block):
    cadence, now, polls = Cadence(0), 0.0, 0
    while now < 86_400:
        cadence.saw(int(now // seconds_a_block), now)
        now, polls = now + cadence.pause(now), polls + 1
    return polls, cadence, now


def test_polling_keeps_to_the_chains_pace():
    assert polls_in_a_day(12)[0] < 5 * 7200


def test_a_steady_chain_that_stops_is_overdue_and_one_that_makes_blocks_on_demand_is_not():
    _, steady, now = polls_in_a_day(2)
    assert steady.overdue(now) is None
    assert "no new block" in steady.overdue(now + 11)
    on_demand = Cadence(0)
    for height, moment in enumerate([0, 1, 2, 500, 501, 502]):
        on_demand.saw(height, moment)
    assert on_demand.overdue(9000) is None
