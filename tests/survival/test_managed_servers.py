"""What managed Kafka and PostgreSQL impose, on real servers."""

import json
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from prism_core import topics
from prism_dev.local import programs
from prism_dev.local.kafka import LocalKafka
from prism_dev.local.ports import listening
from prism_dev.simulator.chain import SeededChain
from prism_runtime.kafka.clients import Cluster
from tests.support.stack import free_port
from tests.support.tables import publish, wait_complete
from tests.support.tools import give_up, require
from tests.support.waiting import wait_for

CHAIN = SeededChain(1, 20, skip_rate=0)


class PolicedKafka(LocalKafka):
    def __init__(self, home):
        source = Path(__file__).parents[1] / "support/SegmentPolicy.java"
        javac = programs.java().resolve().with_name("javac")
        subprocess.run([javac, "-cp", f"{programs.kafka_jars()}/*", "-d", home, source], check=True)
        policies = ("create.topic.policy.class.name", "alter.config.policy.class.name")
        super().__init__(home, dict.fromkeys(policies, "SegmentPolicy"))

    def _run(self, command, lock):
        return super()._run(
            [f"{part}:.." if part.endswith("/*") else part for part in command], lock
        )


def findings(stack, expect=0, **env):
    found = json.loads(stack.run("doctor", "--json", expect=expect, STREAM_MODE="none", **env))
    return {(each["level"], each["check"]): each["finding"] for each in found}


def assert_blocks_are_stored(stack, **env):
    stack.start_pipeline(**env)
    publish(stack, *map(CHAIN.block, range(1001, 1004)))
    assert wait_complete(stack, 1003)["complete_from"] == 1001


def test_a_policy_on_segments_is_a_warning_and_prism_installs(stack, tmp_path):
    (kafka := PolicedKafka(tmp_path)).start()
    env = {"KAFKA_BOOTSTRAP_SERVERS": kafka.address, "KAFKA_RETENTION_GB": 0.1}
    try:
        assert "must be at least" in findings(stack, **env)["warning", "policy"]
        settings = stack.settings.model_copy(update={"kafka_bootstrap_servers": kafka.address})
        assert not [name for name in Cluster(settings).topics() if name.startswith(stack.name)]
        for flags in ((), ("--set-retention",)):
            output = stack.run("migrate", *flags, **env)
            assert "policy refuses Prism's segment.bytes" in output
        Cluster(settings).require_topics()
    finally:
        kafka.kill()


def test_a_publication_for_all_tables_stops_nothing(stack):
    stack.query("CREATE PUBLICATION debezium FOR ALL TABLES")
    assert_blocks_are_stored(stack)
    without_identity = """SELECT relname FROM pg_class c WHERE relkind = 'r' AND relreplident = 'd'
        AND relnamespace = 'public'::regnamespace
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"""
    assert stack.query(without_identity) == []


def test_a_roles_own_timeouts_stop_nothing(stack):
    name = urlsplit(url := stack.new_database()).path[1:]
    for setting in ("statement_timeout", "lock_timeout"):
        stack.query(f"ALTER DATABASE {name} SET {setting} = '30ms'")
    stack.run("migrate", DATABASE_URL=url)
    stack.env["DATABASE_URL"] = f"{url}?options=-cstatement_timeout%3D0%20-clock_timeout%3D0"
    stack.query(
        """CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END';
        CREATE TRIGGER slowly AFTER INSERT ON blocks EXECUTE FUNCTION slowly()"""
    )
    assert_blocks_are_stored(stack, DATABASE_URL=url)


@contextmanager
def pgbouncer(url, mode):
    if not (program := shutil.which("pgbouncer")):
        give_up("Debian's pgbouncer is not on the PATH")
    server, port = urlsplit(url), free_port()
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "users").write_text(f'"{server.username}" "{server.password}"\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host={server.hostname} port={server.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = {folder}/users\npool_mode = {mode}\n"
            "default_pool_size = 60\n"
        )
        as_nobody = {"user": "nobody"} if folder.stat().st_uid == 0 else {}  # it refuses root
        process = subprocess.Popen([program, "-q", folder / "ini"], **as_nobody)
        try:
            wait_for(lambda: listening(port), "pgbouncer")
            yield url.replace(f":{server.port}/", f":{port}/")
        finally:
            process.kill()
            process.wait()


def test_transaction_pooling_is_named_and_session_pooling_works(stack):
    with pgbouncer(stack.settings.database, "transaction") as url:
        assert ("fault", "pooling") in findings(stack, 1, DATABASE_URL=url)
        for command in ("migrate", "writer"):
            assert "pooler in transaction mode" in stack.run(command, expect=78, DATABASE_URL=url)
    with pgbouncer(stack.settings.database, "session") as url:
        assert ("ok", "pooling") in findings(stack, DATABASE_URL=url)
        assert_blocks_are_stored(stack, DATABASE_URL=url)


@pytest.mark.parametrize(("codec", "seen"), [("gzip", "gzip"), ("none", "uncompressed")])
def test_the_topics_are_compressed_as_the_setting_says(stack, codec, seen):
    assert_blocks_are_stored(stack, KAFKA_COMPRESSION=codec)
    name = topics.SUCCESS.name(stack.name)
    command = [require("kcat"), "-C", "-e", "-b", stack.settings.brokers, "-t", name, "-d", "fetch"]
    told = subprocess.run([*command, "-f", ""], capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"aborted msgsets, (\w+)\)", told)) == {seen}
