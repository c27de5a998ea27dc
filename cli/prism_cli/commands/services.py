"""One service each, as Kubernetes runs them, and the migration that comes first."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Annotated

import typer

from prism_cli.context import begin
from prism_core.errors import PrismError
from prism_core.family import (
    FamilyName,
)

app = typer.Typer()
PANEL = "Services"


def _serve(run: Callable[..., None], *arguments: object) -> None:
    from prism_runtime.service import outlasting_servers

    with outlasting_servers():
        run(*arguments)


@app.command(rich_help_panel=PANEL)
def ingest(
    chain: Annotated[
        FamilyName | None,
        typer.Option(case_sensitive=False, help="Follow only this one of the configured chains."),
    ] = None,
) -> None:
    """Follow the chain and publish its blocks to the raw topic."""
    settings = begin("ingest")
    from prism_ingest.service import run

    _serve(run, settings, chain)


@app.command(rich_help_panel=PANEL)
def refractor() -> None:
    """Split the raw topic into one topic for each kind of record."""
    settings = begin("refractor")
    from prism_refractor.service import run

    _serve(run, settings)


@app.command(rich_help_panel=PANEL)
def writer(
    topic: Annotated[
        list[str] | None, typer.Option(help="Write only this topic, such as memo. Repeatable.")
    ] = None,
) -> None:
    """Copy the topics into their tables."""
    settings = begin("writer")
    from prism_writer.service import run

    _serve(run, settings, topic or [])


@app.command(rich_help_panel=PANEL)
def history() -> None:
    """Fetch the past of wallets that were added with --from."""
    settings = begin("history")
    from prism_history.service import run

    _serve(run, settings)


@app.command(rich_help_panel=PANEL)
def reconciler() -> None:
    """Check watched wallets' entries against the balances that the nodes give."""
    settings = begin("reconciler")
    from prism_reconciler.service import run

    _serve(run, settings)


@app.command(rich_help_panel=PANEL)
def notifier() -> None:
    """Make the events of watched wallets, and deliver them to webhooks."""
    settings = begin("notifier")
    from prism_notifier.service import run

    _serve(run, settings)


@app.command(hidden=True)
def together(names: list[str]) -> None:
    """Run several services in one process, as `prism up` does when they have little to do."""
    settings = begin("+".join(names))
    from prism_runtime.service import share_process

    modules = {name: import_module(f"prism_{name}.service") for name in names}
    runs = {n: partial(getattr(m, "run_beside", m.run), settings) for n, m in modules.items()}
    _serve(share_process, settings, runs)


@app.command(rich_help_panel=PANEL)
def api(demo: Annotated[bool, typer.Option("--demo", hidden=True)] = False) -> None:
    """Serve the tables over HTTP."""
    settings = begin("api")
    from prism_api.service import run

    if not demo:
        return run(settings)
    from prism_dev.local.demo_route import add_demo_route

    return run(settings, add_demo_route)


@app.command(rich_help_panel=PANEL)
def migrate(
    set_retention: Annotated[
        bool,
        typer.Option(
            "--set-retention",
            help="Also apply KAFKA_RETENTION_DAYS and KAFKA_RETENTION_GB to topics that exist.",
        ),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Change the tables even while Prism seems connected.")
    ] = False,
    stop_release: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For the chart: if the tables must change, first delete this Helm release's "
            "Deployments.",
        ),
    ] = None,
) -> None:
    """Create or upgrade the tables and topics. Safe to repeat."""
    settings = begin("migrate")
    from prism_ops.migrate import migrate as upgrade

    if set_retention and {settings.kafka_retention_days, settings.kafka_retention_gb} == {None}:
        raise PrismError("--set-retention needs KAFKA_RETENTION_DAYS or KAFKA_RETENTION_GB")
    upgrade(settings, set_retention, stop_release, force)
    typer.echo("Tables and topics are up to date.")
