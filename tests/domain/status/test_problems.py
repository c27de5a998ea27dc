"""What the status makes of the services' reports."""

import pytest

from prism_core import topics
from prism_domain.status.condition import conditions

EVERY = [topic.label for topic in topics.TOPICS]
ACTIVE = {"name": "RPC_WS_ENDPOINT", "server": "ws://a", "state": "active", "tip": "100"}
WELL = {
    ("writer", -1): (1, {"topics": EVERY, "hearing": 60}),
    ("refractor", -1): (1, {}),
    ("ingest", 0): (1, {"published": "100", "sources": [ACTIVE]}),
}


def judged(changes=None, chains=({},)):
    heard = [[*key[:2], *said] for key, said in (WELL | (changes or {})).items() if said]
    plain = {"chain_id": 0, "ingested": True, "indexed_slot": 100, "complete_through": 100}
    plain |= {"age": 0.4, "gaps": [], "dead_letters": 0, "on_replica": False, "reports": heard}
    plain |= {"uptime": 1000, "needs_notifier": False, "needs_history": False, "backlog": {}}
    plain |= {"now": 1000, "finality": {}, "evm_finality_awaited": False, "retention_hold": None}
    plain |= {"invoiced_chains": [], "reorged_from": None, "awaits_balances": False}
    return conditions([plain | chain for chain in chains])


def test_with_every_stage_heard_and_the_tables_level_it_is_healthy():
    source = ACTIVE | {"tip": 100, "problem": None}
    assert judged() == {
        0: {"healthy": True, "problems": [], "age_seconds": 0.4, "sources": [source]}
    }


@pytest.mark.parametrize(
    ("key", "said", "problem"),
    [
        (("writer", -1), None, "the writer has stopped: it has never reported"),
        (
            ("writer", -1),
            (11, {"hearing": 60}),
            "the writer has stopped: it last reported 11 s ago",
        ),
        (("writer", -1), (1, {"problems": ["Kafka has stopped: x"]}), "Kafka has stopped: x"),
        (("writer", -1), (1, {}), "not known yet: the writer has just started"),
        (
            ("writer", -1),
            (1, {"hearing": 9, "topics": [label for label in EVERY if label != topics.MEMO.label]}),
            f"the writer has stopped for {topics.MEMO.label}: none reads them",
        ),
        (("refractor", -1), (12, {}), "the refractor has stopped: it last reported 12 s ago"),
        (("refractor", -1), (1, {"held": ["solana"]}), "the refractor has stopped this chain"),
        (
            ("ingest", 0),
            (40, {"problems": ["x"]}),
            "ingest has stopped: it last reported 40 s ago; ",
        ),
        (("ingest", 0), (1, {"problems": ["the source has stopped"]}), "the source has stopped"),
        (("ingest", 0), (1, {"starting": True}), "not known yet: ingest"),
        (("ingest", 0), (1, {"published": "101"}), "the writer is behind"),
        (("machine", -1), (1, {"problems": ["the disk"]}), "the disk"),
        (("notifier", -1), (11, {}), "the notifier has stopped: it last reported 11 s ago"),
        (("notifier", -1), (1, {"problems": ["the notifier is stuck"]}), "the notifier is stuck"),
        (("history", 0), (11, {}), "history has stopped: it last reported 11 s ago"),
        (("reconciler", 0), (11, {}), "the reconciler has stopped: it last reported 11 s ago"),
        (("reconciler", 0), (1, {"problems": ["the reconciler gets no"]}), "the reconciler gets"),
        (("ingest", 0), (1, {"starting": True, "published": "101"}), "not known yet: ingest has j"),
    ],
)
def test_the_stage_that_stopped_is_named_and_no_other(key, said, problem):
    found = judged({key: said})[0]
    assert (found["healthy"], len(found["problems"])) == (False, 1)
    assert found["problems"][0].startswith(problem)


@pytest.mark.parametrize(("stage", "chain_id"), [("notifier", -1), ("history", 0)])
def test_a_service_that_does_not_run_is_a_problem_once_something_waits_for_it(stage, chain_id):
    needed = [{f"needs_{stage}": True}]
    (problem,) = judged(chains=needed)[0]["problems"]
    assert problem.endswith(f"{stage} has stopped: it has never reported")
    assert judged({(stage, chain_id): (1, {})}, needed)[0]["healthy"]


