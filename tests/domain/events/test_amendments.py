"""Events of entries that come or go after their block is final."""

import json

import pytest

from prism_dev.simulator.build import PAYER, address, make_block, sol_transfer
from prism_domain.ledger.settlement import as_shown
from tests.support.storing import records_of, through

ANN, BOB = address("ann"), address("bob")
DEFAULT = "payment.finalized,credit.finalized"


def delivered(till):
    till.announce()
    sql = "SELECT body FROM deliveries JOIN events ON sequence = event ORDER BY event"
    rows = (json.loads(row["body"])["data"] for row in till.stack.query(sql))
    return [(int(r.get("received") or r["change"]), bool(r.get("replaces"))) for r in rows]


def lose(till, receiver, *transactions):
    """They are left out of a final block, and the balance shows them."""
    receiver.subscribe(till.stack, DEFAULT)
    short = till.block()
    till.settle(short)
    till.observe(ANN, differs=True)
    return make_block(short.slot, transactions, short.parent_slot)


def opened(till):
    till.settle(till.block())
    till.observe(ANN)


def repair(till, block):
    through(till.stack, till.store, records_of(till.stack, block, 1, till.rules))


def test_a_payment_that_was_told_as_a_credit_is_not_told_again(till, receiver):
    opened(till)
    first, second = (till.send(sol_transfer(PAYER, ANN, amount)) for amount in (1, 2))
    whole = lose(till, receiver, first, second)
    assert delivered(till) == [(3, False)]
    repair(till, make_block(whole.slot, [first], whole.parent_slot))
    assert delivered(till) == [(3, False)]
    through(till.stack, till.store, records_of(till.stack, whole, 2, till.rules))
    assert delivered(till) == [(3, False)]
    told = till.feed(types="entry.finalized,entry.withdrawn")
    signs = {"entry.finalized": 1, "entry.withdrawn": -1}
    assert sum(signs[e["type"]] * int(e["data"]["change"]) for e in told) == 3
    assert len(till.feed(types="payment.finalized")) == 2


def test_a_payment_is_told_if_its_credit_never_was(till, receiver):
    opened(till)
    repair(till, lose(till, receiver, till.send(sol_transfer(PAYER, ANN, 5))))
    assert delivered(till) == [(5, True)]


def test_a_payment_above_the_credit_that_it_replaces_is_told_with_that_credits_id(till, receiver):
    opened(till)
    paid = till.send(sol_transfer(PAYER, ANN, 9000))
    whole = lose(till, receiver, paid, till.send(sol_transfer(ANN, BOB, 3000), payer=ANN))
    assert delivered(till) == [(1000, False)]
    repair(till, whole)
    assert delivered(till) == [(1000, False), (9000, True)]


@pytest.mark.parametrize(
    ("stated", "difference", "shown"),
    [
        ([100], -2, [98]),
        ([100, -50, 300], -9, [98, -50, 293]),
        ([100], -150, [0]),
        ([100], 5, [100]),
        ([-100, 7], 4, [-96, 7]),
        ([100, None, None], -30, [100, -30, 0]),
    ],
)
def test_logs_that_state_too_much_share_the_difference(stated, difference, shown):
    assert as_shown(stated, difference) == shown
