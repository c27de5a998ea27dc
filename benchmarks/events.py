"""How fast payments become events, and what a burst of them or a decoder costs a lone payment."""

import json
import time
from collections import Counter
from dataclasses import dataclass
from hashlib import sha256
from statistics import mean

from benchmarks.receiver import receiver
from benchmarks.rig import REPEATS, connect, peak_mb
from benchmarks.trials import p99
from benchmarks.workload import SLOT_SECONDS
from prism_core.topics import EVENTS
from prism_dev.simulator.block import SimBlock
from prism_dev.simulator.build import PAYER, address, make_block, memo, sol_transfer, transaction
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.solana.market import market_call
from prism_runtime.kafka.clients import scan
from tests.support.decoders import add
from tests.support.waiting import wait_for

_BURST_BLOCKS, _PAID_A_BLOCK, _BEHIND_BLOCKS = 10, 2000, 5
_DECODED_BLOCKS, _FILLS_A_BLOCK = 20, 500
_FINALITY_LAG = 32
_CUSTOMERS = [address(f"customer {n}") for n in range(_PAID_A_BLOCK)]
_LONE = address("lone")
_FILLED = "market.evt_order_filled.finalized"
_TYPES = [
    f"{prefix}.{step}"
    for prefix in ("payment", "balance_change", "entry")
    for step in ("confirmed", "finalized")
]

_LOGGED = "SELECT count(*) FROM block_events WHERE height BETWEEN %s AND %s AND kind = %s"
_READ = "SELECT read_through >= (SELECT max(sequence) FROM block_events) FROM notifier"
_AT_REST = f"""{_READ} WHERE published_through = (SELECT coalesce(max(sequence), 0) FROM events)
    AND NOT EXISTS (TABLE unpublished) AND NOT EXISTS (TABLE decoded_notices)
    AND NOT EXISTS (SELECT FROM deliveries WHERE state = 'pending')"""
_BODIES = "SELECT hash, body FROM events WHERE chain_id = 0 AND height = %s"


@dataclass(frozen=True, eq=False)
class _Encoded(SimBlock):
    update: bytes = b""

    def geyser_block(self):
        return self.update


class _Chain:
    """Empty blocks, but for those that are filled. These are encoded before the clock runs."""

    first_slot = 1000

    def __init__(self):
        self._filled, self._held, self._serial = {}, Counter(), 0
        self.paid = {}
        """By slot, each payment's wallet and amount. No two amounts are equal."""

    def fill(self, slot, wallets, others=()):
        self.paid[slot] = [(wallet, self._serial + n) for n, wallet in enumerate(wallets, 1)]
        self._serial += len(wallets)
        block = make_block(slot, [*others, *(self._pay(*each) for each in self.paid[slot])])
        self._filled[slot] = _Encoded(**vars(block), update=block.geyser_block())

    def _pay(self, wallet, amount):
        before = self._held[wallet]
        self._held[wallet] += amount
        calls = sol_transfer(PAYER, wallet, amount), memo(f"order {amount}")
        return transaction(*calls, holding={wallet: before})

    def block(self, slot):
        return self._filled.get(slot) or make_block(slot)

    def slots(self, first, last):
        return list(range(max(first, self.first_slot), last + 1))

    def latest(self, slot):
        return slot


def measure(rig, note):
    with (
        SimulatedNode(_Chain(), finality_lag=_FINALITY_LAG) as node,
        rig.stack() as stack,
        receiver() as (shop_url, take_shops),
        receiver() as (lone_url, take_lone),
    ):
        stack.env["WEBHOOK_PRIVATE_HOSTS"] = "127.0.0.1"
        (listed := stack.folder / "wallets").write_text("\n".join([*_CUSTOMERS, _LONE]))
        stack.run("watch", "add", "--file", listed)
        stack.run("webhook", "add", shop_url)
        stack.run("webhook", "add", lone_url, "--to", _LONE)
        stack.start_pipeline()
        stack.start("ingest", **node.env("grpc"), START_SLOT=node.tip + 1)
        notifier = stack.start("notifier").wait_ready()
        wait_for(lambda: node.subscribers, "a subscription")
        for _ in range(REPEATS):
            _note_rate(stack, node, take_shops, note)
            _note_behind_burst(stack, node, take_shops, take_lone, note)
        add(stack, "market")
        stack.run("webhook", "add", shop_url, "--events", _FILLED)
        for _ in range(REPEATS):
            _note_beside_decoder(stack, node, take_shops, take_lone, note)
        note("notifier_peak_mb", peak_mb(notifier))
        _check_events(stack, node.chain)


def _fill(node, after, blocks, wallets, others=list):
    slots = range(after + 1, after + 1 + blocks)
    for slot in slots:
        node.chain.fill(slot, wallets, others())
    return slots