@pytest.mark.parametrize("heard", [True, False])
@pytest.mark.parametrize("watched", [True, False])
def test_a_reconciler_that_was_stopped_in_order_counts_while_a_wallet_is_watched(heard, watched):
    chains = [{"backlog": {"heard": heard, "watched": watched}}]
    assert judged(chains=chains)[0]["healthy"] is not (heard and watched)
    assert judged({("reconciler", 0): (1, {})}, chains)[0]["healthy"]


def test_a_balance_that_stays_unchecked_is_a_problem_whatever_the_reconciler_says():
    def problems(since, heard=True, **chain):
        said = {("reconciler", 0): (1, {})} if heard else {}
        return judged(said, [{"backlog": {"heard": heard, "since": since}, **chain}])[0]["problems"]

    assert problems(401) == []
    assert problems(399)[0].startswith("the reconciler is behind")
    assert problems(399, heard=False)[0].startswith("the reconciler is missing")


def test_what_was_said_before_a_power_cut_does_not_count_after_it():
    assert judged(chains=[{"uptime": 0.5}])[0]["problems"] == [
        "not known yet: the writer has just started"
    ]
    restarted = {("writer", -1): (0, {"topics": EVERY, "hearing": 1})}
    before = {("ingest", 0): (8, WELL["ingest", 0][1])}
    assert judged(restarted | before)[0]["problems"] == [
        "not known yet: ingest has yet to be heard"
    ]
    assert judged({("ingest", 0): (1, {"starting": True, "published": "100"})})[0]["healthy"]


def test_a_stage_is_not_blamed_for_the_silence_of_the_writer_that_passes_its_reports_on():
    frozen = {("writer", -1): (8, WELL["writer", -1][1]), ("ingest", 0): (10.1, {})}
    assert judged(frozen)[0]["problems"] == ["the writer has stopped: it last reported 8 s ago"]


@pytest.mark.parametrize("chain", [{"age": 31}, {"gaps": [{}]}, {"dead_letters": 1}])
def test_an_old_or_broken_range_is_not_healthy_whatever_the_stages_say(chain):
    assert not judged(chains=[chain])[0]["healthy"]


def test_one_ingest_that_works_is_enough_and_a_silent_one_lists_no_source():
    assert judged({("ingest", 0, "another"): (0, {"problems": ["down"]})})[0]["healthy"]
    assert judged({("ingest", 0): (11, {"sources": [ACTIVE]})})[0]["sources"] == []


def test_each_chain_has_its_own_health_until_it_is_retired():
    chains = [{}, {"chain_id": 1}]
    assert [found["healthy"] for found in judged(chains=chains).values()] == [True, False]
    assert judged({("retired", 1): (999, {})}, chains)[1]["healthy"]


def test_the_top_of_the_status_never_passes_for_well_while_nothing_is_indexed():
    idle = {"ingested": False, "indexed_slot": None, "complete_through": None, "age": None}
    silent, imported = {("ingest", 0): None}, {"ingested": False}
    assert judged(silent, [idle])[0]["problems"] == ["ingest has stopped: it has never reported"]
    assert not judged(silent, [idle, {"chain_id": 1}])[0]["healthy"]
    assert judged(silent | {("ingest", 1): (1, {})}, [idle, {"chain_id": 1}])[0]["healthy"]
    assert judged(silent, [imported])[0]["healthy"]
    assert not judged({("ingest", -1): (1, {"problems": ["no EVM endpoint"]})})[0]["healthy"]


def test_finality_that_has_stopped_is_a_problem_of_its_chain():
    found = judged(chains=[{"finality": {"finalized": 68, "still": 120}}])[0]
    assert (found["healthy"], found["problems"][0][:20]) == (False, "finality has stopped")


def test_an_unfinished_invoice_needs_the_notifier_and_its_own_chains_reconciler_and_finality():
    def problems(invoiced, *running):
        said = {key: (1, {}) for key in [("ingest", 1), *running]}
        evm = {"chain_id": 1, "finality": {"untold_since": 900}}
        evm["evm_finality_awaited"] = 1 in invoiced
        found = judged(said, [chain | {"invoiced_chains": invoiced} for chain in ({}, evm)])
        return [[each.partition(":")[0] for each in found[n]["problems"]] for n in (0, 1)]

    notifier, reconciler = "the notifier has stopped", "the reconciler has stopped"
    assert problems([]) == [[], []]
    assert problems([0]) == [[notifier, reconciler], [notifier]]
    assert problems([1], ("notifier", -1)) == [[], [reconciler, "finality is missing"]]
    assert problems([0], ("notifier", -1), ("reconciler", 0)) == [[], []]
