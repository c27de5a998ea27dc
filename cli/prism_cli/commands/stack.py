"""The whole system on one machine."""

from typing import Annotated

import typer

from prism_core.errors import PrismError
from prism_runtime.logs import configure_logging
from prism_runtime.settings import load_settings
from prism_runtime.settings.kafka_security import KafkaSecurity
from prism_runtime.settings.stack_file import DEMO_FOLDER, running_stack

app = typer.Typer()
PANEL = "On this machine"


@app.command(rich_help_panel=PANEL)
def up(
    demo_tables: Annotated[
        bool, typer.Option("--demo-tables", help="Decode the simulator's program and contract.")
    ] = False,
) -> None:
    """Run every service, with a local Kafka and PostgreSQL unless you name your own."""
    settings = load_settings()
    configure_logging(settings, "up")
    from prism_dev.local.up import run

    run(settings, demo_tables=demo_tables)


@app.command(rich_help_panel=PANEL)
def demo() -> None:
    """Run everything on a simulated chain, apart from your own data."""
    from prism_dev.local.demo import run

    run()


@app.command(rich_help_panel=PANEL)
def env() -> None:
    """Print the variables that reach the servers of the running `prism up` or demo."""
    home = load_settings().prism_home
    stack = running_stack(home) or running_stack(home / DEMO_FOLDER)
    if not stack:
        raise PrismError(f"no `prism up` or `prism demo` is running in {home}")
    security = [name for name in stack if name.lower() in KafkaSecurity.model_fields]
    if any(len(stack[name].split()) > 1 for name in security):  # `export $(...)` would split it
        typer.echo("Kafka's credentials are left out, since one holds a space", err=True)
        security = []
    for name in ("DATABASE_URL", "KAFKA_BOOTSTRAP_SERVERS", *security):
        typer.echo(f"{name}={stack[name]}")
