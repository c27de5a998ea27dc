"""Real IDLs and ABIs on recorded blocks give the recorded counts and samples, in their tables."""

import json
from collections import Counter, defaultdict
from decimal import Decimal

import pytest

from prism_decode.decoders.names import snake_case
from tests.support.decoders import add, entry
from tests.support.idls import sample_accounts

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def expected(recorded):
    return json.loads((recorded / "expected/decoded.json").read_text())


@pytest.fixture(scope="module")
def stack(shared_stack, recorded, expected):
    for file, about in (expected["solana"] | expected["evm"]).items():
        document = json.loads((recorded / file).read_text())
        add(shared_stack, name_of(file), document, program=about.get("program"))
    shared_stack.start_pipeline()
    return shared_stack


def name_of(file):
    return snake_case(file.removeprefix("interfaces/").partition(".")[0])


def plain(value):
    """With no difference in how a name or a number is spelt."""
    if isinstance(value, dict):
        return {snake_case(name).replace("_", ""): plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return str(value) if isinstance(value, int | Decimal) and not isinstance(value, bool) else value


def assert_sample(rows, values):
    wanted = plain(values)
    assert wanted in [{name: plain(row)[name] for name in wanted} for row in rows]


def test_solana(stack, recorded, expected):
    slots = {slot for about in expected["solana"].values() for slot in about["blocks"]}
    files = (recorded / "solana/blocks").iterdir()
    stack.run("import", "--wait", *(f for f in files if any(slot in f.name for slot in slots)))
    for file, about in expected["solana"].items():
        name, wanted, found = name_of(file), Counter(), Counter()
        for slot, block in about["blocks"].items():
            for kind, names in block["counts"].items():
                prefix = "call" if kind == "instruction" else "evt"
                for item in (item for item in names if not item.startswith("?")):
                    for fit, count in names[item].get("successful", {}).items():
                        key = f"{prefix}_{snake_case(item)}", int(slot), fit
                        wanted[key] = max(wanted[key], count)  # an event may come both ways
            for sample in (sample for sample in block["samples"] if "values" in sample):
                prefix = "call" if sample["kind"] == "instruction" else "evt"
                query = f"SELECT * FROM {name}.{prefix}_{snake_case(sample['name'])}"
                rows = stack.query(f"{query} WHERE signature = %s", sample["signature"])
                named = sample_accounts(sample, about["program"])
                accounts = {f"account_{n}": key for n, key in named.items()}
                assert_sample(rows, sample["values"] | accounts | {"tx_index": sample["tx_index"]})
        for table in (table for table in entry(stack, name).tables if table.rows):
            rows = stack.query(f"SELECT slot, fit FROM {name}.{table.name}")
            found.update((table.name, row["slot"], row["fit"]) for row in rows)
        assert found == wanted, file


def test_evm(stack, recorded, expected):
    networks = defaultdict(list)
    for path in sorted((recorded / "evm/blocks").iterdir()):
        networks[path.name.rpartition("-")[0]].append(path)
    imports = [
        stack.start("import", "--wait", "--chain-id", chain_id, *paths)
        for chain_id, paths in enumerate(networks.values(), 1)
    ]
    assert [process.wait_exit() for process in imports] == [0] * len(networks)
    for file, about in expected["evm"].items():
        listed = entry(stack, name := name_of(file))
        totals = {f"evt_{snake_case(event)}": n for event, n in about["totals"].items()}
        rows = {table.name: stack.count(f"{name}.{table.name}") for table in listed.tables}
        assert +Counter(rows) == {table: counts["decoded"] for table, counts in totals.items()}
        assert listed.unknown == sum(counts.get("wrong_shape", 0) for counts in totals.values())
        for sample in about["samples"]:
            query = f"SELECT * FROM {name}.evt_{snake_case(sample['event'])}"
            place = sample["tx_hash"], sample["log_index"]
            rows = stack.query(f"{query} WHERE (tx_hash, log_index) = (%s, %s)", *place)
            assert_sample(rows, sample["values"] | {"address": sample["address"]})
    assert not stack.count("dead_letters")
