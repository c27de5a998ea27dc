"""A decoder whose contracts another's rows name, in whichever order the blocks come."""

import pytest

from prism_core.errors import PrismError
from prism_dev.simulator.evm.node import SimulatedEvmNode
from prism_domain.coverage.spans import Span
from prism_domain.decoders import children
from prism_domain.decoders.proving import settle
from prism_domain.retention.drop import drop_range
from prism_domain.store.partitions import Range
from prism_history.decoders import from_logs
from prism_ops.decoders.comparing import Comparison
from tests.support.contracts import FACTORY, MADE, PAID, contract, made, paid

A, B, STRANGER = map(contract, (1, 2, 3))


def add_both(case, **options):
    case.add("maker", MADE, addresses=[FACTORY], **options)
    case.add("kids", PAID, factory=f"{case.name('maker')}.evt_made.child", **options)


def node_of(case, tip):
    return SimulatedEvmNode(case.chain, lambda: tip + 8, chain_id=case.chain_id)


@pytest.mark.parametrize("batches", [[(1, 2, 3)], [(1,), (2,), (3,)]], ids=["at once", "singly"])
def test_a_child_counts_from_the_block_that_made_it(contracts, batches):
    case = contracts
    case.chain.logs = {
        1: [paid(1, A), made(A), paid(2, B), made(STRANGER, by=STRANGER)],
        2: [paid(3, STRANGER), made(B), paid(4, B)],
        3: [paid(5, A), paid(6, B)],
    }
    case.begin(1)
    add_both(case)
    for numbers in batches:
        case.ingest(*numbers)
    assert (case.amounts("kids"), case.range("kids")) == ([1, 4, 5, 6], (1, 3))
    factory = case.entry("kids").factory
    assert (factory.children, factory.children_from) == (2, 1)
    assert Comparison(case.store, case.chain_id).differences(case.raw(2), None) == []


def test_a_block_that_came_before_its_childs_birth_is_not_claimed_until_it_comes_again(contracts):
    case = contracts
    case.chain.logs = {2: [made(A)], 3: [paid(1, A)]}
    case.begin(1)
    add_both(case)
    for number in (1, 3, 2):
        case.ingest(number)
    assert (case.range("maker", "evt_made"), case.range("kids")) == ((1, 3), (1, 2))
    case.ingest(3)
    assert (case.amounts("kids"), case.range("kids")) == ([1], (1, 3))


def test_a_reorg_unmakes_a_child(contracts):
    case = contracts
    case.chain.logs = {1: [made(A)], 2: [made(B), paid(1, B)]}
    case.begin(1)
    add_both(case)
    case.ingest(1, 2)
    case.withdraw(2, revision=1)
    case.chain.fork, case.chain.logs[2] = 2, [paid(2, B), paid(3, A)]
    case.ingest(2, revision=2)
    assert (case.amounts("kids"), case.range("kids")) == ([3], (1, 2))
    assert case.entry("kids").factory.children == 1


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_search_clears_what_an_unmade_child_gave_on_the_new_chain(contracts):
    case = contracts
    case.chain.logs = {1: [made(A)], 2: [made(B)]}
    case.begin(1)
    add_both(case)
    case.ingest(1, 2)
    case.chain.fork, case.chain.logs = 2, {1: [made(A)], 3: [paid(1, B)], 4: [paid(2, A)]}
    case.ingest(3, 4)
    case.ingest(2, revision=1)
    assert case.range("kids") == (1, 2)
    with node_of(case, 4) as node:
        case.fill("kids", node, spans=[Span(3, 4)])
    assert (case.amounts("kids"), case.range("kids")) == ([2], (1, 4))


def test_its_range_never_passes_its_parents(contracts):
    case = contracts
    case.chain.logs = {3: [made(A)], 12: [made(B)], 15: [paid(1, A)], 20: [paid(2, A), paid(3, B)]}
    case.begin(20)
    case.ingest(20)
    add_both(case, history_from=10)
    case.ingest(21)
    assert case.range("kids") == (None, None)
    assert case.entry("kids").history[0].state == "waiting"
    with node_of(case, 21) as node:
        case.fill("maker", node)
        case.fill("kids", node)
        assert (case.amounts("kids"), case.range("kids")) == ([3], (10, 21))
        assert case.entry("kids").factory.children_from == 10

        case.add("maker", MADE, history_from=1)
        assert case.range("kids") == (None, None)
        case.fill("maker", node)
        assert case.range("kids") == (None, None)  # A is new to it
        case.fill("kids", node)
    assert (case.amounts("kids"), case.range("kids")) == ([1, 2, 3], (10, 21))
    case.stack.query(f"DELETE FROM {case.name('maker')}.evt_made WHERE block_number = 12")
    assert case.range("kids") == (10, 11)


