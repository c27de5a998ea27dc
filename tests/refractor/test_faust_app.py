"""The adapter's hold on Faust and aiokafka: an override of a name that has gone fails silently."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import Fetcher
from aiokafka.consumer.group_coordinator import GroupCoordinator
from faust import streams
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver

from prism_refractor import faust_app

ADAPTER = Path(faust_app.__file__)
ADDED = {"look_after", "last_fetched", "lag"}
USED = {
    AIOKafkaConsumer: {"_fetch_max_wait_ms", "_fetch_max_bytes", "_coordinator", "_fetcher"},
    Fetcher: {"_fetch_max_wait_ms", "_prefetch_backoff"},
    GroupCoordinator: {"_pending_exception"},
    driver.AIOKafkaConsumerThread: {"_consumer", "_ensure_consumer", "_create_worker_consumer"},
    driver.Consumer: {"_thread", "_acked", "_acked_index", "_committed_offset"},
    TableManager: {"_update_channels"},
}


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind)]


def private_attributes(path):
    return [node for node in nodes(path, ast.Attribute) if re.match("_[^_]", node.attr)]


def overrides():
    for node in nodes(ADAPTER, ast.ClassDef):
        names = [each.name for each in node.body if hasattr(each, "name")]
        names += [each.targets[0].id for each in node.body if isinstance(each, ast.Assign)]
        yield from ((node.name, name) for name in names if name not in ADDED)


@pytest.mark.parametrize(("subclass", "name"), list(overrides()))
def test_each_override_replaces_something_with_the_same_parameters(subclass, name):
    ours = getattr(faust_app, subclass)
    theirs = getattr(ours.__base__, name)
    if inspect.isfunction(own := vars(ours)[name]):
        assert list(inspect.signature(own).parameters) == list(inspect.signature(theirs).parameters)
        assert inspect.iscoroutinefunction(own) == inspect.iscoroutinefunction(theirs)


def test_each_private_name_that_the_adapter_uses_is_used_by_its_owner():
    assert {node.attr for node in private_attributes(ADAPTER)} == set().union(*USED.values())
    for owner, names in USED.items():
        files = {inspect.getfile(base) for base in owner.__mro__ if base is not object}
        found = {node.attr for file in files for node in private_attributes(Path(file))}
        assert names <= found, owner
    assert "_CStreamIterator" in vars(streams)


def test_no_other_module_uses_a_private_name_but_its_own():
    others = set(ADAPTER.parent.glob("*.py")) - {ADAPTER}
    assert {ast.unparse(n.value) for path in others for n in private_attributes(path)} == {"self"}
    bases = {ast.unparse(b) for path in others for n in nodes(path, ast.ClassDef) for b in n.bases}
    assert bases <= {"NamedTuple"}
