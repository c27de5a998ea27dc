"""An EVM chain whose logs a test writes, with a decoder's whole path run by hand on it."""

import itertools
from functools import cache

import msgspec
from Crypto.Hash import keccak

from prism_core.pb.pipeline_pb2 import JournalEntry, Position, RawBlock
from prism_dev.simulator.evm.chain import Mined
from prism_domain.coverage.watermark import advance
from prism_domain.decoders.catalogue import named
from prism_domain.decoders.coverage import read_coverage
from prism_domain.decoders.proving import settle
from prism_domain.decoders.store import write_decoded
from prism_domain.store.blocks import store_records
from prism_domain.store.journal_rows import write_journal
from prism_history.decoders.filling import Filling
from prism_nodes.block import SourceBlock
from prism_nodes.evm_json import read_saved_block
from tests.support.decoder_case import refracted
from tests.support.decoders import add, entry
from tests.support.serving import get
from tests.support.stack import settings_of

MADE, PAID = "event Made(address child)", "event Paid(uint256 amount)"
FACTORY, SHOP = "0x" + "fa" * 20, "0x" + "5b" * 20

_chain_ids = itertools.count(1000)


@cache
def topic(signature):
    return "0x" + keccak.new(digest_bits=256, data=signature.encode()).hexdigest()


def log(address, signature, *words, topics=()):
    data = "0x" + "".join(f"{word:064x}" for word in words)
    return {"address": address, "topics": [topic(signature), *topics], "data": data}


def contract(number):
    return f"0xc0{number:038x}"


def made(child, by=FACTORY):
    return log(by, "Made(address)", int(child, 16))


def paid(amount, by=SHOP):
    return log(by, "Paid(uint256)", amount)


class ScriptedChain:
    """A block has one transaction if it has `logs`. A `fork` gives the later ones other hashes."""

    def __init__(self, logs=()):
        self.logs, self.fork = dict(logs), None

    def hash(self, number):
        return f"0x{1 + (self.fork is not None and number >= self.fork):056x}{number:08x}"

    def at(self, number, tip=None):
        place = {"blockHash": self.hash(number), "blockNumber": hex(number)}
        name = f"0xee{self.hash(number)[4:]}"
        logs = [own | {"logIndex": hex(i)} for i, own in enumerate(self.logs.get(number, ()))]
        sent = {"hash": name, "from": "0x" + "11" * 20, "to": SHOP, "nonce": hex(number)}
        receipt = place | {"transactionHash": name, "transactionIndex": "0x0", "logs": logs}
        receipt |= {"status": "0x1", "gasUsed": "0x1"}
        block = {"number": hex(number), "hash": self.hash(number), "gasLimit": "0x9"}
        block |= {"parentHash": self.hash(max(number - 1, 0)), "gasUsed": hex(bool(logs))}
        block |= {"timestamp": hex(1_700_000_000 + number), "transactions": [sent] * bool(logs)}
        return Mined(block, [receipt] * bool(logs))


class ContractCase:
    """A chain and decoders of the test's own."""

    def __init__(self, stack, store, http):
        self.stack, self.store, self.http = stack, store, http
        self.chain, self.chain_id = ScriptedChain(), next(_chain_ids)
        self.names, self.published = [], []

    def name(self, word):
        return f"{word}{self.chain_id}"

    def add(self, word, file, **options):
        if self.name(word) not in self.names:
            self.names.append(self.name(word))
        added = add(self.stack, self.name(word), file, chain_id=self.chain_id, **options)
        settle(self.store.connection)
        return added

    def begin(self, start):
        position = Position(chain_id=self.chain_id, start=start, head=start, saved_at_us=1)
        write_journal(self.store.connection, [JournalEntry(position=position)])

    def raw(self, number):
        block, receipts = self.chain.at(number)
        saved = msgspec.json.encode({"block": block, "receipts": receipts})
        return read_saved_block(saved, self.chain_id)

    def ingest(self, *blocks, **header):
        """Numbers or raw blocks, which the writer gets in one batch."""
        raws = [self.raw(block) if isinstance(block, int) else block for block in blocks]
        records = [refracted(self.stack, raw, **header) for raw in raws]
        store_records(self.store, [record for own, _ in records for record in own])
        advance(self.store.connection, every_chain=True)
        self.write([part for _, decoded in records for part in decoded])

    def withdraw(self, number, revision):
        header = RawBlock(chain_id=self.chain_id, height=number, hash=self.chain.hash(number))
        self.ingest(SourceBlock(header, []), revision=revision, withdrawn=True)

    def write(self, parts):
        self.published += [type(part).FromString(part.SerializeToString()) for part in parts]
        write_decoded(self.store, parts)
        settle(self.store.connection)

    def deliver(self, records):
        self.write([part for _, part in records])

    def fill(self, word, *nodes, publisher=None, spans=None):
        """One pass of history, whose records go straight to the writer's code."""
        connection = self.store.connection
        decoder = named(connection, self.name(word))
        (coverage,) = read_coverage(connection, [decoder], self.chain_id)
        urls = ",".join(node.url for node in nodes)
        settings = settings_of(self.stack.env | {"EVM_RPC_ENDPOINT": urls})
        missing = {decoder: spans or coverage.missing().asked}
        filling = Filling(settings, connection, publisher or self, self.chain_id, missing, list)
        filling.run()
        return filling

    def entry(self, word):
        return entry(self.stack, self.name(word))

    def page(self, word, table="evt_paid", **params):
        return get(self.http, f"/api/decoded/{self.name(word)}/{table}", limit=500, **params)

    def range(self, word, table="evt_paid"):
        page = self.page(word, table)
        return page["complete_from"], page["complete_through"]

    def amounts(self, word):
        """The listing's count must agree with them."""
        query = f"SELECT amount FROM {self.name(word)}.evt_paid ORDER BY block_number, log_index"
        found = [row["amount"] for row in self.stack.query(query)]
        assert next(t.rows for t in self.entry(word).tables if t.name == "evt_paid") == len(found)
        return found
