"""FOLLOW=wallets against the simulator's gRPC server, judged by the blocks that it yields."""

import asyncio
import logging
from contextlib import aclosing, asynccontextmanager
from random import Random

import pytest

from prism_core import topics
from prism_core.pb import pipeline_pb2 as pb
from prism_decode.decoders.plan import Plan
from prism_dev.simulator.build import (
    DOLLAR,
    PAYER,
    Call,
    address,
    invoke,
    memo,
    sol_transfer,
    token_transfer,
    transaction,
    vote,
)
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.solana.addresses import TOKEN, VOTE, token_account
from prism_dev.simulator.solana.geyser_config import GeyserConfig, Limit
from prism_ingest.events import apply, note_stamps
from prism_ingest.sources import yellowstone, yellowstone_filters, yellowstone_token_accounts
from prism_ingest.sources.grpc_call import Server
from prism_ingest.sources.yellowstone_wallets import YellowstoneWallets
from prism_ingest.tracker import Link, Tracker
from prism_ingest.wanted import Wanted
from prism_nodes.connected import solana_pool
from prism_nodes.errors import SourceError
from prism_runtime.logs import describe
from tests.support.ingesting import GrowingChain, Rig, rig_on
from tests.support.stack import settings_of

SHOP, OTHER, PROGRAM = address("shop"), address("other shop"), address("program")
CROWD = [address(f"wallet {n}") for n in range(10_000)]
OLD = "no_token_accounts"


def sol(wallet):
    return transaction(sol_transfer(PAYER, wallet, 5))


def tokens(wallet):
    """It names the token account, and not its owner."""
    return transaction(token_transfer(PAYER, wallet, 5))


def opening(wallet):
    """It names the owner, as the Associated Token program's instruction does."""
    return transaction(Call(address("opener"), (wallet,), b""), token_transfer(PAYER, wallet, 1))


def noise():
    return transaction(memo("nobody's"))


class Following(Rig):
    """Stands in for the watch list and for the publisher."""

    def __init__(self, node):
        super().__init__(None, node)
        self.wanted, self.history = Wanted(), {}
        self.tracker = Tracker(pb.Position(start=node.tip + 1))
        self.blocks, self.connections = {}, 0
        self.watch()

    async def current(self):
        return self.wanted

    def watch(self, *wallets, without=(), plans=()):
        listed = self.wanted.wallets.union(wallets).difference(without)
        self.wanted = Wanted(self.wanted.version + 1, listed, plans or self.wanted.plans)
        self.history[self.wanted.version] = self.wanted
        return self.wanted.version

    def limit(self, **limits):
        self.faults.geyser = GeyserConfig(filter_limits={"transactions": Limit(**limits)})

    @asynccontextmanager
    async def running(self, rpc=True):
        pool = solana_pool(settings_of(self.node.env("grpc"))) if rpc else None
        source = YellowstoneWallets(Server(self.node.grpc_url), self, pool)
        self._task = asyncio.create_task(self._publish(source.stream(self.tracker)))
        try:
            yield
        finally:
            self._task.cancel()
            await asyncio.wait([self._task])
            if pool:
                await pool.close()

    async def _publish(self, stream):
        async with aclosing(stream):
            async for event in stream:
                self.connections += event is None
                note_stamps(self.tracker, fresh := apply(self.tracker, [event] if event else []))
                self.blocks |= {block.header.height: block for block in fresh}

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                if self._task.done():
                    self._task.result()
                await asyncio.sleep(0.002)

    def send(self, *transactions, skip=0):
        slot = self.chain.append(transactions, skip)
        self.confirm()
        return slot

    async def block(self, *transactions, skip=0):
        """Returns once it is published, or is a gap."""
        slot = self.send(*transactions, skip=skip)
        await self.until(lambda: self.tracker.head >= slot)
        return slot

    async def busy_until(self, condition):
        """A cuckoo filter is tried on live traffic."""

        def met():
            probes = [r for r in self.subscriptions()[-1:] if "probe" in r.blocks_meta]
            if probes and self.node.subscribers:
                self.send(sol(address("a stranger")))
            return condition()

        await self.until(met)

    def indexes(self, slot):
        return [index for index, _ in self.blocks[slot].transactions]

    def gaps(self):
        return [slot for gap in self.tracker.gaps for slot in range(gap.first, gap.last + 1)]


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr(yellowstone, "_REFUSAL_SECONDS", 0.01)
    monkeypatch.setattr(yellowstone_token_accounts, "PATIENCE_SECONDS", 60)
    with SimulatedNode(GrowingChain(1000), tip=1000) as node:
        yield Following(node)


