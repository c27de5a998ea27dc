"""One service each, as Kubernetes runs them, and the migration that comes first."""

from typing import Annotated

import typer

from prism_cli.context import begin

app = typer.Typer()
PANEL = "Services"


@app.command(rich_help_panel=PANEL)
def ingest() -> None:
    """Follow the chain and publish its blocks to the raw topic."""
    settings = begin("ingest")
    from prism_ingest.service import run

    run(settings)


@app.command(rich_help_panel=PANEL)
def refractor() -> None:
    """Split the raw topic into one topic for each kind of record."""
    settings = begin("refractor")
    from prism_refractor.service import run

    run(settings)


@app.command(rich_help_panel=PANEL)
def writer(
    topic: Annotated[
        list[str] | None, typer.Option(help="Write only this topic, such as memo. Repeatable.")
    ] = None,
) -> None:
    """Copy the topics into their tables."""
    settings = begin("writer")
    from prism_writer.service import run

    run(settings, topic or [])


@app.command(rich_help_panel=PANEL)
def api() -> None:
    """Serve the tables over HTTP."""
    settings = begin("api")
    from prism_api.service import run

    run(settings)


@app.command(rich_help_panel=PANEL)
def migrate() -> None:
    """Create or upgrade the tables and topics. Safe to repeat."""
    settings = begin("migrate")
    from prism_core.migrate import migrate as upgrade

    upgrade(settings)
    typer.echo("Tables and topics are up to date.")
