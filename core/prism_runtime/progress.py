"""A progress bar on a terminal, and a line now and then anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_LINE_SECONDS = 5


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much is done."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task, due = bar.add_task(title, total=total), time.monotonic() + _LINE_SECONDS

        def show(done: int) -> None:
            nonlocal due
            bar.update(task, completed=done)
            if not console.is_terminal and time.monotonic() >= due:
                due = time.monotonic() + _LINE_SECONDS
                print(f"{title}: {done:,} of {total:,}", file=sys.stderr)

        yield show