def live(test):
    """Runs it with the source following."""

    def run(rig, **options):
        async def following():
            async with rig.running(**options):
                await test()

        asyncio.run(following())

    return run


def test_every_block_comes_with_its_parent_and_only_what_concerns_wallets_and_programs(rig):
    validator = address("validator")
    version = rig.watch(SHOP, validator, plans=(Plan("solana", (), PROGRAM),))
    withdrawal = transaction(Call(VOTE, (address("votes"), SHOP), b"\x03\0\0\0" + bytes(8)))
    wanted = [
        sol(SHOP),
        tokens(SHOP),
        transaction(sol_transfer(PAYER, SHOP, 1), version=0, lookup=[SHOP]),
        transaction(sol_transfer(PAYER, SHOP, 1), error={"InstructionError": [0, {"Custom": 1}]}),
        transaction(invoke(Call(PROGRAM, (), b"call"))),
        withdrawal,
    ]

    @live
    async def run():
        await rig.block(*wanted, noise(), vote(validator), sol(OTHER), tokens(OTHER))
        await rig.block(noise(), skip=2)

    run(rig)
    assert (rig.indexes(1001), rig.indexes(1004), rig.gaps()) == ([0, 1, 2, 3, 4, 5], [], [])
    headers = [block.header for block in rig.blocks.values()]
    assert [(h.parent, h.proof, h.rules_version) for h in headers] == [
        (parent, pb.PROOF_BY_ADDRESS, version) for parent in (1000, 1001)
    ]
    assert not rig.tracker.uncounted


def test_an_empty_list_asks_for_no_transactions_even_after_the_last_wallet_is_removed(rig):
    @live
    async def run():
        await rig.block(sol(SHOP))
        rig.watch(SHOP)
        await rig.block(sol(SHOP))
        rig.watch(without=[SHOP])
        await rig.block(noise())
        await rig.until(lambda: len(rig.subscriptions()) == 4)
        await rig.block(sol(SHOP), noise())

    run(rig)
    assert [rig.indexes(slot) for slot in range(1001, 1005)] == [[], [0], [], []]
    assert [len(each.transactions) for each in rig.subscriptions()[1:]] == [0, 1, 0]


@pytest.mark.parametrize("generation", ["current", OLD])
def test_a_wallet_added_before_every_block_has_its_payments_with_no_gap_or_restart(rig, generation):
    rig.faults.generation, versions = generation, {}

    @live
    async def run():
        await rig.block()
        for wallet in CROWD[:12]:
            version = rig.watch(wallet)
            versions[await rig.block(noise(), sol(wallet), tokens(wallet))] = version

    run(rig)
    assert {slot: rig.blocks[slot].header.rules_version for slot in versions} == versions
    assert all(rig.indexes(slot) == [1, 2] for slot in versions)
    assert (rig.gaps(), rig.connections, rig.fetched()) == ([], 1, [])


def test_a_change_that_adds_nothing_here_sends_no_filter(rig):
    rig.watch(SHOP)

    @live
    async def run():
        await rig.block()
        rig.watch()
        await rig.block(sol(SHOP))

    run(rig)
    assert [block.header.rules_version for block in rig.blocks.values()] == [2, 3]
    assert len(rig.subscriptions()) == 2  # the first asked what the server knows


