"""A PRISM_HOME with servers of its own, which `prism up` of any release can open."""

import json
import re
import signal
from unittest.mock import patch

import httpx
from confluent_kafka.admin import AdminClient

from prism_core import topics
from prism_runtime.kafka.clients import client_config, group_id
from prism_runtime.kafka.lag import lags
from tests.support.home import commands
from tests.support.stack import PRISM, Stack
from tests.support.waiting import wait_for, wait_until_equal

_FOUND = re.compile(r"DATABASE_URL|KAFKA_(BOOTSTRAP|SECURITY|SASL)_\w+|TOPIC_PREFIX")
_RAW = [topics.RAW, topics.EVM_RAW]
_STORED = [topic for topic in topics.TOPICS if topic.table] + [topics.JOURNAL]


def _released_group(settings, topic):
    writers = f"{settings.topic_prefix}.writer.{topic.label}"
    return group_id(settings, topic) if topic in _RAW else writers


class Home(Stack):
    """Commands are not told the servers: they find them through the home, as a user's do."""

    def __init__(self, folder, **env):
        self.folder, self.processes, self._up = folder, [], None
        self.env = env | {
            "PRISM_HOME": str(folder / "home"),
            "KAFKA_PARTITIONS": "2",
            "KAFKA_SESSION_SECONDS": "6",
            "ACCOUNT_BATCH_TIMEOUT_MS": "200",
            "PARTITION_SLOTS": "10",
            "CONSOLE_LOG": "false",
            "BENCH_LOG": "",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._up and self._up.popen.poll() is None:
            self._up.stop()
        for process in self.processes:
            process.kill()
            process.http.close()
            print(f"--- {process.popen.args}\n{process.output[-4000:]}")  # shown on failure

    def environment(self, **env):
        return {n: v for n, v in super().environment(**env).items() if not _FOUND.fullmatch(n)}

    def up(self, program=PRISM, **env):
        """Returns a client of its API."""
        self._up = up = self.start("up", program=program, **env)
        self._group = group_id if program is PRISM else _released_group

        def banner():
            assert up.popen.poll() is None, up.output
            return re.search(r"API +(\S+)/api/stats", up.output)

        url = wait_for(banner, "the banner", timeout=240)[1]  # a first run fetches the servers
        published = json.loads((self.folder / "home/stack.json").read_text())
        own = {name: value for name, value in self.env.items() if not _FOUND.fullmatch(name)}
        self.env = own | {name: v for name, v in published.items() if _FOUND.fullmatch(name)}
        return httpx.Client(base_url=url, timeout=30)

    def freeze(self, service):
        """Suspends one of the services, so that what it reads piles up."""
        (process,) = [p for p, words in commands(self._up).items() if words[-1:] == [service]]
        process.suspend()
        return process

    def down(self, frozen=()):
        self._up.popen.send_signal(signal.SIGTERM)
        self._up.wait_output("stopping")
        for process in frozen:
            process.kill()
        assert self._up.wait_exit() == 0, self._up.output

    def unread(self, wanted):
        """The labels of those topics that Prism has not finished."""
        admin, settings = AdminClient(client_config(self.settings)), self.settings
        known = admin.list_topics(timeout=30).topics  # a release has fewer
        present = [topic for topic in wanted if topic.name(settings.topic_prefix) in known]
        with patch("prism_runtime.kafka.lag.group_id", self._group):
            behind = lags(admin, settings, present)
        return {topic.label for topic, count in behind.items() if count}

    def wait_read(self):
        for stage in (_RAW, _STORED):
            wait_until_equal(lambda stage=stage: self.unread(stage), set())
        wait_until_equal(lambda: self.count("changes"), 0)
