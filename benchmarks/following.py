"""What FOLLOW=wallets asks of an endpoint, for 100 wallets that get one payment a minute.

Solana's calls are counted by the simulated node. The EVM node is Anvil, since the simulator cannot
read many balances in one call; there the services' own metrics count.
"""

import time
from bisect import bisect_left
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from threading import Event
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.rig import REPEATS, connect
from benchmarks.workload import SLOT_SECONDS
from prism_core.chain import NATIVE
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm.chain import digest
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.payments import Payment
from prism_dev.simulator.solana.addresses import address
from prism_dev.simulator.solana.calls import DOLLAR
from prism_dev.simulator.solana.traffic import COIN
from tests.support.anvil import anvil
from tests.support.solidity import calldata, compiled
from tests.support.waiting import wait_for

_WALLETS, _MINUTE, _STEP = 100, 60, 0.05
_BLOCK_SECONDS, _FINALITY_LAG, _NEAR_TIP = 0.25, 64, 12
_MONEY = Path(__file__).parents[1] / "tests/ledger/Money.sol"
# The public endpoint's limits
_CALLS, _CALLS_OF_A_METHOD, _CALL_WINDOW = 100, 40, 10
_BYTES, _BYTE_WINDOW = 100e6, 30

_ENTRIES = "SELECT wallet, asset, change FROM entries WHERE transaction = %s"
_COMPLETE = "SELECT coalesce(max(complete_through), 0) FROM watermarks WHERE chain_id = %s"
_STARTED = """
SELECT count(DISTINCT wallet) FROM holdings h
WHERE asset = %s AND EXISTS (SELECT FROM observations WHERE holding = h.id)
"""


class _Served(NamedTuple):
    at: float
    calls: Counter
    size: int


def measure(rig, note):
    measure_solana(rig, note)
    measure_evm(rig, note)


def measure_solana(rig, note):
    wallets = [address(f"followed {number}") for number in range(_WALLETS)]
    chain, served = SeededChain(1, 20, epoch=time.time()), []
    with (
        SimulatedNode(chain, slot_seconds=SLOT_SECONDS) as node,
        rig.stack() as stack,
        _every(_STEP, lambda: served.append(_Served(time.time(), node.calls, node.bytes_served))),
    ):
        node.faults.no_block_subscribe = True
        start_services(stack, wallets, FOLLOW="wallets", **node.env("websocket"))
        # Each new wallet's token accounts are listed once, with a call for each token program.
        wait_for(lambda: node.calls["getTokenAccountsByOwner"] >= 2 * _WALLETS, "listings", 400)
        _wait_reconciled(stack)
        time.sleep(_CALL_WINDOW)
        _note_start(note, list(served))
        for run, asset in zip(range(REPEATS), (DOLLAR, NATIVE, COIN), strict=True):
            first, payment = len(served) - 1, Payment(wallets[run], 1_000_000 + run, asset)
            time.sleep(10 + 13 * run)  # each at another point of the services' rounds
            sent = node.pay(payment)
            while node.tip < sent.height:
                time.sleep(_STEP / 10)
            due, fetches = time.time(), served[first].calls["getTransaction"]
            note("public_payment_seen_s", _seen([stack], sent.transaction, payment, due)[0])
            time.sleep(max(served[first].at + _MINUTE - time.time(), 0))
            _note_solana(note, list(served), first)
            fetched = next(each for each in served if each.calls["getTransaction"] > fetches)
            note("public_payment_fetched_s", fetched.at - due)
        _check_books(stack)


def _note_start(note, served):
    def over_http(calls):
        return Counter({name: n for name, n in calls.items() if not name.endswith("Subscribe")})

    note("public_endpoint_share.start", max(_shares(served, 0).values()))
    posted = [each._replace(calls=over_http(each.calls)) for each in served]
    note("public_endpoint_share.start_over_http", max(_shares(posted, 0).values()))


def _note_solana(note, served, first):
    shares = _shares(served, first)
    note("public_endpoint_share", max(shares.values()))
    for limit in ("calls", "method", "bytes"):
        note(f"public_endpoint_share.{limit}", shares[limit])
    minutes = (served[-1].at - served[first].at) / _MINUTE
    note("public_kb_per_minute", (served[-1].size - served[first].size) / minutes / 1000)
    for method in served[-1].calls:
        calls = served[-1].calls[method] - served[first].calls[method]
        note(f"public_calls_per_minute.{method}", calls / minutes)


def _shares(served, first):
    """Of each limit, in the worst window that ends at or after this reading."""
    times, shares = [each.at for each in served], Counter()
    for now in served[first:]:
        then, earlier = (
            served[bisect_left(times, now.at - s)] for s in (_CALL_WINDOW, _BYTE_WINDOW)
        )
        calls = now.calls - then.calls
        shares |= {
            "calls": calls.total() / _CALLS,
            "method": max(calls.values(), default=0) / _CALLS_OF_A_METHOD,
            "bytes": (now.size - earlier.size) / _BYTES,
        }
    return shares


