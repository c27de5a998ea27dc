"""`prism backup` and `prism restore`."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Annotated

import typer

from prism_cli.commands.audit import PANEL
from prism_cli.context import begin, exit_on_signals
from prism_core.errors import PrismError
from prism_runtime.logs import configure_logging
from prism_runtime.settings import load_settings
from prism_runtime.settings.stack_file import DEMO_FOLDER, running_stack

app = typer.Typer()
_PIPE = Path("-")


@app.command(rich_help_panel=PANEL)
def backup(
    file: Annotated[Path, typer.Argument(help="The file to write, or - for standard output.")],
) -> None:
    """Save all of Prism's tables, with the wallets, decoders and webhooks, to one file."""
    from prism_dev.local.stopped import has_tables, home_servers
    from prism_ops.backup.save import save

    settings = load_settings()
    configure_logging(settings, "backup")
    exit_on_signals()
    home = settings.prism_home
    with _naming(file), ExitStack() as cleanup:
        out = cleanup.enter_context(_output(file))
        # A demo that runs must not stand in for a stopped home's own data.
        if running_stack(home) or (running_stack(home / DEMO_FOLDER) and not has_tables(home)):
            settings = begin("backup")
        elif settings.database_url or has_tables(home):
            settings, _ = cleanup.enter_context(home_servers(settings, "backup"))
        else:
            raise PrismError(f"DATABASE_URL is not set, and {home} holds no data to back up")
        header, rows = save(settings, out)
        out.flush()
    typer.echo(
        f"Saved {rows:,} rows, as of {header.moment}. Guard the file: it holds webhooks' secrets.",
        err=file == _PIPE,
    )


@app.command(rich_help_panel=PANEL)
def restore(
    file: Annotated[Path, typer.Argument(help="A backup, or - for standard input.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Give up the data that is there now.")
    ] = False,
) -> None:
    """Put a backup in place, while the services are stopped. They then fetch what came since."""
    from prism_dev.local.stopped import emptied, home_servers
    from prism_ops.backup import restore as restoring
    from prism_ops.backup.file import Reader
    from prism_ops.backup.header import check_whole
    from prism_ops.migrate import migrate

    own = load_settings()
    configure_logging(own, "restore")
    exit_on_signals()
    with _naming(file), ExitStack() as cleanup:
        name = "standard input" if file == _PIPE else str(file)
        source = sys.stdin.buffer if file == _PIPE else file.expanduser().open("rb")
        check_whole(cleanup.enter_context(source), name)
        reader = Reader(source, name)
        settings, kafka = cleanup.enter_context(home_servers(own, "restore"))
        discard = partial(emptied, kafka) if kafka else None
        typer.echo("\n".join(restoring.restore(settings, reader, replace, discard)))
    if own.database_url and own.kafka_bootstrap_servers:
        try:
            migrate(own)
        except Exception:
            typer.echo("The tables are restored, but the topics still need `prism migrate`.")
            raise
        typer.echo("Start the services, with the settings that they had.")
    else:
        first = "Run `prism migrate` and the services, or" if own.database_url else "Run"
        typer.echo(f"{first} `prism up`, with the settings that it had.")


@contextmanager
def _output(file: Path) -> Iterator[IO[bytes]]:
    from prism_ops.backup.file import replacing

    if file != _PIPE:
        with replacing(file.expanduser()) as draft:
            yield draft
        return
    out = sys.stdout.buffer
    if out.isatty():
        raise PrismError("a backup is not text; redirect it, or name a file")
    if stat.S_ISREG(os.fstat(out.fileno()).st_mode):
        os.fchmod(out.fileno(), 0o600)
    yield out


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        drafted = not error.filename or str(error.filename).endswith(".part")
        raise PrismError(f"{file if drafted else error.filename}: {error.strerror}") from None
