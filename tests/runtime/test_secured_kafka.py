"""TLS, SASL and ACLs on one real broker, for librdkafka and for Faust's aiokafka."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth

from prism_core import topics
from prism_core.consumer import ConsumeError, consume
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import JournalEntry
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_domain.journal import write_entry
from prism_ops.doctor.kafka import examine_kafka
from prism_ops.migrate import upgrade_tables
from prism_refractor.faust_app import credentials
from prism_runtime.health import Health
from prism_runtime.kafka.clients import Cluster, DeliveryError, Publisher, Unreachable
from prism_runtime.kafka.lag import lag
from prism_runtime.kafka.topic_setup import create_topics, set_retention
from prism_runtime.kafka.watch import KafkaWatch
from tests.support.proxy import Proxy
from tests.support.recorded import assert_truth_matches
from tests.support.secured import KEY_PASSWORD, SecuredKafka
from tests.support.servers import Servers
from tests.support.serving import serve
from tests.support.stack import Stack, settings_of
from tests.support.tables import wait_complete
from tests.support.waiting import wait_for, wait_until_equal

pytestmark = [pytest.mark.integration, pytest.mark.long]

CHAIN = SeededChain(seed=7, transactions_per_block=10, skip_rate=0)
WRONG = {"KAFKA_SASL_PASSWORD": "hunter2222"}


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with SecuredKafka(tmp_path_factory.mktemp("secured")) as broker:
        yield broker


@pytest.fixture(scope="module")
def secured(kafka, servers, tmp_path_factory):
    """Its topics exist, and the user has the ACLs that the manual lists for the services."""
    with Stack(Servers(kafka.address, servers.postgres), tmp_path_factory.mktemp("stack")) as stack:
        kafka.allow("topic", f"{stack.name}.", "read", "write")
        kafka.allow("group", f"{stack.name}.", "read")
        yield stack


def connect_aiokafka(settings):
    async def connect():
        auth = credentials_to_aiokafka_auth(credentials(settings))
        client = AIOKafkaClient(bootstrap_servers=settings.brokers, **auth)
        try:
            await client.bootstrap()
            return (await client.fetch_all_metadata()).topics()
        finally:
            await client.close()

    return asyncio.run(connect())


def identity(kafka, certificate, key, password=""):
    files = {"CERT_FILE": kafka.files / certificate, "KEY_FILE": kafka.files / key}
    return {f"KAFKA_SSL_{n}": str(v) for n, v in (files | {"KEY_PASSWORD": password}).items()}


def test_blocks_flow_over_sasl_ssl_for_a_user_who_may_only_read_and_write(kafka, secured):
    env = kafka.env("SASLTLS", "SCRAM-SHA-512")
    assert secured.run("migrate", **env).count("was not checked: it needs DescribeConfigs") == 1
    with SimulatedNode(CHAIN, tip=1002) as node:
        services = [secured.start("ingest", START_SLOT=1000, **env, **node.env("poll"))]
        services += secured.start_pipeline(**env)
        wait_complete(secured, 1002)
        assert_truth_matches(secured, CHAIN, [1000, 1001, 1002], ["transactions", "memos"])
        settings = settings_of(secured.env | env)
        for topic in (topics.RAW, topics.SUCCESS):  # both clients have committed
            wait_until_equal(lambda topic=topic: lag(settings, topic), 0)
        for service in services:
            service.kill()

    blocks = consume(topics.BLOCKS, group=None, follow=False, settings=settings)
    assert {block.slot for block in blocks} == {1000, 1001, 1002}
    with pytest.raises(ConsumeError, match=r"[Gg]roup authorization failed"):
        next(consume(topics.BLOCKS, group="not-allowed", settings=settings))


def test_both_clients_connect_in_every_way(kafka, secured, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(kafka.files / "ca.pem"))  # the system's authorities
    ways = [
        kafka.env("TLS"),
        kafka.env("TLS", KAFKA_SSL_CA_FILE=""),
        kafka.env("MUTUAL", **identity(kafka, "client.pem", "client.key")),
        kafka.env("MUTUAL", **identity(kafka, "client.pem", "locked.key", KEY_PASSWORD)),
        kafka.env("SASL"),
        *(kafka.env("SASLTLS", name) for name in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")),
    ]
    for env in ways:
        assert topics.RAW.name(secured.name) in Cluster(settings_of(env)).topics(), env
        assert topics.RAW.name(secured.name) in connect_aiokafka(settings_of(env)), env


def test_both_clients_fail_with_wrong_settings_and_the_cause_is_named(kafka):
    def at(listener, host="127.0.0.1"):
        return {"KAFKA_BOOTSTRAP_SERVERS": f"{host}:{kafka.ports[listener]}"}

    stranger, plain = str(kafka.files / "stranger.pem"), {"KAFKA_BOOTSTRAP_SERVERS": kafka.address}
    cases = [
        (kafka.env("SASLTLS", "PLAIN", **WRONG), "refused .*KAFKA_SASL_PASSWORD"),
        (kafka.env("SASLTLS", "SCRAM-SHA-512", **WRONG), "refused .*KAFKA_SASL_PASSWORD"),
        (kafka.env("SASL", "PLAIN"), "not offer this KAFKA_SASL_MECHANISM: .*SCRAM-SHA-256"),
        (kafka.env("TLS", KAFKA_SSL_CA_FILE=stranger), "certificate is not trusted"),
        (kafka.env("TLS", KAFKA_SSL_CA_FILE=""), "certificate is not trusted"),
        (kafka.env("TLS", **at("TLS", "localhost")), "for another host name"),
        (kafka.env("MUTUAL"), "needs a client certificate"),
        (
            kafka.env("MUTUAL", **identity(kafka, "stranger.pem", "stranger.key")),
            "needs a client certificate",
        ),
        (at("TLS"), "needs TLS or SASL, check KAFKA_SECURITY_PROTOCOL"),
        (at("SASL"), "needs TLS or SASL, check KAFKA_SECURITY_PROTOCOL"),
        (kafka.env("TLS", **at("SASLTLS")), "needs TLS or SASL, check KAFKA_SECURITY_PROTOCOL"),
        (kafka.env("TLS", **plain), "no TLS, check KAFKA_SECURITY_PROTOCOL"),
        (kafka.env("SASL", **plain), "does not use SASL"),
    ]

    def attempt(case):
        settings = settings_of(case[0])
        with pytest.raises(KafkaConnectionError):
            connect_aiokafka(settings)
        with pytest.raises(Unreachable, match=case[1]) as failure:
            Cluster(settings).topics(timeout=4)
        assert "hunter2222" not in str(failure.value)

    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(attempt, cases))


def test_commands_and_services_name_a_wrong_password(kafka, secured):
    env, cause = kafka.env("SASLTLS", **WRONG), "refused KAFKA_SASL_USERNAME and KAFKA_SASL_PASS"
    writer = secured.start("writer", **env)
    for command in [secured.start(*args, **env) for args in (["migrate"], ["tail", "memo"])]:
        assert command.wait_exit() == 1
        (line,) = command.output.splitlines()
        assert cause in line
    writer.wait_output(cause)
    assert writer.probe("/ready") == 503
    assert writer.stop() == 0
    assert writer.output.count("Kafka is unavailable") == 1
    assert "hunter2222" not in writer.output


def test_a_broker_that_comes_back_and_refuses_is_reported_once_more(kafka, caplog):
    with Proxy("127.0.0.1", kafka.ports["SASLTLS"]) as proxy:
        env = kafka.env("SASLTLS", KAFKA_BOOTSTRAP_SERVERS=f"127.0.0.1:{proxy.port}", **WRONG)
        health = Health(60)
        watch = KafkaWatch(settings_of(env), [health])
        proxy.cut()
        assert not watch.check(timeout=1.5)
        proxy.restore()
        wait_for(lambda: watch.check() or "still unavailable" in caplog.text)
        assert not watch.check()
    away, refused = caplog.messages
    assert away.startswith("Kafka is unavailable")
    assert "KAFKA_SASL_PASSWORD" in refused
    assert health.away() == ["Kafka"]


def test_a_missing_acl_ends_the_refractor_and_a_producer_with_the_cause(kafka, secured):
    kafka.allow("topic", "bare.", "read", user="*")
    create_topics(settings_of(secured.env | {"TOPIC_PREFIX": "bare"}))
    env = kafka.env("SASLTLS", TOPIC_PREFIX="bare")
    _, line = secured.run("refractor", expect=1, **env).splitlines()  # after which path runs
    assert "bare.control.v1: Broker: Topic authorization failed" in line
    kafka.allow("topic", "bare.control.v1", "write")
    line = secured.run("refractor", expect=1, **env).splitlines()[-1]
    assert "group bare.refractor" in line
    assert "GroupAuthorizationFailed" in line

    # A user who may write some topic is refused for each record; any other, at the start.
    for user, words in (("prism", "Topic authorization failed"), ("idle", "allow this user Write")):
        env = kafka.env("SASLTLS", "PLAIN", TOPIC_PREFIX="bare", KAFKA_SASL_USERNAME=user)
        with pytest.raises(DeliveryError, match=words):
            write_entry(Publisher(settings_of(env)), "key", JournalEntry())


def test_the_api_needs_only_to_read_and_write_the_control_topic(kafka, secured):
    create_topics(settings_of(secured.env | {"TOPIC_PREFIX": "api"}))
    key, body = "admin-key-0123456789", {"addresses": ["0x" + "ab" * 20]}
    kafka.allow("topic", "api.control.v1", "read")
    upgrade_tables(database := secured.new_database())
    env = kafka.env("SASLTLS", TOPIC_PREFIX="api", ADMIN_KEYS=key, DATABASE_URL=database)
    with serve(secured, **env) as http:
        http.headers["X-API-Key"] = key
        error = http.post("/api/watch", json=body).json()["error"]
        assert "authorization failed" in error and error.endswith("nothing was changed")
        kafka.allow("topic", "api.control.v1", "write")
        assert [http.post("/api/watch", json=body).json()["added"] for _ in range(2)] == [1, 0]


def test_each_further_acl_allows_what_the_manual_says(kafka, caplog):
    settings = settings_of(kafka.env("SASLTLS", TOPIC_PREFIX="own", KAFKA_RETENTION_DAYS="1"))
    kafka.allow("topic", "own.", "read", "write")
    with pytest.raises(PrismError, match=r"may not create topic own\..*allow it Create"):
        create_topics(settings)
    kafka.allow("topic", "own.", "create", "describe_configs")
    create_topics(settings)
    assert "not checked" not in caplog.text
    with pytest.raises(PrismError, match=r"cannot set the retention of own\..*uthorization"):
        set_retention(settings)
    kafka.allow("topic", "own.", "alter_configs")
    set_retention(settings)

    # Reading without a group takes no ACL for one.
    write_entry(Publisher(settings), "key", JournalEntry(position={"head": 7}))
    (entry,) = consume(topics.JOURNAL, group=None, follow=False, settings=settings)
    assert entry.position.head == 7


def test_the_doctor_names_each_right_that_is_missing(kafka, secured):
    create_topics(settings_of(secured.env | {"TOPIC_PREFIX": "ill"}))
    settings = settings_of(kafka.env("SASLTLS", TOPIC_PREFIX="ill"))

    def faults():
        return [each.finding for each in examine_kafka(settings) if each.level == "fault"]

    assert "may not create topic ill." in faults()[0]
    kafka.allow("topic", "ill.", "read")
    no_group, no_write = faults()
    assert no_group == "this user lacks Read on the group ill.refractor"
    assert no_write.startswith("this user lacks Write on ill.")
    kafka.allow("topic", "ill.", "write")
    kafka.allow("group", "ill.", "read")
    assert faults() == []
