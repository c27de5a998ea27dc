"""The fault in which a provider leaves a payment out of a block, and nothing in it shows that."""

from itertools import count

from prism_dev.simulator.evm.chain import ORPHAN_EVERY, SHOP
from prism_dev.simulator.solana.shop import pays_the_shop
from tests.chaos import solana
from tests.chaos.rules import ALWAYS_KEPT
from tests.chaos.world import FINALITY_LAG, MODES

_POSTED = "SELECT 1 FROM entries WHERE transaction = %s AND change > 0 AND finalized"


def drop_payment(world, random):
    """On both chains, by the only provider that ingest has. The reconciler has another."""
    if world.providers > 1:
        world.providers = 1
        world.restart_ingest(random.choice(MODES))
    world.recover()
    repairs = _repairs(world)
    providers = world.node.faults, world.evm_nodes[0].faults
    names = _solana_payment(world), _evm_payment(world)
    for provider, name in zip(providers, names, strict=True):
        provider.dropped.add(name)
    world.load(random)
    world.flow(FINALITY_LAG)  # sooner than a wait would bring them
    for name in names:
        world.wait(lambda n=name: world.stack.query(_POSTED, n), f"the dropped payment {name}")
    assert _repairs(world) - repairs >= len(names), "a payment was stored with no repair"
    for provider in providers:
        provider.dropped.clear()


def _repairs(world):
    (reconciler,) = world.running["reconciler"]
    return reconciler.output.count("lacked a watched wallet's transaction")


def _solana_payment(world):
    """The shop's first of a block, so that the repair moves its other transaction too.

    The merchant's webhook counts payments by their place, so the block has none of those.
    """
    chain = world.node.chain
    for slot in world.upcoming(8):
        block = chain.block(slot)
        if all(paid[0] != ALWAYS_KEPT for paid in solana.truth_of(chain, block).payments):
            break
    sent = next(filter(pays_the_shop, block.transactions))
    world.truth.incomplete[slot] = solana.truth_of(chain, block, without=sent.signature)
    return sent.signature


def _evm_payment(world):
    """The chain is hurried on to the block before it."""
    evm = world.evm
    evm.leave_fork()
    for number in count(evm.tip + 1):
        names = [name for name, _ in evm.truth_at(number).credits if name]
        sent = {each["hash"]: each for each in evm.mined(number, False).block["transactions"]}
        if number % ORPHAN_EVERY and (names := [n for n in names if sent[n]["from"] != SHOP]):
            break
    evm.truth.incomplete[number] = evm.truth_at(number, without=names[0])
    while evm.tip < number - 1:
        evm.advance()
    return names[0]
