"""Faults on a store that follows only wallets, beside one that reads every block unharmed."""

import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count

import httpx

from prism_core.chain import NATIVE, SOLANA
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm import market as contract
from prism_dev.simulator.evm.chain import TOKENS, EvmChain, digest
from prism_dev.simulator.evm.node import CHAIN_ID, SimulatedEvmNode
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.payments import Payment
from prism_dev.simulator.solana import market as program
from prism_dev.simulator.solana.addresses import address
from prism_dev.simulator.solana.customer import MINTS
from tests.chaos.block_times import BlockTimes
from tests.chaos.solana import TimedChain
from tests.support.twins import WORKERS, twins
from tests.support.waiting import wait_for

MODES = ("websocket", "grpc", "poll")
DECODED = ("market.evt_order_cancelled", "sales.evt_item_sold")
_BLOCK_SECONDS, _LAG, _PATIENCE = 0.3, 8, 240


class TimedEvmChain(EvmChain):
    repeats = False

    def __init__(self, seed):
        super().__init__(seed, 1, 0, 1)
        self.times, self.tip = BlockTimes(), 1

    def mine(self, number, orphan):
        mined = super().mine(number, orphan)
        return mined._replace(block=mined.block | {"timestamp": hex(self.times.of(number))})


class Following:
    """Of each pair of nodes, the second is the followed store's, and takes the faults."""

    def __init__(self, pair, nodes, evm, evm_nodes, random, folder):
        self.folder = folder
        self.pair, self.nodes, self.evm, self.evm_nodes = pair, nodes, evm, evm_nodes
        self.stack, self.node, self.evm_node = pair.wallets, nodes[1], evm_nodes[1]
        self.random, self._names, self._advanced_at = random, count(), 0
        self.watched = {SOLANA: [], CHAIN_ID: []}
        self.sent, self.orders, self.claims = [], {}, 0
        for stack, node, evm_node in zip(pair.both, nodes, evm_nodes, strict=True):
            stack.env |= node.env("websocket") | {"EVM_RPC_ENDPOINT": evm_node.url}

    def flow(self, blocks=1):
        for _ in range(blocks):
            time.sleep(max(self._advanced_at + _BLOCK_SECONDS - time.monotonic(), 0))
            slot = self.node.chain.slots(self.node.tip + 1, self.node.tip + 20)[0]
            for node in self.nodes:
                node.advance(slot)
            self.evm.tip += 1
            self._advanced_at = time.monotonic()

    def wait(self, condition, what):
        """The chains go on meanwhile, and each range that is claimed is checked."""
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            for stack in self.pair.both:
                for name, process in stack.running.items():
                    assert process.popen.poll() is None, f"{name} exited:\n{process.output[-3000:]}"
            assert time.monotonic() < deadline, f"waited for {what}: {self.status()}"
            self.flow(2)
            self._check_a_claim()

    def status(self, stack=None):
        found = (stack or self.stack).api.get("/api/status").json()
        return {SOLANA: found, CHAIN_ID: found.get("evm", {}).get(str(CHAIN_ID), {})}

    def reach(self, field, stack=None):
        """Until that figure of the status has passed both tips, and all that was sent."""
        tips = {SOLANA: self.node.tip, CHAIN_ID: self.evm.tip}
        for chain, _, sent in self.sent:
            tips[chain] = max(tips[chain], sent.height)
        self.wait(
            lambda: all((s.get(field) or 0) >= tips[c] for c, s in self.status(stack).items()),
            field,
        )
        return tips

    def _check_a_claim(self):
        if not self.sent:
            return
        chain, wallet, _ = self.random.choice(self.sent[-8:])
        path, name = (
            (f"/api/evm/{chain}/payments", "tx_hash") if chain else ("/api/payments", "signature")
        )
        with suppress(httpx.HTTPError):
            page = self.stack.api.get(path, params={"to": wallet, "limit": 500}).json()
            if page.get("complete_through") is not None:
                claimed = range(page["complete_from"], page["complete_through"] + 1)
                due = {
                    s.transaction for _, to, s in self.sent if to == wallet and s.height in claimed
                }
                assert due <= {row[name] for row in page["data"]}, (wallet, claimed, due, page)
                self.claims += bool(due)

    def new_wallet(self, chain):
        name = f"followed {next(self._names)}"
        return digest(name, 40) if chain else address(name)

    def watch(self, chain):
        """The followed store goes last, so that a payment can come right after its answer."""
        wallet = self.new_wallet(chain)
        for stack in self.pair.both:
            reply = stack.api.post("/api/watch", json={"addresses": [wallet]})
            assert reply.is_success, reply.text
        self.watched[chain].append(wallet)
        return wallet

    def pay(self, chain, wallet=None, asset=None, amount=None, **more):
        wallet = wallet or self.random.choice(self.watched[chain])
        asset = asset or self.random.choice([NATIVE, *(TOKENS if chain else MINTS)])
        payment = Payment(wallet, amount or self.random.randrange(10**7, 10**9), asset, **more)
        sent = (self.evm_node if chain else self.node).pay(payment)
        self.sent.append((chain, wallet, sent))
        return sent

    def pay_both(self, **options):
        return [self.pay(chain, **options) for chain in self.watched]

    def invoice(self, chain, paid):
        order, wallet = f"order {next(self._names)}", self.new_wallet(chain)
        asset = self.random.choice([NATIVE, TOKENS[0] if chain else next(iter(MINTS))])
        way = {"chain": chain, "asset": asset, "amount": "12345678", "to": wallet}
        ways = self.pair.invoice(order, 60, **way, **({} if asset == NATIVE else {"decimals": 6}))
        self.orders[order] = "invoice.paid" if paid else "invoice.expired"
        if paid:
            references = () if chain else tuple(each["reference"] for each in ways)
            self.pay(chain, wallet, asset, 12345678, references=references)

    def restart(self, service, kill=True, **env):
        """Payments come while it is away."""
        process = self.stack.running.pop(service)
        if not kill:  # one that is still loading has no handler for the signal
            wait_for(lambda: process.probe("/health"), "its start")
        assert process.kill() is None if kill else process.stop() == 0, process.output
        self.pay_both()
        self.flow(self.random.randrange(2, 25))
        self.stack.env |= env
        self.stack.launch(service)

    @contextmanager
    def faulty(self, **faults):
        """Until ingest has gone past what is sent meanwhile."""
        nodes = self.node, self.evm_node
        before = {name: getattr(self.node.faults, name) for name in faults}
        for setting in (faults, before):
            for node in nodes:
                for name, value in setting.items():
                    setattr(node.faults, name, value)
            if setting is faults:
                yield
                self.reach("stored_through")


