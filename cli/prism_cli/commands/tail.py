"""`prism tail`."""

import json
import signal
import sys
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from prism_cli.commands.audit import PANEL
from prism_cli.context import begin

if TYPE_CHECKING:
    from google.protobuf.message import Message

app = typer.Typer()


@app.command(rich_help_panel=PANEL)
def tail(
    topic: Annotated[str, typer.Argument(help="Such as memo, or a topic's or table's full name.")],
    from_beginning: Annotated[
        bool, typer.Option("--from-beginning", help="Start at the oldest record, not from now.")
    ] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**15, help="Stop after this many.", metavar="N")
    ] = None,
    to_end: Annotated[
        bool, typer.Option("--to-end", help="Print what the topic holds now, and stop.")
    ] = False,
) -> None:
    """Print a topic's records as JSON lines. Commits nothing."""
    # With nothing to save, it can end as other filters do: at once, and without a word.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    settings = begin("tail")
    from prism_core.consumer import ConsumeError, consume
    from prism_core.topics import find_topic

    try:
        found = find_topic(topic, settings.topic_prefix)
    except LookupError as error:
        raise typer.BadParameter(str(error), param_hint="TOPIC") from None

    passed_over = False

    def warn(error: ConsumeError) -> None:
        nonlocal passed_over
        passed_over = True
        typer.echo(f"prism: {error}", err=True)

    records = consume(
        found,
        group=None,
        start="beginning" if from_beginning or to_end else "now",
        follow=not to_end,
        on_error=warn,
        settings=settings,
    )
    # Not sys.stdout, which Python would flush into a closed pipe once more at exit.
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as out:
        for record in islice(records, limit):
            out.write(f"{json_line(record)}\n".encode())
            out.flush()
    records.close()
    raise typer.Exit(passed_over)


def json_line(record: "Message") -> str:
    """Protobuf's JSON, in which 64-bit numbers are strings, with null for what is absent."""
    from google.protobuf.json_format import MessageToDict

    fields = dict.fromkeys(field.name for field in record.DESCRIPTOR.fields) | MessageToDict(
        record, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    line = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)
