"""The `prism` command: its subcommands, and how errors end it."""

import logging
import sys
from typing import Annotated

import typer

from prism_cli.commands import (
    audit,
    backup,
    decoder,
    dlq,
    export,
    invoice,
    key,
    load,
    pool,
    services,
    simulate,
    stack,
    tail,
    watch,
    webhook,
)
from prism_cli.output import capture_output
from prism_core import __version__
from prism_core.errors import FatalError, PrismError
from prism_runtime.logs import describe, logs_are_json

app = typer.Typer(
    help="Index Solana and EVM chains through Kafka into PostgreSQL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(stack.app)
app.add_typer(services.app)
app.add_typer(invoice.app, name="invoice", rich_help_panel="Invoices")
app.add_typer(watch.app, name="watch", rich_help_panel="Wallets")
app.add_typer(webhook.app, name="webhook", rich_help_panel="Wallets")
app.add_typer(pool.app, name="pool", rich_help_panel="Invoices")
app.add_typer(key.app, name="key", rich_help_panel="Wallets")
app.add_typer(decoder.app, name="decoder", rich_help_panel="Your own tables")
app.add_typer(load.app)
app.add_typer(audit.app)
app.add_typer(export.app)
app.add_typer(backup.app)
app.add_typer(tail.app)
app.add_typer(dlq.app, name="dlq", rich_help_panel=audit.PANEL)
app.add_typer(simulate.app)

_SERVERS = {"confluent_kafka": "Kafka", "cimpl": "Kafka", "psycopg": "PostgreSQL"}

log = logging.getLogger(__name__)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"prism {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # httpx would import its own command line, and with it 4 MB of other packages.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    capture_output(sys.argv[1:])
    try:
        app()
    except Exception as error:
        _report(error)
        sys.exit(FatalError.EXIT_CODE if isinstance(error, FatalError) else 1)


def _report(error: Exception) -> None:
    cause = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's errors
    # By module name, since importing the clients here would slow every command.
    server = _SERVERS.get(type(cause).__module__.partition(".")[0])
    line = f"{server}: {describe(cause)}" if server else describe(cause)
    if not server and not isinstance(error, PrismError):
        log.critical("crashed: %s", line, exc_info=error)
    elif logs_are_json():
        log.error("%s", line)
    else:
        print(f"prism: {line}", file=sys.stderr)
