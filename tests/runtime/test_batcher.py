import pytest

from prism_runtime.kafka.batcher import Batcher, Batching


class Rig:
    def __init__(self, gather=0):
        self.now, self.flushed = 0.0, []
        self.batcher = Batcher(
            self.flushed.append, Batching(200, 0.1, 1000, gather), lambda: self.now
        )

    def add(self, count, at):
        self.now = at
        self.batcher.add([at] * count)
        return [len(batch) for batch in self.flushed]


def test_a_single_item_flushes_on_the_timeout():
    rig = Rig()
    assert rig.add(1, at=5) == []
    assert rig.add(0, at=5.099) == []
    assert rig.add(0, at=5.101) == [1]


def test_200_flush_at_once():
    rig = Rig()
    assert rig.add(199, at=0) == []
    assert rig.add(1, at=0) == [200]


def test_the_size_is_a_floor():
    assert Rig().add(5000, at=0) == [5000]


def test_a_batch_that_has_its_size_gathers_once_and_only_while_it_has_room():
    rig = Rig(gather=0.02)
    assert rig.add(200, at=0) == rig.add(100, at=0.015) == []
    assert rig.add(0, at=0.021) == [300]
    assert rig.add(1000, at=0.03) == [300, 1000]


def test_mixed_rates_fire_both_triggers_and_the_timeout_counts_from_the_first_item():
    rig = Rig()
    rig.add(150, at=0)
    assert rig.add(50, at=0.05) == [200]
    rig.add(3, at=0.06)
    assert rig.add(4, at=0.15) == [200]
    assert rig.add(0, at=0.17) == [200, 7]


def test_stop_drains_the_rest_once():
    rig = Rig()
    rig.add(7, at=0)
    rig.batcher.drain()
    rig.batcher.drain()
    assert rig.flushed == [[0] * 7]


def test_an_empty_queue_flushes_nothing():
    rig = Rig()
    rig.add(0, at=0)
    rig.add(0, at=60)
    rig.batcher.drain()
    assert (rig.flushed, rig.batcher.patience) == ([], None)


def test_a_failed_flush_keeps_its_items():
    def refuse(_):
        raise OSError

    batcher = Batcher(refuse, Batching(2, 1, 2))
    with pytest.raises(OSError):
        batcher.add([1, 2])
    assert batcher.room == 0
