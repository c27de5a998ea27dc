"""`prism export`, read back with DuckDB and pandas."""

import csv
import json
import signal
from decimal import Decimal

import duckdb
import msgspec
import pandas
import psycopg
import pyarrow.parquet
import pytest

from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import ControlRecord, WatchChange
from prism_decode.projections import PROJECTIONS
from prism_decode.rules import Rules
from prism_dev.simulator.build import make_block, memo, transaction
from prism_dev.simulator.evm.chain import EvmChain
from prism_domain.retention.limits import retain
from prism_domain.store.store import Store
from prism_domain.watchlist.rule_rows import write_rule
from prism_nodes.evm_json import read_saved_block
from prism_ops.export import snapshot
from prism_ops.export.run import export
from prism_ops.export.selection import Request
from prism_ops.migrate import upgrade_tables
from prism_runtime.postgres.connection import connect
from tests.support.storing import (
    PAYER,
    SHOP,
    begin,
    busy_block,
    decoded,
    finalize,
    records_of,
    through,
)
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

FORMATS = pytest.mark.parametrize("suffix", [".csv", ".parquet"])
MEMOS = ["=1+1", "'=1+1", "'", "@a", "-1", "\t=1", 'a,"b"\r\n=c', "é\\N", "NA", b"\xff\0=", b"\0"]
AMOUNTS = [2**256 - 1, 2**64 + 1, 2**53 + 1, 0]
EVM, FINAL = EvmChain(1, 90, 1000, 2), 17


def fill(stack, store, slots, **options):
    blocks = [r for slot in slots for r in records_of(stack, busy_block(slot), **options)]
    return through(stack, store, blocks)


@pytest.fixture(scope="module")
def stored(shared_stack):
    """Slots 10 to 19, of which the first has odd memos; blocks 1 to 8 of chain 7; two wallets."""
    stack = shared_stack
    with connect(stack.settings) as connection:
        store = Store(connection, 5)
        begin(store, 10, 19)
        odd = make_block(10, [transaction(memo(text)) for text in MEMOS])
        through(stack, store, records_of(stack, odd))
        assert fill(stack, store, range(11, 20)) == 19
        for number in range(1, 9):
            block, receipts = EVM.mined(number, False)
            saved = msgspec.json.encode({"block": block, "receipts": receipts})
            through(stack, store, decoded(stack, read_saved_block(saved, 7)))
        finalize(store, FINAL, make_block(FINAL).blockhash)
        finalize(store, 8, EVM.hash_of(8), 7)
        through(stack, store)
        change = WatchChange(addresses=[SHOP, "0x" + "ab" * 20], labels={0: "=till"})
        write_rule(connection, 1, ControlRecord(watch=change))
    return stack


@pytest.fixture
def out(stored, tmp_path):
    def run(table, suffix=".parquet", **options):
        path = tmp_path / f"{table}{suffix}"
        return path, export(stored.settings, Request(table, **options), path)

    return run


def record_of(path):
    if path.suffix == ".csv":
        return json.loads(path.with_suffix(".csv.json").read_text())
    ((text,),) = duckdb.execute(
        "SELECT decode(value) FROM parquet_kv_metadata(?) WHERE key = 'prism'", [str(path)]
    ).fetchall()
    return json.loads(text)


def in_duckdb(path):
    """As docs/export.md says."""
    if path.suffix == ".parquet":
        return duckdb.read_parquet(str(path))
    columns = record_of(path)["columns"]
    return duckdb.read_csv(str(path), columns=columns, header=True, allow_quoted_nulls=False)


def in_pandas(path):
    if path.suffix == ".parquet":
        return pandas.read_parquet(path)
    return pandas.read_csv(path, dtype=str, keep_default_na=False)


def claim(record):
    return tuple(record[key] for key in ("from", "to", "complete", "complete_through", "scope"))


@FORMATS
def test_every_table_has_all_its_rows_and_the_types_that_it_records(stored, out, suffix):
    for projection in PROJECTIONS:
        path, record = out(projection.table, suffix, final_only=False)
        read = in_duckdb(path)
        assert set(read.columns) == {*projection.columns, "finalized"}
        types = {name: duckdb.sqltype(kind) for name, kind in record["columns"].items()}
        assert dict(zip(read.columns, read.types, strict=True)) == types
        assert len(read.to_arrow_table()) == record["rows"] == stored.count(projection.table)
        assert record_of(path).items() <= record.items()
        final = len(read.filter("finalized"))
        assert out(projection.table, suffix)[1]["rows"] == final


