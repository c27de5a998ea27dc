"""Blocks put into the tables by the writer's own code, with no service and no topic."""

from dataclasses import replace

from prism_core.pb.pipeline_pb2 import JournalEntry, Link, Position, RawBlock
from prism_dev.simulator.build import FAILURE, SOL, make_block, memo, sol_transfer, transaction
from prism_dev.simulator.solana.addresses import address
from prism_domain.coverage.watermark import advance
from prism_domain.store.blocks import decode_block, store_records
from prism_domain.store.journal_rows import write_journal
from prism_domain.watchlist.control import rules_from
from prism_nodes.block import SourceBlock
from prism_nodes.solana_json import read_block
from tests.support.tables import status

PAYER, SHOP = address("payer"), address("shop")


def decoded(stack, raw, rules=None):
    """By default under the stack's own rules, as the first version."""
    return decode_block(rules or replace(rules_from(stack.settings), version=1), raw)


def records_of(stack, block, revision=0, rules=None, **header):
    raw = read_block(block.to_json(), block.slot)
    raw.header.revision = revision
    for name, value in header.items():
        setattr(raw.header, name, value)
    return decoded(stack, raw, rules)


def withdrawal(stack, block, revision):
    header = RawBlock(height=block.slot, hash=block.blockhash, revision=revision, withdrawn=True)
    return decoded(stack, SourceBlock(header, []))


def busy_block(slot, **options):
    """It gives a record on every topic, where its balance changes are kept."""
    transfer = sol_transfer(PAYER, SHOP, 2 * SOL, references=(address("order"),))
    paid = transaction(transfer, memo("hi"), balance=slot * SOL)
    return make_block(slot, [paid, transaction(memo("no"), error=FAILURE)], **options)


def through(stack, store, records=()):
    store_records(store, records)
    advance(store.connection, every_chain=True)
    return status(stack)["complete_through"]


def begin(store, start, head):
    write_journal(
        store.connection, [JournalEntry(position=Position(start=start, head=head, saved_at_us=1))]
    )


def finalize(store, height, hash_, chain_id=0):
    """As ingest tells of it, without touching its position."""
    position = Position(chain_id=chain_id, final_block=Link(height=height, hash=hash_))
    write_journal(store.connection, [JournalEntry(backfill=position)])
