"""Services that share a process, and which of them end together."""

import sys

import httpx
import psutil
import pytest

from prism_core.errors import FatalError
from tests.support.waiting import wait_until_equal

PROGRAM = """
import os
from prism_cli.main import main
from prism_core.errors import FatalError
from prism_notifier import service

def fail(settings):
    raise {"fatal": FatalError, "crash": ValueError}[os.environ["FAULT"]]("injected")

service.run = fail
main()
"""

pytestmark = pytest.mark.long


def together(stack, fault, *names):
    return stack.start("together", *names, program=[sys.executable, "-c", PROGRAM], FAULT=fault)


def test_a_fatal_error_leaves_the_others_at_work_and_the_process_unready(stack):
    shared = together(stack, "fatal", "api", "notifier")
    shared.wait_output("notifier ended with an error that a restart cannot help: injected")
    wait_until_equal(lambda: shared.probe("/api/stats"), 200)
    metrics = next(c.laddr.port for c in listeners(shared) if str(c.laddr.port) not in shared.url)
    assert httpx.get(f"http://127.0.0.1:{metrics}/health").status_code == 200
    assert "notifier is unavailable" in httpx.get(f"http://127.0.0.1:{metrics}/ready").text
    assert shared.stop() == 0


def listeners(process):
    return [c for c in psutil.Process(process.popen.pid).net_connections() if c.status == "LISTEN"]


def test_a_crash_ends_them_all_and_so_does_the_firsts_fatal_error(stack):
    assert together(stack, "crash", "api", "notifier").wait_exit() == 1
    assert together(stack, "fatal", "notifier", "api").wait_exit() == FatalError.EXIT_CODE
