"""The judgement of finality, on chains of each pace."""

import pytest

from prism_core.family import EVM_FAMILY, SOLANA_FAMILY
from prism_domain.status.finality_pace import FinalityPace, Heights

HOUR, BEGAN = 3600, 1_800_000_000


def first_problem(seconds, tip, finalized, step=4, solana=False, awaited=False):
    """When it shows, and its words. `tip` and `finalized` are functions of the time."""
    pace = FinalityPace()
    for at in range(0, seconds, step):
        pace = pace.after(Heights(tip(at), finalized(at), finalized(at), False), BEGAN + at)
        if problem := pace.problem(BEGAN + at, SOLANA_FAMILY if solana else EVM_FAMILY, awaited):
            return at, problem
    return None


def chain(block_seconds, lag, moves):
    """At each of the times `moves`, finality jumps to `lag` seconds behind the tip."""

    def tip(at):
        return int(10**7 + at / block_seconds)

    return tip, lambda at: tip(max(move for move in moves if move <= at) - lag)


ETHEREUM = (12, 768, range(-380, 5 * HOUR, 384))
ZKSYNC = (1, 3 * HOUR, [0, 384, 768, *range(2 * HOUR, 20 * HOUR, 2 * HOUR)])
LINEA = (2, 2 * HOUR, [-60, *(h * HOUR for h in (3, 4, 10, 11, 20))])
FAST = (0.5, 2, range(HOUR))


@pytest.mark.parametrize(
    ("kind", "earliest", "latest"),
    [
        (ETHEREUM, 20 * 60, 45 * 60),
        (ZKSYNC, 5 * HOUR, 11 * HOUR),
        (LINEA, 11 * HOUR, 24 * HOUR),
        (FAST, 55, 70),
    ],
)
def test_an_evm_chain_is_a_problem_only_well_after_its_last_move(kind, earliest, latest):
    last = kind[2][-1]
    at, problem = first_problem(last + latest, *chain(*kind), step=4 if latest < HOUR else 20)
    assert at > last + earliest
    assert problem.startswith("finality has stopped")


def test_solana_gets_a_minute_even_if_it_never_named_a_finalized_slot():
    assert first_problem(90, *chain(0.4, 13, [0]), solana=True)[0] == 64
    assert first_problem(90, lambda at: at, lambda _: None, solana=True)[0] == 64


def test_a_node_that_is_stuck_from_the_start_is_noticed():
    assert first_problem(2 * HOUR, *chain(12, 768, [0]))[0] == pytest.approx(HOUR, abs=30)


def test_a_quiet_chain_whose_finality_comes_with_its_blocks_is_no_problem():
    def tip(at):
        return at // HOUR

    assert not first_problem(100 * HOUR, tip, lambda at: max(tip(at - 60) - 64, 0), step=60)


def test_a_missing_tag_is_a_problem_only_while_a_webhook_waits():
    assert not first_problem(3 * HOUR, lambda at: at, lambda _: None)
    at, problem = first_problem(60, lambda _: 5, lambda _: None, awaited=True)
    assert (at, "no `finalized` tag" in problem) == (16, True)


@pytest.mark.parametrize(("follows", "problems"), [(False, 4), (True, 0)])
def test_tables_that_do_not_follow_the_node_are_a_problem_within_seconds(follows, problems):
    pace, found = FinalityPace(), []
    for at in range(20):
        pace = pace.after(Heights(9000 + at, 100 + at, 50 + at * follows, True), BEGAN + at)
        found += filter(None, [pace.problem(BEGAN + at, EVM_FAMILY, awaited=False)])
    assert len(found) == problems
    assert all("final only through 50" in problem for problem in found)
