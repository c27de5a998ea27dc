"""Proves that the checker can fail: damages the finished tables, looks, and rolls back."""

from tests.chaos.checker import check_claim, snapshot
from tests.chaos.truth import ACCOUNTS, SLOT_TABLES


def _damages(slot):
    """Each as (the table that the checker must name, SQL)."""

    def one_row(table):
        first = f"SELECT tableoid, ctid FROM {table} WHERE slot >= {slot} ORDER BY slot LIMIT 1"
        return f"WHERE (tableoid, ctid) = ({first})"

    for table in (*SLOT_TABLES, ACCOUNTS):
        yield table, f"DELETE FROM {table} {one_row(table)}"
    yield "transactions", f"UPDATE transactions SET fee = fee + 1 {one_row('transactions')}"
    yield ACCOUNTS, f"UPDATE {ACCOUNTS} SET lamports = lamports + 1 {one_row(ACCOUNTS)}"
    # The key refuses a true double, so a view of the same name stands in for the table.
    twice = f"TABLE memos UNION ALL SELECT * FROM memos {one_row('memos')}"
    yield "memos", f"CREATE TEMPORARY VIEW memos AS {twice}"
    yield "chains", "UPDATE chains SET complete_through = complete_through + 100"


def unnoticed_damage(url, truth):
    """How many damages were tried, and those that the checker let pass."""
    slot = max(truth.slots) - 7
    damages, unnoticed = list(_damages(slot)), []
    for table, sql in damages:
        with snapshot(url) as connection:
            connection.execute("LOCK chains")  # else a writer's update would fail ours
            connection.execute(sql)
            if table not in {found.table for found in check_claim(connection, truth, range(slot))}:
                unnoticed.append(sql)
    return len(damages), unnoticed