def test_a_new_store_begins_with_the_first_block_that_it_hears_of(rig):
    rig.watch(SHOP)
    rig.tracker = Tracker(pb.Position())

    @live
    async def run():
        await rig.until(lambda: rig.connections and rig.node.subscribers)
        rig.chain.append([sol(SHOP)])
        await rig.block()

    run(rig)
    assert (rig.tracker.start, rig.indexes(1001)) == (1001, [0])


@pytest.mark.parametrize("from_slot", ["unsupported", "ignore"])
def test_with_no_replay_the_blocks_around_a_change_are_gaps(rig, from_slot, caplog):
    rig.faults.from_slot, rig.faults.switch_mid_slot = from_slot, True

    @live
    async def run():
        await rig.until(lambda: rig.connections and rig.node.subscribers)
        await rig.block()
        await rig.block()
        asked = len(rig.subscriptions())
        rig.watch(SHOP)
        rig.send(sol(SHOP))
        await rig.until(lambda: len(rig.subscriptions()) > asked)
        await rig.block(sol(SHOP))  # its meta has the new filter's name, and its payment is lost
        await rig.block(sol(SHOP))

    with caplog.at_level(logging.WARNING):
        run(rig)
    assert (rig.gaps(), rig.indexes(1002), rig.indexes(1005)) == ([1001, 1003, 1004], [], [0])
    assert ("replay_stored_slots" in caplog.text) == (from_slot == "unsupported")


@pytest.mark.parametrize("seed", [0, 3, 5, 6])  # its bits choose the server
def test_whatever_happens_a_block_has_all_that_its_version_wants_and_that_is_no_older_than_it(
    rig, seed
):
    random, faults, paid, least = Random(seed), rig.faults, {}, {}
    faults.generation = OLD if seed & 1 else "current"
    faults.from_slot = "ignore" if seed & 2 else "serve"
    faults.switch_mid_slot = bool(seed & 4)
    wallets, opened = CROWD[:8], set()

    def payment(wallet):
        if random.random() < 0.4:
            return sol(wallet)
        made = tokens(wallet) if wallet in opened else opening(wallet)
        opened.add(wallet)
        return made

    @live
    async def run():
        await rig.until(lambda: rig.connections and rig.node.subscribers)
        for _ in range(40):
            if random.random() < 0.3:
                rig.watch(*random.sample(wallets, 2), without=random.sample(wallets, 1))
            payees, version = random.choices(wallets, k=3), rig.wanted.version
            slot = rig.send(*map(payment, payees), skip=random.random() < 0.1)
            paid[slot], least[slot] = payees, version
            await asyncio.sleep(random.choice([0, 0, 0.002, 0.02]))
        while rig.tracker.head < slot or rig.tracker.head in rig.gaps():
            rig.send()
            await asyncio.sleep(0.01)

    run(rig)
    assert faults.from_slot == "ignore" or paid.keys() <= rig.blocks.keys()
    for slot in paid.keys() - set(rig.gaps()):
        version = rig.blocks[slot].header.rules_version
        due = {n for n, wallet in enumerate(paid[slot]) if wallet in rig.history[version].wallets}
        assert version >= least[slot]
        assert due <= set(rig.indexes(slot))


def test_a_late_transaction_has_its_block_fetched_again_and_later_blocks_wait(rig):
    rig.watch(SHOP)

    @live
    async def run():
        await rig.block()
        rig.faults.late_transactions = True
        for _ in range(2):
            rig.send(sol(SHOP), sol(SHOP), sol(SHOP))
        rig.send()
        await rig.until(lambda: 1003 in rig.blocks)

    run(rig)
    assert (rig.gaps(), rig.indexes(1003)) == ([1002], [0, 1, 2])


def test_a_block_that_is_a_gap_is_left_to_repair_though_a_replay_has_it(rig):
    rig.watch(SHOP)
    rig.tracker = Tracker(pb.Position(start=1001, head=1001, gaps=[pb.Gap(first=1001, last=1001)]))
    rig.tracker.links[1000] = Link(1000, 999, address("block 1000"), "", False, 0, 1)
    rig.send(sol(SHOP))
    live(rig.block)(rig)
    assert (list(rig.blocks), rig.gaps()) == ([1002], [1001])