def measure_evm(rig, note):
    """Both ways side by side, on one chain."""
    wallets = [digest(f"followed {number}", 40) for number in range(_WALLETS)]
    with busy_anvil() as (node, token, pay), ExitStack() as cleanup:
        stacks = {way: cleanup.enter_context(rig.stack()) for way in ("wallets", "chain")}
        env = {"STREAM_MODE": "none", "EVM_RPC_ENDPOINT": node.http_url}
        askers = {way: start_services(stacks[way], wallets, FOLLOW=way, **env) for way in stacks}
        for stack in stacks.values():
            _wait_reconciled(stack)

        def read():
            """Once the whole chain is stored, or catching up would flatter the ratio."""
            complete = partial(stacks["chain"].value, _COMPLETE, node.chain_id)
            wait_for(lambda: node.tip - complete() <= _NEAR_TIP, "the tip", 300)
            return time.time(), node.tip, {way: counted(askers[way]) for way in stacks}

        for run, asset in zip(range(REPEATS), (token, NATIVE, token), strict=True):
            began, first, before = read()
            time.sleep(10 + 13 * run)
            payment = Payment(wallets[run], 1_000_000 + run, asset)
            name, mined_at = pay(payment)
            delays = _seen(stacks.values(), name, payment, mined_at)
            time.sleep(max(began + _MINUTE - time.time(), 0))
            ended, last, after = read()
            minutes = (ended - began) / _MINUTE
            calls = {way: after[way][0] - before[way][0] for way in stacks}
            note("evm_blocks_per_minute", (last - first) / minutes)
            note("evm_calls_vs_chain", calls["wallets"].total() / calls["chain"].total())
            for way, delay in zip(stacks, delays, strict=True):
                note(f"evm_payment_seen_s.{way}", delay)
                note(f"evm_kb_per_minute.{way}", (after[way][1] - before[way][1]) / minutes / 1000)
                for method in after[way][0]:
                    note(f"evm_calls_per_minute.{way}.{method}", calls[way][method] / minutes)
        for stack in stacks.values():
            _check_books(stack)


@contextmanager
def busy_anvil(block_seconds=_BLOCK_SECONDS):
    """Each block has a transfer between strangers. Gives the node, a token, and a way to pay."""
    plain = compiled(_MONEY)["Plain"]
    with anvil(31337, _FINALITY_LAG) as node:
        payer, *strangers = node.wallets
        token = node.send(**{"from": payer, "data": plain["code"]})["contractAddress"]
        node.send(**{"from": payer, "to": token, "data": calldata(plain, "mint", payer, 10**30)})
        node.call("anvil_mine", hex(_FINALITY_LAG))
        chatter, mined = {"from": strangers[0], "to": strangers[1], "value": "0x1"}, {}

        def mine():
            node.mine([chatter])
            mined[node.tip] = time.time()

        def pay(payment):
            """Its hash, and when it was mined."""
            call = {"to": payment.to, "value": hex(payment.amount)}
            if payment.asset != NATIVE:
                call = {
                    "to": token,
                    "data": calldata(plain, "transfer", payment.to, payment.amount),
                }
            name = node.call("eth_sendTransaction", call | {"from": payer})
            receipt = wait_for(lambda: node.call("eth_getTransactionReceipt", name), "a receipt")
            return name, wait_for(lambda: mined.get(int(receipt["blockNumber"], 16)), "its block")

        with _every(block_seconds, mine):
            yield node, token, pay


def start_services(stack, wallets, **env):
    """Returns those that ask a node."""
    stack.env |= env
    stack.run("watch", "add", *wallets)
    stack.start_pipeline()
    askers = [stack.start(name) for name in ("ingest", "history", "reconciler")]
    return [service.wait_ready() for service in askers]


def counted(services):
    """Their calls by method, and their bytes."""
    calls, size = Counter(), 0
    for service in services:
        for family in text_string_to_metric_families(service.http.get("/metrics").text):
            for sample in family.samples:
                if sample.name == "indexer_endpoint_calls_total":
                    calls[sample.labels["method"]] += sample.value
                elif sample.name == "indexer_endpoint_bytes_total":
                    size += sample.value
    return calls, size


@contextmanager
def _every(seconds, action):
    def repeat():
        began = time.time()
        for turn in count(1):
            action()
            if stop.wait(began + turn * seconds - time.time()):
                return

    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        repeating.result()


def _wait_reconciled(stack):
    wait_for(lambda: stack.value(_STARTED, NATIVE) >= _WALLETS, "the first balances", 300)


def _seen(stacks, transaction, payment, since):
    """The seconds until each has the payment's entry, which must be right."""
    with ExitStack() as cleanup:
        connections, delays = [cleanup.enter_context(connect(stack)) for stack in stacks], {}
        while waiting := [each for each in connections if each not in delays]:
            assert time.time() < since + 120, f"{payment} was not seen"
            time.sleep(_STEP)
            for connection in waiting:
                if rows := connection.execute(_ENTRIES, [transaction]).fetchall():
                    assert rows == [(payment.to, payment.asset, payment.amount)], rows
                    delays[connection] = time.time() - since
        return [delays[connection] for connection in connections]


def _check_books(stack):
    """Each payment became final, and the reconciler found nothing else."""
    final = "SELECT count(*) FROM entries WHERE finalized"
    wait_for(lambda: stack.value(final) >= REPEATS, "the payments' finality", 120)
    assert stack.count("entries") == REPEATS, stack.query("SELECT * FROM entries")
