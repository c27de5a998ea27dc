"""`prism up` on a small file system of its own, which fills."""

import os
import shutil
import subprocess
from contextlib import suppress

import httpx
import pytest

from prism_core import topics
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_runtime.kafka.clients import scan
from tests.support.health import wait_healthy, wait_problem
from tests.support.home import api_of, child, home_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.integration


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "my home").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=900m", "tmpfs", folder]).returncode:
        pytest.skip("this user may not mount a file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, leaving=0):
    with (disk / "filler").open("ab", buffering=0) as filler, suppress(OSError):
        while shutil.disk_usage(disk).free > leaving:
            filler.write(bytes(1 << 20))


def test_a_full_disk_loses_nothing_and_heals_alone(disk, tmp_path):
    with SimulatedNode(SeededChain(1, 10), slot_seconds=0.4) as node, home_in(tmp_path) as home:
        up = home.start("up", START_SLOT=1001, MIN_FREE_GB=0.2, **node.env("grpc"))
        api = httpx.Client(base_url=api_of(up), timeout=30)
        wait_healthy(api)
        settings = home.settings()

        def raw():
            return {m.value() for batch in scan(settings, topics.RAW.name("prism")) for m in batch}

        before = raw()
        fill(disk, leaving=150_000_000)
        wait_problem(api, "less room than MIN_FREE_GB")
        assert "MIN_FREE_GB" in home.run("status", expect=1)

        def stopped():
            fill(disk)  # also what the reserve gave up
            return not child(up, "kafka.Kafka") and "servers are stopped" in up.output

        wait_for(stopped, "the servers to stop")
        wait_for(lambda: fill(disk) or "is full" in up.http.get("/ready").text, "/ready to tell")
        assert not child(up, "kafka.Kafka")
        os.unlink(disk / "filler")

        assert wait_healthy(api)["complete_from"] == 1001
        assert before < raw()
        assert not list(disk.glob("kafka/data/*-stray"))
        assert (disk / "reserve").exists()

        shutil.rmtree(disk / "kafka/data")
        with suppress(AttributeError):  # it may have ended by itself
            child(up, "kafka.Kafka").kill()
        tip = node.tip
        wait_for(lambda: wait_healthy(api)["complete_through"] > tip + 30, "a new Kafka", 180)
        assert wait_healthy(api)["complete_from"] == 1001
        assert (disk / "kafka/kafka.failure.log").exists()