@FORMATS
def test_money_comes_back_exact_from_duckdb_and_pandas(stored, out, suffix):
    for number, amount in enumerate([*AMOUNTS, None], 1):
        change = (
            "UPDATE evm_blocks SET base_fee_per_gas = %s, gas_used = %s WHERE block_number = %s"
        )
        stored.query(change, amount, 2**64 - number, number)
    path, _ = out("blocks", suffix, chain_id=7, last=5)
    exact = [*map(str, AMOUNTS), None], [2**64 - number for number in range(1, 6)]
    fees, gas = zip(*in_duckdb(path).select("base_fee_per_gas, gas_used").fetchall(), strict=True)
    assert (list(fees), list(gas)) == exact
    frame = in_pandas(path)
    assert list(map(int, frame.base_fee_per_gas[:4])) == AMOUNTS
    assert list(map(int, frame.gas_used)) == exact[1]
    path, _ = out("large_transfers", suffix, first=11, last=11)
    ((amount, lamports),) = in_duckdb(path).select("amount, lamports").fetchall()
    assert amount == Decimal(lamports).scaleb(-9) > 1


def test_no_cell_is_a_formula_and_each_memo_has_its_exact_bytes(out):
    sent = [text if isinstance(text, bytes) else text.encode() for text in MEMOS]
    path, _ = out("memo", ".csv", last=10)
    with path.open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row if not cell[1:].isdigit()]
    assert "'=1+1" in cells and not [cell for cell in cells if cell.startswith(tuple("=+-@\t\r"))]
    found = in_duckdb(path).select("memo, memo_bytes").fetchall()
    assert [bytes.fromhex(h) if h else m.removeprefix("'").encode() for m, h in found] == sent
    assert found[4] == ("'-1", None) and found[-1] == ("", "00")
    frame = in_pandas(out("memos", last=10)[0])
    assert [b or m.encode() for m, b in zip(frame.memo, frame.memo_bytes, strict=True)] == sent


def test_the_watch_list_has_its_labels(out):
    path, record = out("watch", ".csv")
    assert (record["rows"], record["rules_version"]) == (2, 1)
    assert in_duckdb(path).select("label, chain_id").fetchall() == [("'=till", 0), (None, None)]
    assert list(in_pandas(out("watched_addresses", chain_id=0)[0]).label) == ["=till"]
    assert out("watch", chain_id=7)[1]["rows"] == 1


def test_only_final_rows_are_written_and_only_a_whole_range_is_called_complete(stored, out):
    def slots(table, **options):
        return sorted(set(in_pandas(out(table, **options)[0]).slot))

    assert slots("transactions") == list(range(10, FINAL + 1))
    assert claim(out("memos")[1]) == (10, FINAL, True, FINAL, "all")
    assert claim(out("blocks", first=12, last=14)[1]) == (12, 14, True, 14, "all")
    assert claim(out("memos", last=19)[1]) == (10, 19, False, FINAL, "all")
    assert claim(out("memos", final_only=False)[1]) == (10, 19, True, 19, "all")
    assert claim(out("memos", first=5, last=12)[1]) == (5, 12, False, 12, "all")
    assert claim(out("memos", first=1, last=5)[1]) == (1, 5, False, None, "unknown")
    assert claim(out("memos", first=18)[1]) == (18, None, False, None, "unknown")
    # Its latest transaction is not final, so the payer is missing from a range that it paid in.
    path, record = out("accounts")
    assert (PAYER in set(in_pandas(path).pubkey), record["complete"]) == (False, False)
    assert out("accounts", final_only=False)[1]["complete"]

    flip = "UPDATE transactions SET block_mark = ~block_mark WHERE slot = 12"
    stored.query(flip)  # now of another block at a final height
    found = slots("transactions"), in_pandas(out("transactions", final_only=False)[0])
    stored.query(flip)
    assert 12 not in found[0]
    assert sorted(set(found[1].query("~finalized").slot)) == [12, 18, 19]


