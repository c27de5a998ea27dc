"""`prism up` and `prism demo` in a home of a test's own."""

import os
import re
from contextlib import contextmanager, suppress

import httpx
import psutil

from tests.support.stack import PRISM, Process, free_port, settings_of
from tests.support.waiting import wait_for


class Home:
    def __init__(self, folder):
        self.folder, self.path, self.started = folder, folder / "my home", []

    def start(self, command, **env):
        defaults = {
            "PRISM_HOME": self.path,
            "METRICS_PORT": free_port(),
            "API_PORT": free_port(),
            "RPC_WS_ENDPOINT": f"ws://127.0.0.1:{free_port()}",
            "CONSOLE_LOG": "false",
        }
        merged = {**os.environ} | defaults | env
        env = {name: str(value) for name, value in merged.items() if value is not None}
        log = self.folder / f"{len(self.started)}"
        self.started.append(Process([*PRISM, *command.split()], env, log))
        return self.started[-1]

    def run(self, command, expect=0, **env):
        process = self.start(command, **env)
        assert process.wait_exit() == expect, process.output
        return process.output

    def variables(self):
        return dict(line.split("=", 1) for line in self.run("env").splitlines())

    def settings(self):
        return settings_of(self.variables())


@contextmanager
def home_in(folder):
    opened = Home(folder)
    yield opened
    for process in opened.started:
        family = descendants(process) if process.popen.poll() is None else []
        process.kill()
        process.http.close()
        wait_for(lambda family=family: not survivors(family))
        print(process.output[-4000:])


def api_of(up):
    def ready():
        assert up.popen.poll() is None, up.output
        return re.search(r"API +(\S+)/api/stats", up.output)

    return wait_for(ready, "the banner", timeout=240)[1]  # a first run fetches the servers


def descendants(up):
    return psutil.Process(up.popen.pid).children(recursive=True)


def survivors(family):
    def lives(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in family if lives(process)]


def commands(up, recursive=True):
    """Of each process that is still there, since PostgreSQL's come and go."""
    found = {}
    for process in psutil.Process(up.popen.pid).children(recursive):
        with suppress(psutil.NoSuchProcess):
            found[process] = process.cmdline()
    return found


def child(up, word):
    return next((p for p, words in commands(up, recursive=False).items() if word in words), None)


def stored(api):
    return httpx.get(f"{api}/api/stats").json()["total_transactions"]
