"""Three Kafka brokers, whose leaders are killed under load: `make brokers-check`."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from prism_core import topics
from prism_dev.local.kafka import LocalKafka
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.node import SimulatedNode
from prism_runtime.kafka.clients import Cluster
from tests.support.health import wait_healthy
from tests.support.recorded import assert_truth_matches
from tests.support.servers import Servers
from tests.support.serving import serve
from tests.support.stack import Stack, free_port
from tests.support.tables import wait_complete
from tests.support.waiting import wait_for


@pytest.fixture
def brokers(tmp_path):
    """By node id. Each is a controller too."""
    controllers = {number: f"127.0.0.1:{free_port()}" for number in (1, 2, 3)}
    found = {}
    for number, controller in controllers.items():
        properties = {}
        found[number] = broker = LocalKafka(tmp_path / f"broker{number}", properties)
        broker.cluster_id = found[1].cluster_id
        properties |= {
            "node.id": number,
            "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in controllers.items()),
            "listeners": f"PLAINTEXT://{broker.address},CONTROLLER://{controller}",
            "offsets.topic.replication.factor": 3,
            "default.replication.factor": 3,
            "min.insync.replicas": 2,
        }
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(LocalKafka.start, found.values()))
        yield found
    finally:
        for broker in found.values():
            broker.kill()


@pytest.mark.timeout(900)
def test_killing_each_leader_in_turn_loses_no_row_and_ends_no_service(servers, brokers, tmp_path):
    addresses = ",".join(broker.address for broker in brokers.values())
    with (
        Stack(Servers(addresses, servers.postgres), tmp_path, START_SLOT="1001") as stack,
        SimulatedNode(SeededChain(1, 100), slot_seconds=0.4) as node,
        serve(stack) as api,
    ):
        services = [*stack.start_pipeline(), stack.start("ingest", **node.env("grpc"))]
        cluster = Cluster(stack.settings)

        def partitions(topic):
            return cluster.topics()[topic.name(stack.name)].partitions.values()

        def in_sync():
            return all(len(each.isrs) == 3 for topic in topics.TOPICS for each in partitions(topic))

        for topic in (topics.RAW, topics.JOURNAL, topics.SUCCESS):
            wait_for(in_sync, "three replicas", 120)
            wait_complete(stack, node.tip)
            leader = brokers[Counter(each.leader for each in partitions(topic)).most_common()[0][0]]
            leader.kill()
            wait_complete(stack, node.tip + 10)
            wait_healthy(api)
            leader.start()
        node.pause()
        assert wait_complete(stack, node.chain.latest(node.tip))["complete_from"] == 1001
        assert_truth_matches(stack, node.chain, range(1001, node.tip + 1))
        for service in services:
            assert (service.popen.poll(), "starting over" in service.output) == (None, False)
        print(f"{stack.count('transactions') + stack.count('failed_transactions'):,} transactions")
