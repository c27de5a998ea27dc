"""The simulator in a process of its own, so that its CPU is counted apart."""

import gc
import multiprocessing
import time
from copy import copy
from dataclasses import replace
from functools import partial

from benchmarks import ahead
from benchmarks.samples import LARGE
from benchmarks.workload import FIRST_SLOT, Workload
from prism_dev.simulator.build import address, make_block
from prism_dev.simulator.node import SimulatedNode


class Source:
    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        self.pid, self.tip = self._process.pid, FIRST_SLOT - 1

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()

    def _ask(self, *command):
        self._pipe.send(command)
        return self._pipe.recv()

    def env(self, mode):
        return self._ask("env", mode) | {"START_SLOT": self.tip + 1}

    def reconciler_env(self, mode):
        """It has a node of its own on the same chain, so that its calls are counted apart."""
        return self._ask("reconciler_env", mode)

    def reconciler_calls(self):
        """The method and the parameters of each, oldest first."""
        return self._ask("reconciler_calls")

    def pay_customers(self, paying):
        """In the blocks that are prepared from now on."""
        self._ask("pay_customers", paying)

    def pay_invoices(self, references):
        """In the next blocks to be prepared: one transfer for each tuple of references."""
        self._ask("pay_invoices", references)

    def subscribers(self):
        return self._ask("subscribers")

    def prepare(self, blocks, mode, sample=LARGE):
        slots = range(self.tip + 1, self.tip + 1 + blocks)
        self._ask("prepare", slots, mode, sample)
        return slots

    def payers(self):
        """How many different addresses pay the recorded fees in the blocks last prepared."""
        return self._ask("payers")

    def orphan(self):
        """Streams a block in the next slot that the chain will leave out."""
        self._ask("announce", replace(make_block(self.tip + 1), blockhash=address("orphan")))

    def finalize(self):
        self._ask("finalize", self.tip)

    def play(self, slots, interval):
        """Returns at once, with the moment at which each slot is due to be sent."""
        began, self.tip = time.time() + 0.05, slots[-1]
        due = {slot: began + turn * interval for turn, slot in enumerate(slots)}
        self._ask("play", due)
        return due


def _serve(pipe):
    workload = Workload()
    ahead.install()

    def prepare(slots, mode, sample):
        gc.disable()  # blocks hold no cycles, and to search them for some would cost a run CPU
        workload.prepare(slots, mode, sample)
        ahead.make(slots)
        gc.freeze()
        gc.enable()

    customers = copy(workload)  # a node cannot list the signatures of prepared bytes
    customers.block = workload.customers.blocks.get
    new_node = partial(SimulatedNode, tip=FIRST_SLOT - 1)
    with new_node(workload) as node, new_node(customers) as asked:
        node.faults.lag_slots = 10**6
        answers = {
            "env": node.env,
            "reconciler_env": asked.env,
            "reconciler_calls": lambda: asked.requests,
            "pay_customers": partial(setattr, workload.customers, "paying"),
            "pay_invoices": workload.customers.invoices.extend,
            "subscribers": lambda: node.subscribers,
            "prepare": prepare,
            "payers": lambda: len(workload.payers),
            "announce": node.announce,
            "finalize": lambda slot: (node.finalize(slot), asked.finalize(slot)),
            "play": lambda _: None,
        }
        while True:
            command, *arguments = pipe.recv()
            pipe.send(answers[command](*arguments))
            for slot, due in arguments[0].items() if command == "play" else ():
                time.sleep(max(due - time.time(), 0))
                node.advance(slot)
                asked.advance(slot)
