"""Books on two chains that reach the ledger's topics, by the writer's own code and no service."""

import pytest

from prism_core import topics
from prism_core.pb.ledger_pb2 import Observation
from prism_core.pb.pipeline_pb2 import ControlRecord, JournalEntry, Position, WatchChange
from prism_decode.rulebook import Rulebook
from prism_dev.simulator.build import PAYER, SOL, address, memo, sol_transfer
from prism_dev.simulator.evm.chain import digest
from prism_domain.ledger.observations import key_of, write_observations
from prism_domain.store.journal_rows import write_journal
from prism_domain.store.store import Store
from prism_domain.watchlist.rule_rows import write_rule
from prism_ops.migrate import migrate
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import connect
from prism_writer.ledger_topics import LedgerTopics
from tests.support import books, evm_blocks
from tests.support.serving import serve
from tests.support.storing import decoded, finalize, through
from tests.support.till import Till

EVM, ORDER = 7, address("order")


class Shop(Till):
    """It watches `wallet` on Solana from slot 100, and SHOP on chain 7 from block 1."""

    def __init__(self, stack, store, http):
        super().__init__(stack, store, http)
        self.watch(self.wallet)
        added = ControlRecord(watch=WatchChange(id=1, parts=1, addresses=[evm_blocks.SHOP]))
        write_rule(store.connection, 2, added)
        book = Rulebook()
        for record in (ControlRecord(configuration=self.rules.configuration), added):
            book.add(record)
        self.rules = book.at(2)
        position = Position(chain_id=EVM, start=1, head=999, saved_at_us=1)
        write_journal(store.connection, [JournalEntry(position=position)])
        self.number, self.ledger = 0, LedgerTopics(stack.settings)
        self._publisher = Publisher(stack.settings)
        migrate(stack.settings)  # which gives Kafka the rules and the positions

    def pay(self, lamports=SOL, text="order"):
        """In a final block, beside a stranger's payment."""
        paid = self.send(
            sol_transfer(PAYER, self.wallet, lamports, references=(ORDER,)), memo(text)
        )
        self.settle(self.block(self.send(sol_transfer(PAYER, address("other"), 1)), paid))

    def mine(self, *transactions):
        """A final block of chain 7."""
        self.number += 1
        raw = evm_blocks.block(EVM, self.number, transactions)
        through(self.stack, self.store, decoded(self.stack, raw, self.rules))
        finalize(self.store, self.number, raw.header.hash, EVM)
        through(self.stack, self.store)

    def observe_evm(self, asset, balance, **more):
        place = {"height": self.number, "parent": self.number - 1, "final": True}
        place |= {"block_hash": digest(f"{self.number}"), "created_at_us": now_us()}
        ends = {"wallet": evm_blocks.SHOP, "account": evm_blocks.SHOP, "asset": asset}
        seen = Observation(chain_id=EVM, balance=str(balance), **ends, **place, **more)
        self.reconciled(self.store.connection, [seen])
        through(self.stack, self.store)

    def reconciled(self, connection, observations):
        for each in observations:
            self._publisher.send(topics.OBSERVATIONS, key_of(each), each.SerializeToString())
        self._publisher.flush()
        write_observations(connection, observations)

    def publish(self):
        """Returns all that the entries topic has then."""
        while self.ledger.publish(self.store.connection, last=True):
            pass
        return self.stack.records(topics.ENTRIES)


@pytest.fixture
def shop(stack, monkeypatch):
    with connect(stack.settings) as connection, serve(stack) as http:
        shop = Shop(stack, Store(connection, 10), http)
        monkeypatch.setattr(books, "write_observations", shop.reconciled)
        yield shop
