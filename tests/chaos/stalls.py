"""The faults in which something stands still. Nobody restarts anything afterwards."""

import time

from prism_ingest.tracker import MAX_LINKS
from tests.chaos.health import STILL_SECONDS
from tests.support.freezing import busy_machine, frozen

_FEW = 30
_STRIDE = 200  # blocks, each within the time that a wait allows


def _pass(world, seconds, or_until=lambda: False):
    end = time.monotonic() + seconds
    world.wait(lambda: time.monotonic() > end or or_until(), "time to pass")


def freeze_kafka(world, random):
    """A broker that thaws on a busy machine names no leader for long enough to be believed."""
    world.recover()
    world.load(random)
    with busy_machine(4):
        with frozen(world.kafka.pid), world.health.standing_still("Kafka"):
            _pass(world, random.uniform(6, 20))
        with busy_machine(12):
            _pass(world, 4)
    world.recover()
    (api,) = world.running["api"]
    world.wait(lambda: api.http.get("/api/watch").json()["up_to_date"], "the API to read Kafka")


def freeze_service(services, world, random):
    """Until the status tells, or has had its time."""
    world.recover()
    (process,) = world.running[service := random.choice(services)]
    world.load(random)
    with frozen(process.popen.pid), world.health.standing_still(service):
        since = time.monotonic()
        _pass(world, STILL_SECONDS + 2, lambda: world.health.unhealthy_at > since + 5)
    world.recover()


def late_finality(world, random):
    """The second time by more blocks than ingest keeps links for. It moves a little, then jumps."""
    evm = world.evm
    evm.leave_fork()
    complete = "SELECT 1 FROM watermarks WHERE chain_id > 0 AND complete_through >= %s"
    final = "SELECT 1 FROM block_events WHERE chain_id > 0 AND kind = 'finalized' AND height = %s"
    world.stop_evm_finality(stop := max(evm.truth.finalized(), 0))
    world.flow(5)
    evm.leave_fork()
    first = evm.tip
    evm.idle(MAX_LINKS + 100 if len(evm.empty) == _FEW else _FEW)
    for height in range(evm.tip, first, -_STRIDE)[::-1]:
        world.wait(lambda h=height: world.stack.query(complete, h), "the empty blocks")
    world.stop_evm_finality(stop := stop + 10)
    world.wait(lambda: world.stack.query(final, stop), "finality, thousands late")
    world.stop_evm_finality(None)
    world.load(random)
