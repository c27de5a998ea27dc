"""`prism export entries`."""

import csv
import json
from datetime import UTC, datetime, timedelta

import pyarrow.parquet
import pytest

from prism_core.errors import PrismError
from prism_domain.ledger.entry import Entry
from prism_ops.export.run import export, summary
from prism_ops.export.selection import Request
from tests.support.evm_blocks import ANN, SHOP, sent
from tests.support.published import EVM, ORDER

pytestmark = pytest.mark.long

HUGE = 2**200 + 1


def test_a_wallet_s_period_is_exact_in_both_formats_and_says_how_far_it_is_proven(shop, tmp_path):
    stack, wallet, times = shop.stack, shop.wallet, {}
    shop.settle(shop.block())
    shop.observe(wallet)
    for slot in range(101, 105):
        shop.pay(slot, f"=order {slot}")
        times[slot] = datetime.fromtimestamp(shop.last.block_time, UTC)
        if slot == 103:
            shop.observe(wallet)
        for _ in range(4 * (slot == 104)):
            shop.settle(shop.block())
    shop.mine(sent("paid", SHOP, HUGE))
    stack.query("UPDATE entries SET change = -change WHERE chain_id = %s", EVM)

    def run(suffix=".parquet", table="entries", **options):
        record = export(stack.settings, Request(table, **options), path := tmp_path / f"x{suffix}")
        if suffix == ".csv":
            return record, list(csv.DictReader(path.read_text().splitlines()))
        return record, pyarrow.parquet.read_table(path).to_pylist()

    record, rows = run()
    assert rows[0].keys() == Entry.model_fields.keys() and "complete" not in record
    assert [row["change"] for row in rows] == ["101", "102", "103", "104", str(-HUGE)]
    assert (rows[0]["memos"], rows[0]["references"]) == (["=order 101"], [ORDER])
    _, (first, *_, last) = run(".csv")
    assert (json.loads(first["memos"]), last["change"]) == (["=order 101"], str(-HUGE))
    assert [row["counterparty"] for row in run(chain_id=EVM)[1]] == [ANN]

    def claim(record):
        return tuple(record[name] for name in ("from", "to", "complete", "reconciled", "rows"))

    assert claim(run(wallet=wallet, first=102, last=103)[0]) == (102, 103, True, True, 2)
    record, _ = run(wallet=wallet)
    assert claim(record) == (100, 108, True, False, 4)
    assert "only from 100 to 103" in summary(record, tmp_path)[1]
    record, rows = run(wallet=wallet, since=times[103], until=times[104] + timedelta(seconds=1))
    assert record["complete"] and [row["height"] for row in rows] == [103, 104]
    for unknown in ({"since": times[101] - timedelta(1)}, {"until": times[104] + timedelta(1)}):
        assert claim(run(wallet=wallet, **unknown)[0])[2:] == (False, False, 4)
    assert claim(run(wallet=ORDER)[0]) == (None, None, False, False, 0)

    for options, cause in [
        ({"table": "memos", "wallet": wallet}, "for entries alone"),
        ({"wallet": wallet, "chain_id": EVM}, "no address of evm-7"),
        ({"first": 1}, "--chain-id: give one that is indexed: 0, 7"),
        ({"since": times[104], "until": times[101]}, "--until must not be before"),
    ]:
        with pytest.raises(PrismError, match=cause):
            run(**options)
    asked = ("export", "entries", "--out", tmp_path / "x.csv", "--wallet", SHOP)
    assert "Wrote 1 rows of entries" in stack.run(*asked, "--until", "2100-01-01")
    assert "--since: must be ISO 8601" in stack.run(*asked, "--since", "soon", expect=1)
