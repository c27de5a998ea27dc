"""Whatever happens on a chain of the real programs, the books have the node's own figures.

WALK_SEED and WALK_STEPS choose another walk, or a longer one.
"""

import os
from collections import Counter

import pytest

from tests.support.serving import get
from tests.support.solana_market import HAPPENINGS
from tests.support.svm_rig import Rig

pytestmark = pytest.mark.long

SEED, STEPS = int(os.environ.get("WALK_SEED", 1)), int(os.environ.get("WALK_STEPS", 12))


def some_blocks(rig):
    """Confirmed ones. The reconciler may read balances at any of them."""
    random = rig.market.random
    for _ in range(random.randint(1, 2)):
        for _ in range(random.randint(1, 4)):
            rig.market.happen()
        rig.block(final=False, skipped=random.choice([0, 0, 2]))
        if random.random() < 0.5:
            rig.reconcile(after=2)


def fork(rig):
    market = rig.market
    before = market.credits.copy(), market.mints.copy(), market.happened.copy()
    some_blocks(rig)
    rig.chain.abandon()
    market.credits, market.mints, market.happened = before


def reward(rig):
    shop, lamports = rig.market.random.choice(rig.market.shops), rig.market.random.randint(1, 10**6)
    rig.chain.reward(shop, lamports)
    rig.market.credits[None, str(shop), "SOL"] += lamports
    return lamports


def polled_ids(rig, shop):
    """Of all that a shop which polls would credit."""
    page = {"next_cursor": None}
    while True:
        cursor = {"cursor": page["next_cursor"]} if page["next_cursor"] else {}
        page = get(rig.api, "/api/entries", wallet=str(shop), chain="solana", limit=500, **cursor)
        assert all(row["finalized"] for row in page["data"])
        yield from (
            row["payment"] or row["id"] for row in page["data"] if row["payment"] or row["credit"]
        )
        if not page["next_cursor"]:
            return


@pytest.mark.timeout(300 + 10 * STEPS)
def test_a_random_walk(servers, tmp_path):
    with Rig(servers, tmp_path, SEED) as rig:
        market, rewards = rig.market, Counter()
        shops = [market.new_shop(*market.plain), market.new_shop()]
        rig.block()
        rig.watch(*shops)
        start = last = rig.settle()
        for step in range(STEPS):
            if step % 4 == 1:
                fork(rig)
            if step % 3 == 2:
                rewards[reward(rig)] += 1
            some_blocks(rig)
            slot = rig.settle()

            after = market.random.choice([start, last])
            for shop in shops:
                for asset in ("SOL", *market.mints):
                    rig.assert_books(shop, asset, after, slot)
                ids = [event["data"]["id"] for event in rig.events(shop)]
                assert sorted(ids) == sorted(polled_ids(rig, shop))
            rig.assert_told_once(*shops)
            assert Counter(rig.unexplained(*shops)) == rewards
            last = slot
        assert market.happened.keys() == set(HAPPENINGS)
        assert rig.stack.count("withdrawn_blocks") >= STEPS // 4
