"""Other users of the machine can reach neither the servers of `prism up` nor their files."""

import os
import re
import stat
from pathlib import Path

import psycopg
import pytest
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from prism_dev.local.kafka import LocalKafka
from prism_dev.local.postgres import LocalPostgres
from prism_domain.store.readback import scan
from prism_runtime.kafka.clients import client_config
from tests.support.home import api_of, commands, home_in

pytestmark = pytest.mark.integration


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_home_whose_kafka_had_no_password_keeps_its_records_and_is_closed(tmp_path):
    with home_in(tmp_path) as home:
        before = LocalKafka(home.path)
        before.start()
        try:
            admin = AdminClient({"bootstrap.servers": before.address})
            admin.create_topics([NewTopic("mine", 1)])["mine"].result()
            producer = Producer({"bootstrap.servers": before.address})
            producer.produce("mine", b"kept")
            assert producer.flush(30) == 0
            del admin, producer
        finally:
            before.stop()
        for folder in (home.path, home.path / "kafka"):
            folder.chmod(0o777)

        up = home.start("up", STREAM_MODE="none", KAFKA_SECURITY_PROTOCOL="PLAINTEXT")
        api_of(up)
        variables, settings = home.variables(), home.settings()
        assert [m.value() for batch in scan(settings, "mine") for m in batch] == [b"kept"]
        for env in ({}, variables, {"KAFKA_SECURITY_PROTOCOL": "PLAINTEXT"}):
            home.run("tail control --to-end", **env)

        properties = (home.path / "kafka/server.properties").read_text()
        assert re.search(r"protocol.map=(\w+:SASL_PLAINTEXT,?){2}\n", properties)
        wrong = client_config(settings) | {"sasl.password": "guessed"}
        for config in ({"bootstrap.servers": settings.brokers}, wrong):
            with pytest.raises(KafkaException):
                AdminClient(config).list_topics(timeout=1)

        password = variables["KAFKA_SASL_PASSWORD"]
        assert password not in up.output + (home.path / "kafka/kafka.log").read_text()
        assert not [words for words in commands(up).values() if password in " ".join(words)]
        for name in (".", "kafka", "postgres", "kafka/password", "kafka/server.properties"):
            assert stat.S_IMODE((home.path / name).stat().st_mode) & 0o077 == 0, name


@pytest.mark.skipif(os.geteuid() != 0, reason="only root runs PostgreSQL as another user")
def test_under_root_postgres_needs_no_way_into_the_home_and_no_capability(tmp_path):
    tmp_path.chmod(0o700)
    server = LocalPostgres(tmp_path, {"fsync": "off"})
    for _ in ("new", "existing"):
        server.start()
        try:
            status = Path(f"/proc/{server.pid}/status").read_text()
            assert re.search(r"CapEff:\s+0+\n", status)
            with psycopg.connect(server.url) as connection:
                connection.execute("SELECT pg_reload_conf(), count(*) FROM pg_hba_file_rules")
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute("SELECT pg_read_file('../../password')")
        finally:
            server.stop()
    assert not (tmp_path / "postgres/cluster").is_symlink()