@pytest.mark.parametrize(
    ("table", "name", "options", "problem"),
    [
        ("raw", "a.csv", {}, "no table 'raw'; choose from accounts, "),
        ("memos", "a.xlsx", {}, "must end in .csv or .parquet"),
        ("memos", "no/a.csv", {}, "in a folder that exists"),
        ("memos", "a.csv", {"chain_id": 7}, "memos holds no rows of chain 7"),
        ("evm_blocks", "a.csv", {"chain_id": 1}, "give one that is indexed: 7"),
        ("watch", "a.csv", {"first": 1}, "no range"),
    ],
)
def test_a_bad_request_is_named(stored, tmp_path, table, name, options, problem):
    with pytest.raises(PrismError, match=problem):
        export(stored.settings, Request(table, **options), tmp_path / name)
    assert not list(tmp_path.iterdir())


def midway(monkeypatch, act):
    """Runs `act` once the first of an export's batches is written."""
    batches = snapshot.Snapshot.batches

    def interrupted(self, statement):
        found = batches(self, statement)
        yield next(found)
        assert self.connection.exec_driver_sql("SHOW statement_timeout").scalar() == "0"
        act()
        yield from found

    monkeypatch.setattr(snapshot, "BATCH_ROWS", 2)
    monkeypatch.setattr(snapshot.Snapshot, "batches", interrupted)


def test_the_writer_goes_on_beside_an_export_which_sees_one_moment(
    stack, store, tmp_path, monkeypatch
):
    begin(store, 10, 45)
    rules = Rules(watch_addresses=frozenset([SHOP]), version=1)
    write_rule(store.connection, 1, ControlRecord(configuration=rules.configuration))
    fill(stack, store, range(10, 25), rules=rules)
    store.connection.execute(f"ALTER DATABASE {stack.name}_0 SET statement_timeout = '200ms'")
    limits = stack.settings.model_copy(update={"retention_slots": 5})

    def write():
        store.connection.execute(f"ALTER DATABASE {stack.name}_0 RESET ALL")
        store.connection.execute("SET lock_timeout = '1s'")
        assert fill(stack, store, range(25, 46)) == 45  # in new partitions
        assert retain(store, limits) is None
        with psycopg.connect(stack.settings.database) as other:
            assert not other.execute(
                "SELECT pg_try_advisory_lock(hashtext('prism.migrate'))"
            ).fetchone()[0]

    midway(monkeypatch, write)
    record = export(
        stack.settings, Request("transactions", final_only=False), tmp_path / "a.parquet"
    )
    assert (record["rows"], *claim(record)) == (15, 10, 24, True, 24, "watched")
    assert "watched wallets only" in record["complete_for"]
    assert pyarrow.parquet.read_metadata(tmp_path / "a.parquet").num_rows == 15
    upgrade_tables(stack.settings.database)
    stack.query("UPDATE notifier SET read_through = 2 ^ 62")  # as if one had run
    retain(store, limits)
    assert stack.value("SELECT min(slot) FROM blocks") == 40


@FORMATS
def test_an_export_that_is_cut_off_says_so_and_leaves_the_earlier_one(
    stored, out, tmp_path, monkeypatch, suffix
):
    out("memos", suffix, last=11)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    end = """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE application_name = 'prism-export' AND datname = current_database()"""
    midway(monkeypatch, lambda: stored.query(end))
    with pytest.raises(PrismError, match="is not written: PostgreSQL: terminating connection"):
        out("memos", suffix)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_command_says_what_it_wrote_and_leaves_nothing_when_it_is_stopped(stored, tmp_path):
    printed = stored.run("export", "memos", "--out", tmp_path / "a.CSV", "--to", 19)
    assert f"NOT known to be complete, except from 10 to {FINAL}, for every address" in printed
    with psycopg.connect(stored.settings.database) as holder:
        holder.execute("LOCK watched_addresses")
        process = stored.start("export", "watch", "--out", tmp_path / "b.csv")
        wait_for(lambda: list(tmp_path.glob(".*.part")), "the draft")
        assert process.stop() == 128 + signal.SIGTERM
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.CSV", "a.CSV.json"]
    assert process.output == ""