@pytest.mark.parametrize(
    "by_address",
    [1000, pytest.param(1, marks=[pytest.mark.long, pytest.mark.outside_ci])],
    ids=["few children", "many"],
)
def test_a_search_made_for_other_children_counts_for_nothing(contracts, monkeypatch, by_address):
    monkeypatch.setattr(from_logs, "MAX_CHOICES", by_address)
    case = contracts
    case.chain.logs = {3: [made(A)], 11: [made(B), made(contract(4))]}
    case.chain.logs[15] = [paid(1, A), paid(2, B), paid(3, STRANGER)]
    case.begin(20)
    case.ingest(20)
    add_both(case, history_from=10)
    with node_of(case, 20) as node:
        case.fill("maker", node)
        case.fill("kids", node)
        late = [part for part in case.published if part.decoders[0].HasField("children_mark")]
        assert {rows.address for part in late for rows in part.rows} == {B}
        case.add("maker", MADE, history_from=1)
        case.fill("maker", node)
        case.write(late)
        assert case.range("kids") == (None, None)
        case.fill("kids", node)
    assert (case.amounts("kids"), case.range("kids")) == ([1, 2], (10, 20))


@pytest.mark.long
@pytest.mark.outside_ci
def test_children_are_taken_from_earlier_rows_in_steps_and_outlast_those(contracts, monkeypatch):
    monkeypatch.setattr(children, "_ROWS_AT_ONCE", 1)
    case = contracts
    case.chain.logs = {n: [made(contract(n))] for n in range(1, 8)}
    case.chain.logs[12] = [paid(n, contract(n)) for n in range(1, 9)]
    case.begin(1)
    case.add("maker", MADE, addresses=[FACTORY])
    case.ingest(*range(1, 11))
    case.add("kids", PAID, factory=f"{case.name('maker')}.Made.child")
    case.ingest(11)
    assert case.range("kids") == (None, None)
    while settle(case.store.connection):
        pass
    drop_range(case.store.connection, Range(case.chain_id, 0, 10))
    case.ingest(12)
    assert (case.amounts("kids"), case.range("kids")) == (list(range(1, 8)), (12, 12))


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_child_can_be_a_factory(contracts):
    case = contracts
    case.chain.logs = {1: [paid(1, B), made(B, by=A), made(A), paid(2, A)]}
    case.begin(1)
    case.add("maker", MADE, addresses=[FACTORY])
    case.add("middle", MADE, factory=f"{case.name('maker')}.evt_made.child")
    case.add("kids", PAID, factory=f"{case.name('middle')}.evt_made.child")
    case.ingest(1)
    assert (case.amounts("kids"), case.range("kids")) == ([1], (1, 1))


def test_what_cannot_work_is_refused_with_its_cause(contracts):
    case = contracts
    maker, source = case.name("maker"), f"{case.name('maker')}.evt_made.child"
    case.add("maker", f"{MADE}\n{PAID}")
    for options, cause in [
        ({"factory": maker}, "is not DECODER.TABLE.COLUMN"),
        ({"factory": "nobody.evt_made.child"}, "there is no decoder"),
        ({"factory": f"{maker}.evt_other.child"}, "it has evt_made, evt_paid"),
        ({"factory": f"{maker}.evt_paid.amount"}, "choose from address"),
        ({"factory": source, "addresses": [A]}, "takes no --address"),
        ({"factory": source, "history_from": 5}, f"first add {maker} with --from 5"),
    ]:
        with pytest.raises(PrismError, match=cause):
            case.add("kids", PAID, **options)
    body = {"name": case.name("kids"), "file": PAID, "factory": source}
    assert case.http.post("/api/decoders", json=body).status_code == 200
    assert case.add("kids", f"{PAID}\n{MADE}").plan.factory.column == "child"
    with pytest.raises(PrismError, match=f"takes its contracts from {source}; to change"):
        case.add("kids", PAID, factory=f"{maker}.evt_made.address")
    with pytest.raises(PrismError, match="has no factory"):
        case.add("maker", MADE, factory=source)
    with pytest.raises(PrismError, match=f"remove {case.name('kids')} first"):
        case.add("maker", PAID)
    assert "would get no more" in case.http.delete(f"/api/decoders/{maker}").json()["error"]
