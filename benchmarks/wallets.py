"""What a list of a million wallets costs, over a list of ten."""

import secrets
import time

from solders.pubkey import Pubkey

from benchmarks.pair import costs, two_sides
from benchmarks.rig import check_rows, check_withdrawal, peak_mb
from benchmarks.workload import paid_in_every_block

_FILE, _LONG = 100_000, 1_000_000


def measure(rigs, note):
    busy = paid_in_every_block()
    for scope, check in (("watched", _check_kept), ("all", check_rows)):
        with two_sides(rigs) as (short, long):
            for side in (short, long):
                side.stack.env["INDEX_SCOPE"] = scope
                side.stack.run("watch", "add", *busy)
            for _ in range(_LONG // _FILE):
                note("watch_add_seconds.100000", add_file(long.stack, _FILE))
            for few, many in costs([short, long], (check, check)):
                note(f"million_vs_ten.{scope}", many["all"] / few["all"])
                note(f"million_vs_ten.{scope}.refractor", many["refractor"] / few["refractor"])
            low, high = (peak_mb(side.services["refractor"]) for side in (short, long))
            note("million_extra_mb", high - low)
            assert long.stack.count("asset_transfers") == short.stack.count("asset_transfers")


def add_file(stack, wallets):
    lines = (f"{Pubkey(secrets.token_bytes(32))};customer {n}\r\n" for n in range(wallets))
    (path := stack.folder / "wallets.csv").write_text("address;label\r\n" + "".join(lines))
    began = time.monotonic()
    stack.run("watch", "add", "--file", path)
    return time.monotonic() - began


def _check_kept(stack, slots):
    check_withdrawal(stack)
    sql = "SELECT count(*) FROM transactions WHERE slot BETWEEN %s AND %s"
    kept, rest = divmod(stack.value(sql, slots[0], slots[-1]), len(slots))
    assert 10 <= kept < 346 and not rest, f"{kept} transactions of each block were kept"
