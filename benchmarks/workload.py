"""A recorded mainnet block, repeated with fresh slots, signatures and addresses."""

import time
from dataclasses import dataclass, replace
from functools import cache, partial
from random import Random

import msgspec

from benchmarks import addresses
from benchmarks.copier import Copier
from benchmarks.customers import Customers
from benchmarks.samples import LARGE
from prism_dev.simulator.block import SimBlock
from prism_dev.simulator.build import make_block

SLOT_SECONDS = 0.4
FIRST_SLOT = 361_800_000
RECORDING, TRANSACTIONS = LARGE.path, LARGE.size


@dataclass(slots=True)
class Prepared:
    """What the simulator asks of a transaction, with its bytes made beforehand."""

    is_vote: bool
    data: bytes

    def to_update(self, slot, index):
        return self.data

    to_status = to_update

    def newer_than(self, version):
        return False


@dataclass(frozen=True, eq=False)
class PreparedBlock(SimBlock):
    json: bytes = b""
    update: bytes = b""

    def geyser_block(self):
        return self.update

    def to_json(self, encoding="base64"):
        return self.json


class Workload:
    """A chain for the simulator. It holds only the blocks of the latest `prepare`."""

    first_slot = FIRST_SLOT

    def __init__(self):
        population = addresses.Population(Random())
        self._copier = cache(partial(Copier, population=population, slot=FIRST_SLOT))
        self._blocks, self.payers, self.customers = {}, set(), Customers()

    def prepare(self, slots, mode, sample=LARGE):
        """In mode "empty", the blocks have no transactions."""
        self._blocks, self.payers = {}, set()  # frees the last ones first
        for slot in slots:
            self._blocks[slot] = _bare(slot) if mode == "empty" else self._copy(slot, mode, sample)

    def _copy(self, slot, mode, sample):
        copier, plain = self._copier(sample), _bare(slot)
        fresh = copier.draw()
        self.payers |= copier.payers(fresh)
        if mode != "grpc":
            entries = [msgspec.Raw(entry) for entry in copier.entries(fresh)]
            json = msgspec.json.encode(plain.header_json() | {"transactions": entries})
            return PreparedBlock(**vars(plain), json=json)
        made = [Prepared(*each) for each in copier.updates(fresh, slot)]
        for index, tx in enumerate(self.customers.payments(slot), len(made)):
            made.append(Prepared(False, tx.to_update(slot, index)))
        fields = vars(plain) | {"transactions": made}
        whole = (copier.recorded[i] if tx.is_vote else tx.data for i, tx in enumerate(made))
        return PreparedBlock(**fields, update=SimBlock(**fields).geyser_block_of(whole))

    def block(self, slot):
        return self._blocks.get(slot)

    def account(self, key, slot):
        return self.customers.accounts.at(key, slot)

    def token_accounts(self, owner):
        return self.customers.accounts.by_owner.get(owner, ())

    def slots(self, first, last):
        return list(range(max(first, FIRST_SLOT), last + 1))

    def latest(self, slot):
        return slot


def _bare(slot):
    """By the wall's clock, as an invoice's deadline is."""
    return replace(make_block(slot), block_time=int(time.time()))


def paid_in_every_block():
    """Ten addresses that stay the same, one of which is paid."""
    return _staying(addresses.paid)


def one_percent_of_every_block():
    """Eight wallets that stay the same, with one transaction each."""
    return _staying(addresses.lone)


def _staying(choose):
    return [addresses.text(key).decode() for key in choose(LARGE.own())]
