"""Options that several commands share."""

from typing import Annotated

import typer

from prism_core.chain import MAX_HEIGHT
from prism_core.errors import PrismError

First = Annotated[int, typer.Option("--from", min=0, max=MAX_HEIGHT, help="The first slot.")]
Last = Annotated[int, typer.Option("--to", min=0, max=MAX_HEIGHT, help="The last slot, included.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def span(first: int, last: int) -> range:
    if first > last:
        raise PrismError(f"--from {first} is above --to {last}")
    return range(first, last + 1)
