"""A release's services are replaced one by one, each while both chains are in a fork."""

import pytest

from prism_ops.migrate import migrate
from tests.release import replies
from tests.release.chains import A, B, C, Chains
from tests.support.releases import RELEASES, Release
from tests.support.stack import Stack

pytestmark = pytest.mark.timeout(900)

# Between them, these pass through every mix of old and new. Both APIs serve throughout.
ORDERS = ["ingest refractor writer", "refractor writer ingest", "writer ingest refractor"]
CASES = [*((RELEASES[0], order) for order in ORDERS), (RELEASES[1], ORDERS[2])]


class ReleasedStack(Stack):
    def __init__(self, release, *args, **env):
        super().__init__(*args, **env)
        self._release = release

    def __enter__(self):
        self.run("migrate", program=self._release.prism)
        return self


@pytest.mark.parametrize(("commit", "order"), CASES, ids=lambda text: text[:7])
def test_a_rolling_upgrade_loses_nothing(commit, servers, tmp_path, order):
    release = Release(commit)
    with (
        Chains().served() as chains,
        ReleasedStack(
            release, servers, tmp_path, WATCH_ADDRESSES=f"{A},{B}", **chains.env("grpc")
        ) as stack,
    ):
        old = {name: stack.start(name, program=release.prism) for name in [*order.split(), "api"]}
        chains.wait_complete(stack)
        migrate(stack.settings)
        api = stack.start("api").wait_ready().http

        for name in order.split():
            if name != "ingest":  # a chain has one, where the others share their partitions
                stack.start(name).wait_ready()
            chains.fork(stack)
            for each in (old["api"].http, api):
                assert_orphans_are_not_final(each, chains)
            assert old[name].stop() == 0, old[name].output
            chains.advance(chains.node.tip + 4, chains.evm_tip + 4)
            if name == "ingest":
                stack.start(name).wait_ready()
            chains.finalize(chains.node.tip - 1, chains.evm_tip - 2)
            chains.wait_complete(stack)
            chains.assert_stored(stack, lambda _: (A, B))
            assert replies.claim(api, C) == (None, None)

        chains.advance(chains.node.tip + 2, chains.evm_tip + 2)
        chains.finalize(chains.node.tip - 1, chains.evm_tip - 2)
        chains.wait_complete(stack)
        chains.assert_stored(stack, lambda _: (A, B))
        for each in (old["api"].http, api):
            replies.wait_final(each, chains)
        assert replies.claim(api, A)[1] == chains.node.tip
        assert stack.count("dead_letters") == stack.count("lost_offsets") == 0


def assert_orphans_are_not_final(api, chains):
    slot, number = (orphans[-1][0] for orphans in chains.orphans.values())
    assert {row["finalized"] for row in api.get(f"/api/slots/{slot}").json()} == {False}
    assert api.get(f"{replies.EVM}/blocks/{number}").json()["finalized"] is False
