"""Commands that bring blocks into the tables: import, backfill and rebuild."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from prism_cli.commands.options import ChainId, First, Last, chosen_chain, span
from prism_cli.context import begin
from prism_core.chain import MAX_HEIGHT, SOLANA, chain_name
from prism_core.errors import PrismError
from prism_core.family import (
    SOLANA_FAMILY,
)
from prism_runtime.logs import describe, inert

app = typer.Typer()
PANEL = "Load"
_LEDGER = "entries"


@app.command("import", rich_help_panel=PANEL)
def import_files(
    files: Annotated[
        list[Path],
        typer.Argument(
            help='getBlock replies or results, or EVM {"block", "receipts"}; JSON or gzip. '
            "A - is standard input."
        ),
    ],
    slot: Annotated[
        int | None,
        typer.Option(min=0, max=MAX_HEIGHT, help="By default, the number that starts the name."),
    ] = None,
    chain_id: ChainId = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return once the rows can be read.")] = False,
) -> None:
    """Publish saved blocks. A bad file is refused, the others go on, and the exit code is 1."""
    settings = begin("import")
    from prism_domain.store.republish import Republisher
    from prism_ingest.files import read_file
    from prism_ops.importing import KnownBlocks
    from prism_ops.waiting import wait_for_rows

    chain_id = chain_id or SOLANA
    if slot is not None and not SOLANA_FAMILY.has(chain_id):
        raise PrismError("--slot is for Solana: an EVM block states its own number")
    if slot is not None and len(files) > 1:
        raise PrismError("--slot names one block, so it takes one file")
    republisher, known, published, problems = None, None, [], 0
    with ExitStack() as opened:
        for path in files:
            try:
                block = read_file(path, slot, chain_id)
            except PrismError as error:
                typer.echo(f"prism: {describe(error)}", err=True)
                problems += 1
                continue
            republisher = republisher or opened.enter_context(Republisher(settings))
            known = known or KnownBlocks(republisher.connection, files, chain_id)
            known.link(block.header)
            if warning := known.warning(block.header):
                typer.echo(inert(f"prism: warning: {path}: {warning}"), err=True)
            height, count = block.header.height, len(block.transactions)
            if reason := republisher.publish(block):
                typer.echo(inert(f"prism: {path}: refused as block {height}: {reason}"), err=True)
                problems += 1
            else:
                published.append(block.header)
                typer.echo(inert(f"{path}: published block {height}, {count} transactions"))
    if wait and published:
        for height, dead_letters in wait_for_rows(settings, published).items():
            if dead_letters:
                problems += 1
                message = f"{dead_letters} transactions of block {height} could not be decoded"
                typer.echo(f"prism: {message}; see `prism dlq list`", err=True)
        typer.echo("The rows can be read.")
    raise typer.Exit(bool(problems))


@app.command(rich_help_panel=PANEL)
def backfill(first: First, last: Last, chain_id: ChainId = None) -> None:
    """Fetch a range over RPC. Run it again to resume. Exits with 1 if blocks are left out."""
    settings = begin("backfill")
    from prism_domain.store.blocks import not_final
    from prism_domain.store.republish import Republisher
    from prism_ingest.backfill import Backfilled
    from prism_ingest.backfill import backfill as fetch_range
    from prism_nodes.connected import with_node
    from prism_nodes.node import Node
    from prism_runtime.progress import progress

    async def fetch(node: Node) -> tuple[int, range, Backfilled, Republisher]:
        unsure = await not_final(node, first, last)
        with Republisher(settings) as republisher:
            done = await fetch_range(settings, node, first, last, show, republisher.stamp)
        return node.chain_id, unsure, done, republisher

    resume = "what was published stays. Run the same command to go on from there"
    with _interruptible(resume), progress("Backfilling", len(span(first, last))) as show:
        chain_id, unsure, done, republisher = with_node(
            settings, chosen_chain(settings, chain_id), fetch
        )
    resumed = ", resuming an earlier run" if done.resumed else ""
    typer.echo(
        f"Published {done.blocks:,} blocks from {first} to {last}{resumed}. "
        f"The chain is {chain_name(chain_id)}."
    )
    if untraced := republisher.untraced:
        typer.echo(
            f"{len(untraced):,} of them had been stored with call traces. Their internal transfers "
            "stay, but count as complete only after a backfill from a node that traces them."
        )
    refused = republisher.refused
    for height, reason in sorted(refused.items()):
        typer.echo(inert(f"Refused {height}: {reason}"))
    if unsure:
        typer.echo(
            f"Blocks {unsure[0]} to {last} were not final, and a backfill does not follow reorgs: "
            "run `prism verify --repair` on them once they are."
        )
    for gap in done.gaps:
        typer.echo(inert(f"Missing {gap.first} to {gap.last}: {gap.reason}"))
    if done.gaps:
        typer.echo("Run the same command again to ask for only those.")
    raise typer.Exit(bool(done.gaps or refused))


@app.command(rich_help_panel=PANEL)
def rebuild(
    table: Annotated[
        list[str] | None, typer.Option(help="Only this table, or a decoder's. Repeatable.")
    ] = None,
    from_raw: Annotated[
        bool, typer.Option("--from-raw", help="Decode the raw topic again, with today's rules.")
    ] = False,
) -> None:
    """Rebuild the tables from the topics, beside the services. Exits with 1 if some is gone."""
    settings = begin("rebuild")
    from prism_core.topics import TOPICS
    from prism_ops.decoders.rebuilding import decoder_names, rebuild_decoders
    from prism_ops.rebuild.ledger import post_again, restore_ledger
    from prism_ops.rebuild.replay import find_gone
    from prism_ops.rebuild.replay import rebuild as replay

    known = {topic.table: topic for topic in TOPICS if topic.family and topic.table}
    names = [name.strip().lower() for name in table or [*known, _LEDGER]]
    if "evm_transactions" in names:  # a view of these two
        names = [name for name in names if name != "evm_transactions"]
        names += ["evm_successful_transactions", "evm_failed_transactions"]
    others = [name for name in names if name not in (*known, _LEDGER)]
    decoders = decoder_names(settings, others) if others else {}
    if unknown := [name for name in others if name not in decoders]:
        choices = f"{', '.join(known)}, {_LEDGER}, or a decoder's name"
        raise PrismError(f"--table: no table {unknown[0]!r}; choose from {choices}")
    own = [known[name] for name in names if name in known]
    with _interruptible("each block is as it was, or rebuilt. Run the same command to finish"):
        restored = restore_ledger(settings) if _LEDGER in names else 0
        rebuilds = replay(settings, own, from_raw) if own else []
        restored += post_again(settings) if _LEDGER in names else 0
        decoded = rebuild_decoders(settings, set(decoders.values()) if table else None, from_raw)
        gone = find_gone(settings) if own else {}
    if restored:
        typer.echo(f"The ledger: restored {restored:,} entries and kept rows.")
    elif names == [_LEDGER]:
        typer.echo("The ledger already matched.")
    if own and not rebuilds:
        typer.echo(f"The topics hold no block, so no {'other ' * bool(restored)}row was changed.")
    for done in rebuilds:
        whole = done.held.whole
        where = f" ({min(whole)} to {max(whole)})" if whole else ""
        typer.echo(f"{chain_name(done.chain_id)}: rebuilt {len(whole):,} whole blocks{where}.")
        if partly := len(done.held.heights) - len(whole):
            typer.echo(
                f"  The topics hold only part of {partly:,} more; no row of those was removed."
            )
        if done.corrected:
            typer.echo(f"  Corrected {done.corrected:,} blocks, here and on the topics.")
        if not done.written + done.removed:
            typer.echo("  The tables already matched.")
        for name in sorted(done.written + done.removed):
            typer.echo(f"  {name}: {done.written[name]:,} written, {done.removed[name]:,} removed")
    for name, rows in decoded.items():
        typer.echo(f"{name}: wrote {rows:,} rows again; `prism decoder list` shows its ranges.")
    for chain_id, spans in gone.items():
        for first, last in spans:
            typer.echo(f"{chain_name(chain_id)}: {first} to {last} is gone from the topics.")
    if gone:
        typer.echo(
            "A running ingest fetches those blocks again. Without one, run `prism backfill`; "
            "to do without them, `prism accept-gap`."
        )
    raise typer.Exit(bool(gone))


@contextmanager
def _interruptible(how_to_go_on: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo(f"prism: interrupted; {how_to_go_on}", err=True)
        raise typer.Exit(130) from None
