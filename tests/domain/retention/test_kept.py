"""A watched wallet's books outlast the chain's bulk."""

from prism_dev.simulator.build import PAYER, SOL, address, memo, sol_transfer
from prism_domain.retention.limits import retain
from tests.support.serving import get

STRANGER, ORDER = address("stranger"), address("order")
SHOWN = ("data", "complete_from", "complete_through", "credits", "other_credits")


def limit(till, **limits):
    return retain(till.store, till.stack.settings.model_copy(update=limits))


def trade(till, blocks, paid=()):
    """Each block has strangers' transactions. Returns the blocks that also pay the wallet."""
    paying = []
    for _ in range(blocks):
        sent = [till.send(sol_transfer(PAYER, STRANGER, n + 1), memo("noise")) for n in range(2)]
        if pays := till.slot + 1 in paid:
            references = (ORDER,) if till.slot % 2 else ()
            payment = sol_transfer(PAYER, till.wallet, SOL, references=references)
            sent.insert(1, till.send(payment, memo(f"order {till.slot + 1}")))
        block = till.block(*sent)
        paying += [block] if pays else []
    till.settle(till.last)
    till.observe(till.wallet)
    till.announce()
    return paying


def payments(till, **params):
    page = get(till.http, "/api/payments", to=till.wallet, **params)
    return {name: page[name] for name in SHOWN}


def test_payments_and_their_range_read_the_same_after_the_bulk_has_gone(till):
    trade(till, 25, paid=(102, 103, 115, 122))
    asked = [{}, {"finalized": True}, {"reference": ORDER}, {"memo": "order 103"}]
    before, statement = [payments(till, **each) for each in asked], till.statement(till.wallet)
    assert (len(before[1]["data"]), before[1]["complete_from"]) == (4, 100)

    assert limit(till, retention_slots=1) is None
    assert till.stack.value("SELECT array_agg(slot ORDER BY slot) FROM memos WHERE slot < 120") == [
        *(102, 103, 115)
    ]
    assert [payments(till, **each) for each in asked] == before
    assert till.statement(till.wallet) == statement and statement["complete"]
    assert get(till.http, "/api/payments", to=STRANGER)["complete_from"] == 120
