"""librdkafka's own mock cluster, which can do what a real broker does only by chance."""

import ctypes
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from types import SimpleNamespace

from confluent_kafka import cimpl

from prism_core.topics import TOPICS
from prism_runtime.settings import Settings

_library = ctypes.CDLL(cimpl.__file__)


def _function(name, result, *parameters):
    return ctypes.CFUNCTYPE(result, *parameters)((f"rd_kafka_{name}", _library))


@contextmanager
def mock_kafka():
    """Has Prism's topics, with one partition each. `lead(topic, -1)` takes a leader away."""
    configuration = _function("conf_new", c_void_p)()
    setting = _function("conf_set", c_int, c_void_p, c_char_p, c_char_p, c_char_p, c_size_t)
    setting(configuration, b"log_level", b"0", None, 0)
    owner = _function("new", c_void_p, c_int, c_void_p, c_char_p, c_size_t)(
        0, configuration, None, 0
    )
    cluster = _function("mock_cluster_new", c_void_p, c_void_p, c_int)(owner, 1)
    create = _function("mock_topic_create", c_int, c_void_p, c_char_p, c_int, c_int)
    set_leader = _function("mock_partition_set_leader", c_int, c_void_p, c_char_p, c_int, c_int)
    for topic in TOPICS:
        assert create(cluster, topic.name("prism").encode(), 1, 1) == 0

    def lead(topic, broker):
        assert set_leader(cluster, topic.name("prism").encode(), 0, broker) == 0

    address = _function("mock_cluster_bootstraps", c_char_p, c_void_p)(cluster).decode()
    try:
        yield SimpleNamespace(settings=Settings(kafka_bootstrap_servers=address), lead=lead)
    finally:
        _function("mock_cluster_destroy", None, c_void_p)(cluster)
        _function("destroy", None, c_void_p)(owner)