def test_an_older_server_gets_the_token_accounts_that_exist_and_those_opened_later(rig):
    rig.faults.generation = OLD
    rig.send(tokens(SHOP))
    rig.tracker = Tracker(pb.Position(start=1002))
    rig.watch(SHOP, OTHER)

    @live
    async def run():
        await rig.block(noise(), tokens(SHOP))
        await rig.block(opening(OTHER), noise(), tokens(OTHER))
        await rig.block(tokens(OTHER))

    run(rig)
    assert [rig.indexes(slot) for slot in (1002, 1003, 1004)] == [[1], [0, 2], [0]]
    assert (rig.gaps(), rig.connections) == ([], 1)


def test_an_older_server_gets_an_account_that_was_opened_in_a_block_that_it_left_out(rig):
    rig.faults.generation, rig.faults.drop_slots = OLD, {1002}
    rig.watch(SHOP)

    @live
    async def run():
        await rig.block()
        rig.send(opening(SHOP))
        await rig.block(tokens(SHOP))  # no replay has a block before it
        await rig.block(tokens(SHOP))

    run(rig)
    assert (rig.gaps(), rig.indexes(1004)) == ([1002, 1003], [0])


def test_an_account_that_a_new_wallet_opens_before_its_filter_begins_is_listed(rig):
    rig.faults.generation, rig.faults.from_slot, rig.faults.switch_mid_slot = OLD, "ignore", True

    @live
    async def run():
        await rig.until(lambda: rig.connections and rig.node.subscribers)
        await rig.block()
        rig.watch(SHOP)
        rig.send()
        await rig.until(lambda: rig.subscriptions()[-1].transactions)
        await rig.block(opening(SHOP))
        while not rig.blocks:
            rig.send(tokens(SHOP))
            await asyncio.sleep(0.02)

    run(rig)
    assert all(rig.indexes(slot) == [0] for slot in rig.blocks)


def test_an_account_whose_opening_names_no_wallet_is_found_in_its_turn(rig, monkeypatch):
    for name in ("ROUND_SECONDS", "TURN_SECONDS"):
        monkeypatch.setattr(yellowstone_token_accounts, name, 0)
    rig.faults.generation = OLD
    rig.watch(SHOP)

    @live
    async def run():
        await rig.block()
        while not rig.indexes(await rig.block(tokens(SHOP))):
            assert rig.node.tip < 2000

    run(rig)
    (wanted,) = rig.subscriptions()[-1].transactions.values()
    assert set(wanted.account_include) == {SHOP, token_account(SHOP, DOLLAR)}


def test_blocks_come_whole_while_a_listing_takes_long(rig, monkeypatch):
    monkeypatch.setattr(yellowstone_token_accounts, "PATIENCE_SECONDS", 0)
    rig.faults.generation = OLD
    rig.watch(SHOP)
    listing, ask = asyncio.Event(), yellowstone_token_accounts._ask

    async def slowly(*question):
        await listing.wait()
        return await ask(*question)

    monkeypatch.setattr(yellowstone_token_accounts, "_ask", slowly)

    @live
    async def run():
        await rig.block(noise(), tokens(SHOP))
        listing.set()
        while rig.indexes(await rig.block(noise(), tokens(SHOP))) == [0, 1]:
            assert rig.node.tip < 2000

    run(rig)
    assert (rig.blocks[1001].header.proof, rig.indexes(1001)) == (pb.PROOF_COUNTS, [0, 1])
    assert (rig.indexes(rig.node.tip), rig.gaps()) == ([1], [])


def test_an_older_server_needs_an_rpc_endpoint_that_lists_token_accounts(rig):
    rig.faults.generation, rig.faults.refused = OLD, {"getTokenAccountsByOwner": -32601}
    rig.watch(SHOP)
    with pytest.raises(SourceError, match=r"too old .* set RPC_HTTP_ENDPOINT"):
        live(rig.block)(rig, rpc=False)
    with pytest.raises(SourceError, match=r"too old .* getTokenAccountsByOwner failed"):
        live(rig.block)(rig)
    assert not rig.blocks


