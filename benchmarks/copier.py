"""Copies of a sample's transactions in each protocol, with fresh signatures and addresses."""

from base64 import b64decode, b64encode
from functools import cached_property
from itertools import chain, islice
from random import randbytes
from typing import NamedTuple

import msgspec

from benchmarks import addresses
from benchmarks.template import Templates
from prism_dev.simulator.solana.wire import to_wire


class Fresh(NamedTuple):
    """What stands, in one copy, for each signature, each address and each owner's text."""

    signatures: list
    keys: list
    owners: list


class Copier:
    def __init__(self, sample, population, slot):
        """The slot of every copy must take as many bytes as this one."""
        self._population, self._slot, self._all = population, slot, sample.transactions()
        self.recorded = [tx.to_update(self._slot, i) for i, tx in enumerate(self._all)]
        """Each transaction's update, unchanged."""
        self._statuses = [tx.to_status(self._slot, i) for i, tx in enumerate(self._all)]
        self._own = {i: tx for i, tx in enumerate(self._all) if not tx.is_vote}
        own = list(self._own.values())
        changing, owners = set(addresses.changing(own)), set().union(*map(addresses.owners, own))
        self._keys = [*(changing & owners), *(changing - owners)]
        self._owners = [addresses.text(key) for key in self._keys if key in owners]
        self._signatures = [tx.body.signatures[0] for tx in own]
        self._payers = {tx.keys[0] for tx in own}

    def draw(self):
        """An address keeps its transactions, so each copy has as many payers as the sample."""
        drawn, keys, texts = self._population.draw(), [], []
        for old in self._owners:
            while len(text := addresses.text(key := next(drawn))) != len(old):
                pass  # protobuf has stated its length
            keys.append(key)
            texts.append(text)
        keys += islice(drawn, len(self._keys) - len(keys))
        return Fresh([randbytes(64) for _ in self._signatures], keys, texts)

    def payers(self, fresh):
        new = dict(zip(self._keys, fresh.keys, strict=True))
        return {new.get(payer, payer) for payer in self._payers}

    def updates(self, fresh, slot):
        """Yields whether each transaction is a vote, with a vote's status or another's update."""
        old, new = self._ending(self._slot), self._ending(slot)
        events, templates = self._grpc
        logged = map(b64encode, events.fill(fresh.keys))
        updates = iter(templates.fill([*fresh.signatures, *fresh.keys, *fresh.owners, *logged]))
        for index, status in enumerate(self._statuses):
            vote = index not in self._own
            yield vote, status.replace(old, new, 1) if vote else next(updates) + new

    def entries(self, fresh):
        """Each transaction as getBlock gives it."""
        inner, outer = self._json
        wires = inner.fill([*fresh.signatures, *fresh.keys])
        return outer.fill([*map(b64encode, wires), *map(addresses.text, fresh.keys)])

    def _ending(self, slot):
        """An update ends with its slot."""
        return self._all[0].to_update(slot, 0)[-5:]

    @cached_property
    def _grpc(self):
        """The templates of the logs' events, and of the updates that hold those in base64."""
        logged = {index: _logged(tx) for index, tx in self._own.items()}
        events = Templates(self._keys)
        templates = Templates(
            [*self._signatures, *self._keys, *self._owners, *chain(*logged.values())]
        )
        for index, tx in self._own.items():
            for event in logged[index]:  # one that also comes in a call must stay equal to it
                events.add(b64decode(event), addresses.named(tx))
            texts = [*map(addresses.text, addresses.owners(tx)), *set(logged[index])]
            parts = [tx.body.signatures[0], *addresses.named(tx), *texts]
            templates.add(self.recorded[index][:-5], parts)
        return events, templates

    @cached_property
    def _json(self):
        """The templates of the transactions' wire forms, and of the entries that hold those."""
        wires = [to_wire(tx.body, tx.version) for tx in self._own.values()]
        inner = Templates([*self._signatures, *self._keys])
        outer = Templates([*map(b64encode, wires), *map(addresses.text, self._keys)])
        for tx, wire in zip(self._own.values(), wires, strict=True):
            inner.add(wire, [tx.body.signatures[0], *addresses.named(tx)])
        for tx in self._all:
            wire, entry = to_wire(tx.body, tx.version), msgspec.json.encode(tx.to_json("base64"))
            parts = [b64encode(wire), *map(addresses.text, addresses.named(tx))]
            outer.add(entry, () if tx.is_vote else parts)
        return inner, outer


def _logged(tx):
    lines = (line.partition("Program data: ") for line in tx.meta.log_messages)
    return [part.encode() for before, _, data in lines if not before for part in data.split()]
