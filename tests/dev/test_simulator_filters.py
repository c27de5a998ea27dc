"""The simulator's transaction filters, against the rules in Yellowstone's source."""

import pytest

from prism_core.pb import geyser_pb2 as client
from prism_core.pb import simulator_pb2 as pb
from prism_dev.simulator.build import (
    FAILURE,
    PAYER,
    address,
    make_block,
    memo,
    sol_transfer,
    token_transfer,
    transaction,
)
from prism_dev.simulator.chain import RecordedChain
from prism_dev.simulator.solana.geyser_config import GeyserConfig
from prism_dev.simulator.solana.node_state import NodeState, SlotUpdate
from prism_dev.simulator.solana.updates import updates_for
from prism_ingest.sources.yellowstone_cuckoo import Cuckoo

SHOP, NOBODY = address("shop"), address("nobody")
ALL, BALANCE_CHANGED = 0, 1
BLOCK = make_block(
    7,
    [
        transaction(sol_transfer(PAYER, SHOP, 1), version=0, lookup=[SHOP]),
        transaction(token_transfer(PAYER, SHOP, 1)),
        transaction(token_transfer(PAYER, SHOP, 1), error=FAILURE),
        transaction(memo("nobody's")),
    ],
)
CUCKOO = {"cuckoo_account_include": Cuckoo(1).holding(frozenset([SHOP]))}


def request(**wanted):
    sent = client.SubscribeRequest(commitment=client.CONFIRMED, transactions={"t": wanted})
    return pb.Request.FromString(sent.SerializeToString())


def matched(wanted, **faults):
    state = NodeState(RecordedChain([BLOCK]), 7, 32)
    for name, value in faults.items():
        setattr(state.faults, name, value)
    updates = map(pb.Update.FromString, updates_for(request(**wanted), SlotUpdate(7), state))
    return sorted(update.transaction.info.index for update in updates)


@pytest.mark.parametrize(
    ("wanted", "current", "no_cuckoo", "no_token_accounts"),
    [
        ({"account_include": [SHOP]}, [0], [0], [0]),
        ({"account_include": [SHOP], "token_accounts": ALL}, [0, 1, 2], [0, 1, 2], [0]),
        ({"account_include": [SHOP], "token_accounts": BALANCE_CHANGED}, [0, 1], [0, 1], [0]),
        ({"token_accounts": ALL}, [0, 1, 2, 3], [0, 1, 2, 3], [0, 1, 2, 3]),
        (CUCKOO, [0], [0, 1, 2, 3], [0, 1, 2, 3]),
        (CUCKOO | {"account_include": [NOBODY], "token_accounts": ALL}, [0, 1, 2], [], []),
    ],
)
def test_each_generation_matches_by_the_fields_that_it_knows(
    wanted, current, no_cuckoo, no_token_accounts
):
    assert matched(wanted) == current
    assert matched(wanted, generation="no_cuckoo") == no_cuckoo
    assert matched(wanted, generation="no_token_accounts") == no_token_accounts


def test_only_a_server_that_knows_token_accounts_refuses_a_mode():
    assert GeyserConfig().refusal(request(token_accounts=2), "no_token_accounts") is None
    with pytest.raises(ValueError, match="invalid token_accounts mode value 2"):
        GeyserConfig().refusal(request(token_accounts=2), "no_cuckoo")


def test_a_match_that_is_left_out_is_missing_only_from_account_filters():
    wanted = {"account_include": [SHOP], "token_accounts": ALL}
    assert matched(wanted, unmatched={BLOCK.transactions[1].signature}) == [0, 2]
    assert matched(wanted, unmatched_rate=1) == []
    assert matched({"vote": False}, unmatched_rate=1) == [0, 1, 2, 3]
