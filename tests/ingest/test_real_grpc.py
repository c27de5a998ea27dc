"""Ingest against grpcio's own server, where the simulator has a transport of its own."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from prism_core import topics
from prism_core.pb import simulator_pb2 as pb
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.solana.node_state import NodeState, SlotUpdate
from prism_dev.simulator.solana.updates import updates_for
from tests.support.proxy import Proxy
from tests.support.recorded import assert_truth_matches
from tests.support.secured import make_certificates
from tests.support.tables import wait_complete
from tests.support.waiting import wait_for

TOKEN = "a-private-token"


@contextmanager
def geyser(chain, slots, certificates=None, **compression):
    """Streams these slots to each subscriber."""
    state = NodeState(chain, chain.first_slot, 32)

    def subscribe(requests, context):
        if dict(context.invocation_metadata()).get("x-token") != TOKEN:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "No valid auth token")
        request = next(requests)
        context.send_initial_metadata(())
        context.add_callback((ended := threading.Event()).set)
        for slot in slots:
            yield pb.Update(ping=pb.Nothing()).SerializeToString()
            yield from updates_for(request, SlotUpdate(slot), state)
        ended.wait()

    server = grpc.server(ThreadPoolExecutor(2), **compression)
    method = grpc.stream_stream_rpc_method_handler(subscribe, pb.Request.FromString)
    handler = grpc.method_handlers_generic_handler("geyser.Geyser", {"Subscribe": method})
    server.add_generic_rpc_handlers([handler])
    if certificates:
        pair = [(certificates / f"server.{part}").read_bytes() for part in ("key", "pem")]
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(0).wait()


def ingest(stack, url, **env):
    return stack.start("ingest", STREAM_MODE="grpc", GRPC_ENDPOINT=url, **env)


def test_a_private_authority_is_trusted_once_it_is_named_and_every_row_comes(stack, tmp_path):
    chain, files = SeededChain(1, 200), make_certificates(tmp_path)
    slots = chain.slots(1001, 1010)
    with geyser(chain, slots, files, compression=grpc.Compression.Gzip) as port:  # even unasked
        url = f"https://127.0.0.1:{port}"
        untrusting = ingest(stack, url, X_TOKEN=TOKEN)
        misplaced = ingest(stack, f"{url}/{TOKEN}", GRPC_CA_FILE=files / "ca.pem")
        untrusting.wait_output("name its authority in GRPC_CA_FILE")
        misplaced.wait_output("No valid auth token; gRPC sends no part of the URL")
        assert (untrusting.stop(), misplaced.stop(), TOKEN in misplaced.output) == (0, 0, False)

        ingest(stack, url, X_TOKEN=TOKEN, GRPC_CA_FILE=files / "ca.pem")
        stack.start_pipeline()
        wait_complete(stack, slots[-1])
    assert_truth_matches(stack, chain, slots)


@pytest.mark.parametrize(("setting", "compressed"), [("", False), ("gzip", True)])
def test_messages_are_compressed_only_when_that_is_asked_for(stack, setting, compressed):
    chain = SeededChain(1, 50, skip_rate=0)
    if_accepted = [("grpc.default_compression_level", 1)]  # gzip, as Yellowstone does
    with geyser(chain, [1001], options=if_accepted) as port, Proxy("127.0.0.1", port) as wire:
        wire.replies = bytearray()
        ingest(stack, f"http://127.0.0.1:{wire.port}", X_TOKEN=TOKEN, GRPC_COMPRESSION=setting)
        wait_for(lambda: stack.records(topics.RAW), "the block")
    assert (b"\x1f\x8b\x08\x00" in wire.replies) == compressed
