"""The `prism` command: its subcommands, and how errors end it."""

import sys

import typer

from prism_cli.commands import audit, dlq, load, services, simulate, stack, tail
from prism_core.errors import FatalError, PrismError

app = typer.Typer(
    help="Index Solana and EVM chains through Kafka into PostgreSQL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(stack.app)
app.add_typer(services.app)
app.add_typer(load.app)
app.add_typer(audit.app)
app.add_typer(tail.app)
app.add_typer(dlq.app, name="dlq", rich_help_panel=audit.PANEL)
app.add_typer(simulate.app)

_SERVERS = {"confluent_kafka": "Kafka", "cimpl": "Kafka", "psycopg": "PostgreSQL"}


def main() -> None:
    try:
        app()
    except Exception as error:
        from prism_core.logs import describe

        cause = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's errors
        # By module name, since importing the clients here would slow every command.
        server = _SERVERS.get(type(cause).__module__.partition(".")[0])
        if not server and not isinstance(error, PrismError):
            raise
        print(f"prism: {f'{server}: ' if server else ''}{describe(cause)}", file=sys.stderr)
        sys.exit(FatalError.EXIT_CODE if isinstance(error, FatalError) else 1)