def kill_a_service(world):
    world.restart(world.random.choice(WORKERS))


def kill_ingest(world):
    world.pay_both()
    world.flow(world.random.randrange(1, 6))
    world.restart("ingest")


def change_source(world):
    mode = MODES[(MODES.index(world.stack.env["STREAM_MODE"]) + 1) % len(MODES)]
    world.restart("ingest", kill=False, **world.node.env(mode))


def follow_the_chain_for_a_while(world):
    world.restart("ingest", kill=False, FOLLOW="chain")
    world.pay_both()
    world.reach("stored_through")
    world.restart("ingest", kill=False, FOLLOW="wallets")


def restore_a_backup(world):
    """It lacks the payments that come after it."""
    stack, file = world.stack, world.folder / "backup"
    stack.run("backup", file)
    world.pay_both()
    world.reach("stored_through")
    for process in stack.running.values():
        process.kill()
    world.pay_both()
    world.flow(5)
    stack.serving.close()
    stack.run("restore", "--replace", file)
    stack.serve()
    for service in list(stack.running):
        stack.launch(service)


def add_wallets(world):
    for chain in world.watched:
        world.pay(chain, world.watch(chain))


def make_invoices(world):
    for chain in world.watched:
        world.invoice(chain, paid=True)
        world.invoice(chain, paid=False)


def lose_notices(world):
    world.reach("stored_through")
    with world.faulty(drop_notifications=True):
        world.pay(SOLANA)


def lose_a_result(world):
    """The filter and the logs leave it out for good, and the index of signatures for a while."""
    world.reach("stored_through")
    on_solana, on_evm = world.pay(SOLANA), world.pay(CHAIN_ID, asset=TOKENS[0])
    world.node.faults.unmatched.add(on_solana.transaction)
    world.evm_node.faults.unlisted.add(on_evm.transaction)


def empty_logs(world):
    """With no decoder's log in those blocks, since no balance would show that one is lost."""
    world.reach("stored_through")
    world.evm_node.faults.unlisted.update(
        world.pay(CHAIN_ID, asset=token).transaction for token in TOKENS
    )


def lose_providers(world):
    world.node.kill()
    world.evm_node.faults.rpc_down = True
    world.pay_both()
    world.flow(15)
    world.node.faults.dead = world.evm_node.faults.rpc_down = False


def orphan_a_payment(world):
    chain, tip = world.node.chain, world.node.tip
    while chain.has_block(tip + 1):
        world.flow()
        tip = world.node.tip
    rival, parent = SeededChain(-1, 4, skip_rate=0), chain.block(chain.latest(tip))
    rival.pay(Payment(world.random.choice(world.watched[SOLANA]), 10**8), tip)
    block = replace(rival.block(tip + 1), block_time=chain.times.of(tip + 1))
    block = replace(block, parent_slot=parent.slot, parent_blockhash=parent.blockhash)
    for node in world.nodes:
        node.announce(block)
    time.sleep(world.random.uniform(0, 2))


FAULTS = {
    fault.__name__: fault
    for fault in (
        *(kill_a_service, kill_ingest, change_source, follow_the_chain_for_a_while, add_wallets),
        *(make_invoices, lose_notices, lose_a_result, empty_logs, lose_providers, orphan_a_payment),
        restore_a_backup,
    )
}


@contextmanager
def following(servers, folder, random, seed):
    chain, evm = TimedChain(seed, 12, skip_rate=0.15), TimedEvmChain(seed)
    env = {
        "START_SLOT": str(chain.first_slot + 1),
        "EVM_START_BLOCK": "1",
        "EVM_STRIDE_SECONDS": "2",
        "KAFKA_SESSION_SECONDS": "3",
        "RECONCILE_RATE": "30",  # the simulated EVM node gives one balance a call
        "RECONCILE_TOKENS": ",".join(TOKENS),
        "FOLD_AFTER_HOURS": "0.003",
        "PARTITION_SLOTS": "100",
    }
    with (
        SimulatedNode(chain, finality_lag=_LAG) as sound,
        SimulatedNode(chain, finality_lag=_LAG) as faulty,
        SimulatedEvmNode(evm, lambda: evm.tip) as evm_sound,
        SimulatedEvmNode(evm, lambda: evm.tip) as evm_faulty,
        twins(servers, folder, **env) as pair,
    ):
        world = Following(pair, (sound, faulty), evm, (evm_sound, evm_faulty), random, folder)
        pair.start(*WORKERS)
        pair.run("decoder", "add", program.IDL_FILE, "--name=market", "--only=OrderCancelled")
        pair.run("decoder", "add", contract.ABI_FILE, "--name=sales")
        for chain_id in (*world.watched, *world.watched):
            world.watch(chain_id)
        world.flow()
        pair.start("ingest")
        yield world
