"""`prism decoder`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prism_cli.commands.options import AsJson, ChainId
from prism_cli.context import begin
from prism_core.chain import MAX_HEIGHT, chain_name
from prism_core.errors import PrismError
from prism_runtime.logs import inert

if TYPE_CHECKING:
    from prism_domain.decoders.listing import DecoderEntry

_UNSERVED = "No `prism history` serves this chain now. With --wait, this command does its work."

app = typer.Typer(help="Make tables from an Anchor IDL or an EVM ABI.", no_args_is_help=True)


@app.command()
def add(
    file: Annotated[Path, typer.Argument(help="An IDL or an ABI; - is standard input.")],
    name: Annotated[str, typer.Option(help="Of its schema. One that exists gets a new edition.")],
    program: Annotated[str | None, typer.Option(help="If the IDL names none, or another.")] = None,
    chain_id: ChainId = None,
    address: Annotated[
        list[str] | None, typer.Option(help="Only this contract's events. Repeatable.")
    ] = None,
    factory: Annotated[
        str | None,
        typer.Option(
            metavar="DECODER.TABLE.COLUMN", help="Only the contracts that these rows name."
        ),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="Only these instructions and events, by commas.")
    ] = None,
    index: Annotated[
        list[str] | None, typer.Option(help="A column, or TABLE.COLUMN, to look rows up by.")
    ] = None,
    history_from: Annotated[
        int | None,
        typer.Option("--from", min=0, max=MAX_HEIGHT, help="Also decode history from this height."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Return once that history can be read.")
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Only show the tables, and what the history would cost."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add a decoder. Returns once its tables exist, and later blocks are decoded with it."""
    settings = begin("decoder")
    from prism_decode.decoders.layout import MAX_FILE_BYTES, BadInterface
    from prism_domain.decoders import changing
    from prism_domain.decoders.listing import added_entry
    from prism_domain.decoders.request import Request
    from prism_domain.store.blocks import open_publisher
    from prism_domain.watchlist.rule_rows import copy_rules
    from prism_runtime.postgres.connection import connect

    try:
        with sys.stdin.buffer if str(file) == "-" else file.expanduser().open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
        chosen = address or (), only or (), index or ()
        request = Request(name, data, program, chain_id, *chosen, history_from, factory)
        publisher = open_publisher(settings)
        with connect(settings) as connection:
            added = changing.add(connection, settings, None if dry_run else publisher, request)
            copy_rules(connection, settings)
    except (BadInterface, OSError) as error:
        raise PrismError(f"{file}: {getattr(error, 'strerror', None) or error}") from None
    if dry_run and added.history_chain is not None and history_from is not None:
        from prism_history.decoders.estimate import estimate_history

        added.notes.append(
            estimate_history(settings, added.change, added.history_chain, history_from)
        )
    if as_json:
        typer.echo(added_entry(added).model_dump_json())
    else:
        did = "Would add" if dry_run else "Nothing changed:" if added.unchanged else "Added"
        typer.echo(f"{did} {added.name}, edition {added.edition}, which fills these tables:")
        for table in added.plan.live:
            columns = ", ".join(f"{column.name} {column.type}" for column in table.columns)
            typer.echo(f"  {added.name}.{table.name}" + f" ({columns})" * dry_run)
        for line in (*(f"Changed: {change}" for change in added.changes), *added.notes):
            typer.echo(f"{line}.")
    if added.history_chain is not None and not dry_run:
        from prism_history.decoders.service import is_served
        from prism_history.decoders.waiting import wait_for_history

        if wait:
            if mismatch := wait_for_history(settings, added.name, added.history_chain).mismatch:
                typer.echo(f"Problem: {mismatch}.", err=True)
        else:
            with connect(settings) as connection:
                if not is_served(connection, added.history_chain):
                    typer.echo(_UNSERVED, err=True)
        if not as_json:
            later = "is decoded by `prism history`; `prism decoder list` shows how far it is"
            typer.echo(f"The history from {history_from} {'can be read' if wait else later}.")


@app.command()
def remove(
    name: str, drop: Annotated[bool, typer.Option("--drop", help="Drop its tables too.")] = False
) -> None:
    """Stop a decoder. Its tables stay, unless they are dropped."""
    settings = begin("decoder")
    from prism_domain.decoders import changing
    from prism_domain.store.blocks import open_publisher
    from prism_domain.watchlist.rule_rows import copy_rules
    from prism_runtime.postgres.connection import connect

    publisher = open_publisher(settings)
    with connect(settings) as connection:
        name = changing.remove(connection, settings, publisher, name, drop)
        copy_rules(connection, settings)
    typer.echo(f"Removed {name}" + (" and its tables." if drop else ". Its tables stay."))


@app.command("list")
def list_decoders(as_json: AsJson = False) -> None:
    """List the decoders, with each table's rows and range. --json prints an object a line."""
    settings = begin("decoder")
    from prism_domain.decoders.listing import read_entries
    from prism_runtime.postgres.connection import connect

    with connect(settings) as connection:
        entries = read_entries(connection)
    for entry in entries:
        document = entry.model_dump(mode="json", by_alias=True)
        print(*[json.dumps(document)] if as_json else map(inert, _lines(entry)), sep="\n")
    if not (entries or as_json):
        typer.echo("There is no decoder.")


def _lines(entry: "DecoderEntry") -> list[str]:
    chain = "every EVM chain" if entry.chain_id is None else chain_name(entry.chain_id)
    whom = entry.program or ", ".join(entry.addresses[:3]) or "any contract"
    whom += f" and {len(entry.addresses) - 3:,} more" * (len(entry.addresses) > 3)
    if entry.factory:
        whom = f"{entry.factory.children:,} contracts of {entry.factory.source}"
    lines = [f"{entry.name}: {entry.state}, edition {entry.edition}, {whom} on {chain}"]
    lines += [f"  Problem: {problem}" for problem in entry.problems]
    if entry.factory and (known := entry.factory.children_from):
        lines.append(f"  It knows the contracts that were named from block {known} on")
    lines += [
        f"  History from {h.first}: {h.state}, {h.progress:.0%}"
        + f" ({h.detail})" * (h.state == "waiting")
        for h in entry.history
    ]
    if entry.unknown:
        lines.append(f"  {entry.unknown:,} calls, events or logs match nothing in its file")
    if entry.unread:
        lines.append(f"  {entry.unread:,} transactions had cut logs, and may lack events")
    width = max(len(table.name) for table in entry.tables)
    for table in entry.tables:
        ranges = [
            f"{chain_name(r.chain_id)} " * (entry.chain_id is None)
            + f"{r.complete_from} to {r.complete_through}"
            + " by address" * (r.proof == "by address")
            for r in table.ranges
        ]
        line = f"  {table.name:{width}}  {table.rows:>11,} rows, "
        line += f"complete {'; '.join(ranges)}" if ranges else "no complete range"
        line += "".join(f", {count:,} {fit}" for fit, count in table.unfit.items())
        lines.append(line + ", ended" * (not table.filled))
    return lines
