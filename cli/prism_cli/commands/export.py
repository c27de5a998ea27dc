"""`prism export`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from prism_cli.commands.audit import PANEL
from prism_cli.commands.options import AsJson, ChainId, read_option, span
from prism_cli.context import begin, exit_on_signals
from prism_core.chain import MAX_HEIGHT

app = typer.Typer()


@app.command(rich_help_panel=PANEL)
def export(
    table: Annotated[str, typer.Argument(help="A table, NAME.TABLE, entries, or watch.")],
    out: Annotated[Path, typer.Option(help="The file to write: a .csv or a .parquet.")],
    first: Annotated[
        int | None, typer.Option("--from", min=0, max=MAX_HEIGHT, help="The first slot or block.")
    ] = None,
    last: Annotated[
        int | None, typer.Option("--to", min=0, max=MAX_HEIGHT, help="The last, included.")
    ] = None,
    chain_id: ChainId = None,
    wallet: Annotated[str | None, typer.Option(help="Only this wallet's entries.")] = None,
    since: Annotated[
        str | None, typer.Option(help="Entries from this time on, such as 2027-01-01 or 7d; UTC.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="Entries before this time.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Also rows that are not final.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a table's finalized rows to a file, with their range and whether it is complete."""
    settings = begin("export")
    if first is not None and last is not None:
        span(first, last)
    from prism_domain.watchlist.wallets import read_address
    from prism_ops.export import run
    from prism_ops.export.selection import Request
    from prism_runtime.moments import parse_time

    exit_on_signals()
    path = out.expanduser()
    request = Request(
        *(table, first, last, chain_id, not every),
        wallet=None if wallet is None else read_option("--wallet", read_address, wallet),
        since=None if since is None else read_option("--since", parse_time, since),
        until=None if until is None else read_option("--until", parse_time, until),
    )
    record = run.export(settings, request, path)
    typer.echo(json.dumps(record) if as_json else "\n".join(run.summary(record, path)))
