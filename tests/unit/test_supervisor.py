"""The supervisor's rules, on small real processes."""

import json
import sys
from dataclasses import dataclass

import pytest

from prism_cli.local.child import Child
from prism_cli.local.process import Process
from prism_cli.local.supervisor import Supervisor
from prism_core.errors import FatalError
from prism_core.settings import STACK_FILE, Settings
from tests.support.waiting import wait_for

STUCK = """
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(503)
HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@dataclass(eq=False)
class Script(Child):
    starts: int = 0

    def start(self):
        self.starts += 1
        self._process = Process([sys.executable, "-c", *self.arguments, str(self._port)])


def supervise(child, until):
    child.start()
    supervisor = Supervisor([child], liveness_seconds=60)
    try:
        wait_for(lambda: supervisor.check() or until())
    finally:
        child.kill()
    return supervisor


def test_a_child_that_keeps_dying_waits_longer_each_time(caplog):
    supervise(Script("writer", ["exit(3)"], {}), lambda: len(caplog.messages) == 2)
    assert caplog.messages == [
        "writer ended with code 3; restarting it in 0.5 s",
        "writer ended with code 3; restarting it in 1 s",
    ]


def test_a_child_whose_health_fails_is_replaced(caplog):
    child = Script("writer", [STUCK], {})
    supervise(child, lambda: child.starts == 2)
    assert caplog.messages == ["writer is stuck; restarting it in 0.5 s"]


def test_a_fatal_error_is_reported_once_and_not_restarted(caplog):
    supervise(Script("refractor", ["exit(78)"], {}), lambda: caplog.messages).check()
    assert caplog.messages == [
        "refractor ended with an error that a restart cannot help; see above"
    ]


def test_a_fatal_error_of_ingest_at_start_ends_the_supervisor():
    with pytest.raises(FatalError, match="ingest cannot run"):
        supervise(Script("ingest", ["exit(78)"], {}, feeds=True), lambda: False)


def test_a_stack_file_that_nobody_holds_is_ignored(tmp_path):
    (tmp_path / STACK_FILE).write_text(json.dumps({"DATABASE_URL": "postgresql://gone/db"}))
    assert Settings(prism_home=tmp_path).with_local_stack().database_url is None
