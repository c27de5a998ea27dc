"""A Solana program's history: the blocks that list it, where the node's index can be trusted."""

import pytest

from prism_dev.simulator.build import PAYER, Call, transaction
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.solana import market
from prism_domain.coverage.spans import Span
from prism_domain.decoders.catalogue import named
from prism_history.decoders.estimate import estimate_history
from prism_history.decoders.filling import Filling
from prism_nodes import solana_addresses
from tests.support.decoders import add, market_idl
from tests.support.history import Past, blocks_fetched
from tests.support.stack import settings_of

CANCEL = bytes(market_idl()["instructions"][1]["discriminator"])


def cancel(order):
    return transaction(Call(market.PROGRAM, (PAYER,), CANCEL + order.to_bytes(8, "little")))


class Story:
    """The program is called in `slots` of a hundred, and the tables have only the last."""

    def __init__(self, case, slots):
        self.case, first = case, case.first
        self.slots = [first + slot for slot in slots]
        calls = {slot: [cancel(slot), cancel(slot)] for slot in self.slots}
        self.chain = Past(first, first + 110, calls | {first + 100: []})
        self.span = Span(first + 2, first + 100)
        case.stack.query("UPDATE chains SET start = %s, head = %s", *[self.span.last] * 2)
        case.write(*case.decode(self.chain.block(self.span.last)))
        self.added = add(case.stack, case.name, history_from=self.span.first)

    def serve(self):
        return SimulatedNode(self.chain, tip=self.span.last + 10, finality_lag=2)

    def settings(self, node):
        return settings_of(self.case.stack.env | node.env("poll"))

    def fill(self, node, span=None):
        connection = self.case.store.connection
        missing = {named(connection, self.case.name): [span or self.span]}
        Filling(self.settings(node), connection, self, 0, missing, list).run()

    def deliver(self, records):
        self.case.write(decoded=[part for _, part in records])

    def proof(self):
        page = self.case.page("call_cancel_order")
        assert [int(row["order_id"]) for row in page["data"]] == sorted(self.slots * 2)[::-1]
        assert page["complete_from"] <= self.span.first
        assert page["complete_through"] == self.span.last
        return page["proof"]


def test_only_the_blocks_that_list_a_quiet_program_are_fetched(case, monkeypatch):
    monkeypatch.setattr(solana_addresses, "_PAGE", 3)  # so that a page ends inside a block
    story = Story(case, [10, 11, 50, 90])
    with story.serve() as node:
        said = estimate_history(story.settings(node), story.added.change, 0, story.span.first)
        story.fill(node, Span(case.first + 45, story.span.last))
        asked = len(node.requests)
        story.fill(node, Span(story.span.first, case.first + 44))
        assert sorted(blocks_fetched(node)) == story.slots
        pages = [p for method, p in node.requests[asked:] if method == "getSignaturesForAddress"]
    assert "before" in pages[0][1]  # it goes on from its own rows, and not from the tip
    assert story.proof() == "by address"
    assert "final slots list the program" in said


def test_a_skipped_slot_that_alone_is_missing_is_proven_by_the_next_block(case):
    story = Story(case, [])
    skipped = next(s for s in range(case.first + 50, case.first + 60) if s % 7 == 0)
    with story.serve() as node:
        story.fill(node, Span(skipped + 1, story.span.last))
        case.stack.query(
            "INSERT INTO decoded_losses SELECT id, 0, int8multirange(int8range(0, %s)) "
            "FROM decoders WHERE name = %s",
            *(skipped + 1, case.name),
        )
        assert case.page("call_cancel_order")["complete_from"] == skipped + 1
        case.write()
        story.fill(node, Span(skipped, skipped))
    assert case.page("call_cancel_order")["complete_from"] == skipped


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_busy_program_gets_every_block(case):
    story = Story(case, range(2, 100))
    with story.serve() as node:
        story.fill(node)
    assert story.proof() == "whole blocks"


@pytest.mark.long
@pytest.mark.outside_ci
def test_blocks_below_the_nodes_index_are_fetched_whole(case):
    story = Story(case, [10, 40])
    with story.serve() as node:
        node.faults.indexed_from = case.first + 30
        story.fill(node)
        assert max(blocks_fetched(node)) == case.first + 40
    assert story.proof() == "by address"
