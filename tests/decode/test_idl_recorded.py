"""Real IDLs on recorded blocks, against what Anchor's own decoders make of them."""

import json
from collections import Counter
from functools import cache

import pytest

from prism_core.pb.pipeline_pb2 import ENCODING_SOLANA_JSON
from prism_decode.decoders.names import snake_case
from prism_decode.idl.dialect import EVENT_TAG
from prism_decode.idl.read import read_idl
from prism_decode.idl.scan import Scanner
from prism_decode.solana.read_json import read_json
from prism_decode.solana.transaction import key_of
from tests.support.idls import sample_accounts, scan_every_encoding
from tests.support.recorded import load
from tests.support.refracting import saved

CASES = [
    ("jupiter-v6.legacy-idl", 254170887),
    ("jupiter-v6.legacy-idl", 361774429),
    ("pump-2025-08.idl", 361774429),
    ("pump-2026-05.idl", 361774429),
    ("raydium-clmm.idl", 254170887),
    ("raydium-clmm.idl", 361774429),
]


@pytest.fixture(scope="module")
def successful(recorded):
    @cache
    def read(slot):
        entries = load(recorded / f"solana/blocks/{slot}.base64.json.gz")["transactions"]
        good = {index: entry for index, entry in enumerate(entries) if not entry["meta"]["err"]}
        return {i: (entry, read_json(json.dumps(entry).encode())) for i, entry in good.items()}

    return read


def document(recorded, name):
    return json.loads((recorded / f"interfaces/{name}.json").read_bytes())


def in_snake_case(value):
    if isinstance(value, dict):
        return {snake_case(key): in_snake_case(item) for key, item in value.items()}
    return [in_snake_case(item) for item in value] if isinstance(value, list) else value


def expected_counts(counts):
    """An event that comes both ways is listed under both, and gives one row."""
    wanted = Counter()
    for kind, names in counts.items():
        for name, outcomes in names.items():
            for fit, count in outcomes.get("successful", {}).items():
                key = ("call" if kind == "instruction" else "evt", name, fit)
                wanted |= {"unknown" if name.startswith("?") else key: count}
    return wanted


def is_sample(hit, layout, sample, program):
    fit, values, rest = hit.reading
    if (layout.name, fit) != (sample["name"], sample["fit"]):
        return False
    if "accounts" in sample:
        named = dict.fromkeys(layout.accounts) | dict(
            zip(layout.accounts, hit.accounts, strict=False)
        )
        extra = len(hit.accounts) - len(layout.accounts)
        if (named, extra) != (sample_accounts(sample, program), sample["remaining_accounts"]):
            return False
    if "values" in sample:
        row = {snake_case(f.name): value for f, value in zip(layout.fields, values, strict=True)}
        return row == in_snake_case(sample["values"]) and len(rest) == sample.get("extra_bytes", 0)
    stopped_at = layout.fields[len(values)].name
    whole = bytes.fromhex(sample["data"])
    return stopped_at == sample.get("in", sample.get("missing_from")) and whole.endswith(rest)


@pytest.mark.parametrize(("name", "slot"), CASES)
def test_every_count_fact_and_sample_in_every_encoding(recorded, successful, tmp_path, name, slot):
    everything = json.loads((recorded / "expected/decoded.json").read_bytes())["solana"]
    assert len(CASES) == sum(len(each["blocks"]) for each in everything.values())
    program = everything[f"interfaces/{name}.json"]["program"]
    expected = everything[f"interfaces/{name}.json"]["blocks"][str(slot)]
    idl = read_idl(document(recorded, name))
    scanner = Scanner([(program, idl), (program, read_idl(json.loads(json.dumps(idl.source))))])

    scanned, counts, facts = {}, Counter(), Counter()
    for index, (entry, tx) in successful(slot).items():
        if not scanner.concerns(tx):
            continue
        if not (found := scan_every_encoding(scanner, saved(tmp_path, entry))):
            continue
        assert found[0] == found[1]
        assert found == scanner.scan(tx, json.dumps(entry).encode(), ENCODING_SOLANA_JSON)
        scanned[index] = hits, unknown, _ = found[0]
        counts += Counter((*idl.layouts[hit.layout][:2], hit.reading.fit) for hit in hits)
        counts += {"unknown": unknown}
        calls = unknown + sum(idl.layouts[hit.layout].kind == "call" for hit in hits)
        top = [call for call in tx.instructions if tx.program(call) == key_of(program)]
        assert not any(call.data.startswith(EVENT_TAG) for call in top)
        facts["successful_instructions"] += calls
        facts["of_them_inner"] += calls - len(top)
        loaded = {key for keys in entry["meta"]["loadedAddresses"].values() for key in keys}
        facts["of_them_using_lookup_table"] += sum(
            not loaded.isdisjoint([program, *hit.accounts]) for hit in hits if hit.accounts
        ) + (unknown if loaded else 0)

    assert counts == expected_counts(expected["counts"])
    assert dict(facts) == {fact: expected["facts"][fact] for fact in facts}
    cut = [index for index, found in scanned.items() if found.logs_cut]
    assert cut == expected["facts"]["transactions_with_truncated_logs"]
    for sample in expected["samples"]:
        hits, unknown, _ = scanned[sample["tx_index"]]
        if sample["fit"] == "unknown_discriminator":
            assert unknown == 1
        else:
            assert any(is_sample(hit, idl.layouts[hit.layout], sample, program) for hit in hits), (
                sample
            )


def test_recorded_truncated_logs_are_noticed(recorded, successful, tmp_path):
    zeta = "ZETAxsqBRek56DhiGXrn75yj2NHU3aYUnxvHXpkf3aD"
    scanner = Scanner([(zeta, read_idl(document(recorded, "raydium-clmm.idl")))])
    cut = [
        index
        for index, (entry, tx) in successful(254170887).items()
        if scanner.concerns(tx) and scan_every_encoding(scanner, saved(tmp_path, entry))[0].logs_cut
    ]
    assert cut == [229, 440]


@pytest.mark.parametrize("name", sorted(dict(CASES)))
def test_a_source_is_small_and_stays_as_it_is(recorded, name):
    whole = document(recorded, name)
    idl = read_idl(whole)
    assert read_idl(idl.source) == idl
    assert len(json.dumps(idl.source)) < len(json.dumps(whole)) * 0.7
    assert not any(f'"{key}"' in json.dumps(idl.source) for key in ("docs", "errors", "pda"))