@pytest.mark.parametrize(
    ("generation", "longest", "limits", "listed"),
    [
        ("current", 20_000, {}, [10_001]),
        ("current", 5000, {}, [1]),
        ("current", 20_000, {"account_include_max": 10, "max": 1}, [1]),
        ("no_cuckoo", 5000, {}, [10_001]),
        ("no_cuckoo", 20_000, {"account_include_max": "6_000"}, [4001, 6000]),
        ("current", 5000, {"cuckoo_max_size": 100}, [10_001]),
    ],
)
def test_ten_thousand_wallets_go_in_a_form_that_the_server_takes(
    rig, monkeypatch, generation, longest, limits, listed
):
    monkeypatch.setattr(yellowstone_filters, "LONGEST_LIST", longest)
    rig.faults.generation = generation
    rig.limit(**limits)
    rig.watch(*CROWD)

    @live
    async def run():
        rig.send()
        await rig.busy_until(lambda: rig.blocks)
        rig.watch(SHOP)
        slot = await rig.block(sol(CROWD[0]), tokens(CROWD[-1]), tokens(SHOP), *[noise()] * 3)
        assert rig.indexes(slot)[:3] == [0, 1, 2]
        assert listed == [1] or len(rig.indexes(slot)) == 3  # a cuckoo filter has false matches

    run(rig)
    filters = rig.subscriptions()[-1].transactions.values()
    assert sorted(len(each.account_include) for each in filters) == listed
    assert not rig.gaps()


@pytest.mark.parametrize(
    ("generation", "limits", "cause"),
    [
        ("no_cuckoo", {"account_include_max": 10, "max": 1}, "_max is 10, and 3 filters are over"),
        ("current", {"account_include_max": 10, "max": 1, "cuckoo_max_size": 8}, "cuckoo_max_size"),
        ("current", {"account_include_reject": [TOKEN]}, f"{TOKEN}.*account_include_reject"),
        ("current", {"max": 0}, "only 0 allowed; set .*transactions.max"),
    ],
)
def test_a_list_that_is_refused_has_its_cause_named(rig, generation, limits, cause):
    rig.faults.generation = generation
    rig.limit(**limits)
    rig.watch(TOKEN, *CROWD[:24])
    with pytest.raises(SourceError, match=f"filter of 25 addresses is refused.*{cause}") as refused:
        live(lambda: rig.busy_until(lambda: False))(rig)
    assert describe(refused.value).endswith("FOLLOW=chain")  # the status shows all of it


def test_a_list_that_outgrows_a_request_has_that_named_though_the_server_gives_no_reason(
    rig, monkeypatch
):
    monkeypatch.setattr(yellowstone_filters, "_LARGEST_REQUEST", 1000)
    rig.faults.geyser = GeyserConfig(max_decoding_message_size=1000)

    @live
    async def run():
        await rig.block()
        rig.watch(*CROWD[:30])
        await rig.block(sol(CROWD[0]))

    with pytest.raises(SourceError, match=r"30 addresses .* grpc\.max_decoding_message_size"):
        run(rig)
    assert list(rig.blocks) == [1001]


def test_ingest_publishes_a_payment_made_just_after_its_wallet_is_added(stack):
    stack.env["FOLLOW"] = "wallets"
    stack.start("refractor")
    with rig_on(stack, GrowingChain(1000)) as rig:
        ingest = rig.start("grpc")
        stack.run("watch", "add", SHOP)
        slot = rig.chain.append([noise(), tokens(SHOP), sol(OTHER)])
        rig.confirm()
        rig.wait_caught_up()

        assert rig.copies()[-1] == (slot, [1])
        (header,) = rig.headers(slot)
        assert header.proof == pb.PROOF_BY_ADDRESS
        assert header.rules_version == len(stack.records(topics.CONTROL))
        assert (slot in rig.fetched(), rig.position().uncounted) == (False, False)
        assert ingest.metric("indexer_reconnects_total") == 0
