"""Whose history is decoded when, and by whom."""

import threading
from types import SimpleNamespace

import pytest

from prism_core.pb.pipeline_pb2 import JournalEntry, Position
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.solana import market
from prism_domain.coverage.spans import Span
from prism_domain.decoders.catalogue import named
from prism_domain.decoders.coverage import read_coverage
from prism_domain.journal import position_key
from prism_history.decoders import service as history
from prism_history.decoders import waiting
from prism_runtime.health import Health
from prism_runtime.postgres.connection import connect
from prism_runtime.stop import Stop
from tests.support.decoders import add, assert_program_rows, complete, entry
from tests.support.waiting import wait_for


def asked(case, name):
    connection = case.store.connection
    return read_coverage(connection, [named(connection, name)], 0)[0].missing().asked


@pytest.fixture
def passes(case, monkeypatch):
    """What a worker's passes were given. Each lasts until it is told to end."""
    given, stopping = [], Stop()

    class Endless:
        def __init__(self, settings, connection, publisher, chain_id, owed, tick):
            self.tick = tick
            given.append({decoder.name: spans for decoder, spans in owed.items()})

        def run(self):
            while True:
                self.tick()
                stopping.wait(0.05)

    monkeypatch.setattr(history, "Filling", Endless)
    for name in ("_UNBROKEN", "_LOOK", "_MISSED", "IDLE"):
        monkeypatch.setattr(history, f"{name}_SECONDS", 0.1)
    case.fill()
    service = SimpleNamespace(settings=case.stack.settings, health=Health(60), stopping=stopping)
    worker = threading.Thread(target=history.Keeper(service, lambda _: True).run)
    worker.start()
    yield given
    stopping.set()
    worker.join()


def test_a_hole_does_not_wait_for_a_long_history(case, passes):
    add(case.stack, long := f"{case.name}_long", history_from=1)
    wait_for(lambda: passes and long in passes[-1], "the long pass")
    slot = case.slots[1]
    case.stack.query(f"DELETE FROM {case.name}.evt_order_filled WHERE slot = {slot}")
    wait_for(lambda: Span(slot, slot) in passes[-1].get(case.name, ()), "a pass with the hole")
    case.http.delete(f"/api/decoders/{long}?drop=true")


def test_a_problem_is_tried_again_though_no_live_block_brings_a_row(case, passes):
    case.stack.query("UPDATE decoders SET problem = 'locked' WHERE name = %s", case.name)
    case.stack.query(f"TRUNCATE {case.name}.evt_order_filled")
    wait_for(lambda: passes and case.name in passes[-1], "a trial")
    assert passes[-1][case.name][-1].last == case.slots[-1]
    assert history.is_served(case.store.connection, 0)


def test_a_command_that_waits_keeps_only_its_own_decoder_from_the_worker(case, passes):
    settings, over = case.stack.settings, threading.Event()

    def tick():
        if over.is_set():
            raise history._Over

    add(case.stack, other := f"{case.name}_other")
    with connect(settings) as connection:
        owed = {named(connection, other): [Span(1, 2)]}
        command = threading.Thread(
            target=history.attempt, args=(settings, connection, 0, owed, tick)
        )
        command.start()
        try:
            wait_for(lambda: passes, "the command's pass")
            case.stack.query(f"TRUNCATE {case.name}.evt_order_filled")
            wait_for(lambda: case.name in passes[-1], "the worker's pass")
        finally:
            over.set()
            command.join()
    case.http.delete(f"/api/decoders/{other}?drop=true")


def test_a_later_start_replaces_an_earlier_one(case):
    case.fill()
    add(case.stack, case.name, history_from=1)
    add(case.stack, case.name, history_from=case.slots[1])
    assert asked(case, case.name) == [Span(case.slots[1], case.slots[-1])]
    assert entry(case.stack, case.name).history[0].first == case.slots[1]


def test_waiting_ends_only_once_the_blocks_on_their_way_are_in_the_range_too(case, monkeypatch):
    """Ingest had sent two more blocks before the decoder came, and only then one with it."""
    records = [case.decode(case.chain.block(slot)) for slot in case.slots]
    case.write(records[0][0])
    position = JournalEntry(position=Position(head=case.slots[2]))
    monkeypatch.setattr(waiting, "read_journal", lambda _: {position_key(0): position})
    monkeypatch.setattr(waiting, "is_served", lambda *_: True)
    add(case.stack, case.name, history_from=case.slots[0])
    decoded = [case.decode(case.chain.block(slot)) for slot in case.slots]
    steps = [
        lambda: case.write(decoded=decoded[0][1]),
        lambda: case.write(records[1][0] + records[2][0]),
        lambda: case.write(*decoded[3]),
        lambda: case.write(decoded=decoded[1][1] + decoded[2][1]),
    ]
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: steps.pop(0)())
    monkeypatch.setattr(waiting, "time", clock)
    waiting.wait_for_history(case.stack.settings, case.name, 0)
    assert (steps, case.range) == ([], (1, 4))


@pytest.mark.long
@pytest.mark.outside_ci
def test_imported_blocks_are_decoded_with_no_node_and_no_worker(stack, tmp_path):
    chain, slots = SeededChain(1, 40, 1000, skip_rate=0), range(1001, 1005)
    for slot in slots:
        (tmp_path / f"{slot}.json").write_bytes(chain.block(slot).to_json())
    stack.env["STREAM_MODE"] = "none"
    stack.start_pipeline()
    stack.run("import", "--wait", *(tmp_path / f"{slot}.json" for slot in slots))
    command = "decoder", "add", market.IDL_FILE, "--name", "market", "--from", 1001
    assert "With --wait, this command does its work" in stack.run(*command)
    assert "can be read" in stack.run(*command, "--wait")
    assert complete(stack, "market") == (1001, 1004)
    assert_program_rows(stack, "market", chain, slots)
