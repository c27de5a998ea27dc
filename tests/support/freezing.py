"""Processes that stand still, a machine that is busy, and a database that goes back in time."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def frozen(pid):
    (root := psutil.Process(pid)).suspend()
    family = root.children(recursive=True)
    try:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in (*family, root):
            with suppress(psutil.NoSuchProcess):
                process.resume()


@contextmanager
def busy_machine(processes=16):
    """Each also ends by itself, after a minute."""
    spin = "import time\nend = time.monotonic() + 60\nwhile time.monotonic() < end: pass"
    with ExitStack() as cleanup:
        for _ in range(processes):
            process = cleanup.enter_context(subprocess.Popen([sys.executable, "-S", "-c", spin]))
            cleanup.callback(process.kill)
        yield


def snapshot_of(postgres):
    """Copies a running server's files, as a disk's snapshot does.

    Returns a function that puts the copy in the server's place.
    """
    data = Path(psutil.Process(postgres.pid).cwd())
    copy = data.with_name("snapshot")
    with frozen(postgres.pid):
        subprocess.run(["cp", "-a", data, copy], check=True)

    def go_back():
        postgres.kill()
        subprocess.run(["rm", "-r", data], check=True)
        copy.rename(data)
        postgres.start()

    return go_back