def _note_rate(stack, node, take, note):
    """Payments a second through one step, which gives each three events.

    The notifier is held until the writer has done that step. It publishes and delivers as it goes.
    """
    slots = _fill(node, node.tip, _BURST_BLOCKS, _CUSTOMERS)
    count, seconds = _BURST_BLOCKS * _PAID_A_BLOCK, {}
    with connect(stack) as connection:

        def holds(query, *given):
            return next(iter(connection.execute(query, given).fetchone() or ()), False)

        for step, act in (("confirmed", node.advance), ("finalized", node.finalize)):
            with connection.transaction():
                connection.execute("LOCK notifier IN EXCLUSIVE MODE")
                act(slots[-1])
                wait_for(lambda s=step: holds(_LOGGED, slots[0], slots[-1], s) == len(slots), step)
                wait_for(lambda: not holds("SELECT EXISTS (TABLE unpublished)"), "the books")
            began = time.monotonic()
            while not holds(_READ):
                assert time.monotonic() < began + 120, f"the {step} events were not made"
                time.sleep(0.05)
            seconds[step] = time.monotonic() - began
            note(f"payment_events_per_s.{step}", count / seconds[step])
            _rest(stack)
    note("payment_events_per_s", count / mean(seconds.values()))
    _payments(take(), node.chain, slots)


def _note_behind_burst(stack, node, take_shops, take_lone, note):
    burst = _fill(node, node.tip, _BURST_BLOCKS, _CUSTOMERS)
    behind = _fill(node, burst[-1], _BEHIND_BLOCKS, [_LONE])
    final_at = _play(stack, node, behind[-1])
    delays = _delays(_payments(take_lone(), node.chain, behind), final_at)
    note("webhook_p99_slots.behind_burst", p99(delays))
    every = _payments(take_shops(), node.chain, [*burst, *behind])
    note("webhook_p99_slots.within_burst", p99(_delays(every, final_at)))


def _note_beside_decoder(stack, node, take_shops, take_lone, note):
    def orders():
        """The fifth byte asks for two fills."""
        luck = bytes([0, 255, 255, 0, 3]).ljust(24, b"\1")
        call = market_call(luck, PAYER, address("maker"), address("venue"))
        return [transaction(call) for _ in range(_FILLS_A_BLOCK // 2)]

    slots = _fill(node, node.tip, _DECODED_BLOCKS, [_LONE], orders)
    final_at = _play(stack, node, slots[-1])
    delays = _delays(_payments(take_lone(), node.chain, slots), final_at)
    note("webhook_p99_slots.beside_decoder", p99(delays))
    sent = (json.loads(body) for _, body in take_shops())
    fills = {event["id"]: event["data"]["slot"] for event in sent if event["type"] == _FILLED}
    assert Counter(fills.values()) == dict.fromkeys(slots, _FILLS_A_BLOCK), "fills are amiss"


def _play(stack, node, last):
    """At mainnet's pace, until this slot is final. Returns when each became so."""
    began, final_at = time.time(), {}
    for turn, slot in enumerate(range(node.tip + 1, last + _FINALITY_LAG + 1)):
        due = final_at[slot - _FINALITY_LAG] = began + turn * SLOT_SECONDS
        time.sleep(max(due - time.time(), 0))
        node.advance(slot)
    wait_for(lambda: stack.value(_LOGGED, last, last, "finalized"), f"slot {last} to be final")
    _rest(stack)
    return final_at


def _rest(stack):
    def rests():
        return any(all(row.values()) for row in stack.query(_AT_REST))

    wait_for(rests, "the events to be published and delivered", timeout=180)


def _payments(requests, chain, slots):
    """When each came, with its slot. Checks that they are these slots' payments, each once."""
    rows = [(at, json.loads(body)["data"]) for at, body in requests]
    sent = sorted((row["slot"], row["destination"], int(row["received"])) for _, row in rows)
    assert sent == sorted((s, *each) for s in slots for each in chain.paid[s]), "others were sent"
    return [(at, row["slot"]) for at, row in rows]


def _delays(arrivals, final_at):
    return [(at - final_at[slot]) / SLOT_SECONDS for at, slot in arrivals]


def _check_events(stack, chain):
    """Each payment has its six, with its amount and their derived ids, and the topic has all."""
    for slot, paid in chain.paid.items():
        found = []
        for row in stack.query(_BODIES, slot):
            event = json.loads(row["body"])
            if (kind := event["type"]) != _FILLED:
                data = event["data"]
                named = f"solana|{row['hash']}|{data['id']}|{kind}"
                assert event["id"] == f"evt_{sha256(named.encode()).hexdigest()[:32]}", named
                assert data["finalized"] == kind.endswith("finalized"), named
                found.append((kind, *_moved(data)))
        assert sorted(found) == sorted((kind, *each) for kind in _TYPES for each in paid), slot
    name = EVENTS.name(stack.env["TOPIC_PREFIX"])
    batches = scan(stack.settings, name)
    copied = {EVENTS.message.FromString(each.value()).id for batch in batches for each in batch}
    assert copied == {row["id"] for row in stack.query("SELECT id FROM events")}, "the topic"


def _moved(data):
    if "post" in data:
        return data["account"], int(data["post"]) - int(data["pre"])
    return data.get("wallet") or data["destination"], int(data.get("change") or data["received"])
