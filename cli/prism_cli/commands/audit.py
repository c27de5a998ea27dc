"""Commands that say, check or settle how complete the tables are."""

import json
import random
from typing import Annotated

import typer

from prism_cli.commands.options import AsJson, ChainId, First, Last, chosen_chain, span
from prism_cli.context import begin
from prism_core.chain import MAX_CHAIN_ID, chain_name
from prism_core.errors import PrismError
from prism_runtime.logs import inert

app = typer.Typer()
PANEL = "Audit"


@app.command(rich_help_panel=PANEL)
def status(as_json: AsJson = False) -> None:
    """Show each chain's health, sources, watermark and gaps. Exits with 1 on any problem."""
    settings = begin("status")
    from prism_ops.status import read_report, report_lines

    report, healthy = read_report(settings)
    typer.echo(json.dumps(report, indent=2) if as_json else "\n".join(report_lines(report)))
    raise typer.Exit(not healthy)


@app.command(rich_help_panel=PANEL)
def doctor(as_json: AsJson = False) -> None:
    """Try the settings against the real servers, and change nothing. Exits with 1 on a fault."""
    settings = begin("doctor")
    from prism_ops.doctor.run import examine, finding_lines

    findings = examine(settings)
    listed = [finding._asdict() for finding in findings]
    typer.echo(json.dumps(listed, indent=2) if as_json else "\n".join(finding_lines(findings)))
    raise typer.Exit(any(finding.level == "fault" for finding in findings))


@app.command(rich_help_panel=PANEL)
def verify(
    first: First,
    last: Last,
    sample: Annotated[
        int | None, typer.Option(min=1, help="Check only this many slots, at random.")
    ] = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Replace each block that differs, and check again.")
    ] = False,
    chain_id: ChainId = None,
) -> None:
    """Compare the tables with the node. Exits with 1 unless all is checked and equal."""
    settings = begin("verify")
    from prism_nodes.connected import with_node
    from prism_ops.decoders.comparing import mend_decoded
    from prism_ops.verify import verify as compare
    from prism_ops.waiting import wait_for_rows

    every = span(first, last)
    heights = sorted(random.sample(every, sample)) if sample and sample < len(every) else every
    chain_id = chosen_chain(settings, chain_id)
    found = with_node(settings, chain_id, lambda node: compare(settings, node, heights, repair))
    typer.echo(
        f"Checked {found.blocks:,} blocks: {found.differences:,} differences in "
        f"{len(found.differing):,} blocks; {found.unchecked:,} could not be checked. "
        f"The chain is {chain_name(found.chain_id)}."
    )
    if found.untraced:
        typer.echo(
            f"The internal transfers of {found.untraced:,} blocks were not compared; "
            "that takes a node that traces them, and EVM_TRACES on."
        )
    left = found.differing
    if found.repairs or found.decoded_repairs:
        if found.repairs:
            wait_for_rows(settings, found.repairs)
            heights = sorted(block.height for block in found.repairs)
            with_node(settings, chain_id, lambda node: mend_decoded(settings, node, heights))
        again = with_node(
            settings, chain_id, lambda node: compare(settings, node, sorted(left), False)
        )
        repaired = len(left) - len(again.differing) - again.unchecked
        typer.echo(f"Repaired {repaired:,} of {len(left):,} blocks.")
        raise typer.Exit(bool(repaired < len(left) or found.unchecked))
    if left and not repair:
        typer.echo("--repair replaces those blocks with the node's.")
    raise typer.Exit(bool(left or found.unchecked))


@app.command("accept-gap", rich_help_panel=PANEL)
def accept_gap(
    first: First,
    last: Last,
    reason: Annotated[str, typer.Option(help="Why; it stays on record with the gap.")],
    chain_id: ChainId = None,
) -> None:
    """Give up on a gap. The complete range starts again after it."""
    settings = begin("accept-gap")
    from prism_ops.status import accept

    span(first, last)
    if not 0 < len(reason.strip()) <= 500:
        raise PrismError("--reason takes 1 to 500 characters")
    accept(settings, chosen_chain(settings, chain_id), first, last, inert(reason.strip()))
    typer.echo(f"Accepted the gap from {first} to {last}. It stays in `prism status`.")


@app.command(rich_help_panel=PANEL)
def retire(
    chain_id: Annotated[
        int, typer.Option(min=0, max=MAX_CHAIN_ID, help="An EVM chain's id, or 0 for Solana.")
    ],
) -> None:
    """Say that a chain is no longer followed, so that its silence is no problem. Its rows stay."""
    settings = begin("retire")
    from prism_ops.status import retire as mark_retired

    mark_retired(settings, chain_id)
    typer.echo(f"{chain_name(chain_id)} is retired, until an ingest follows it again.")
