"""A service's loop that outlasts Kafka's absence."""

from collections.abc import Callable

from confluent_kafka import KafkaException

from prism_runtime.kafka.clients import Unreachable
from prism_runtime.logs import describe
from prism_runtime.retry import OUTAGE
from prism_runtime.service import Service


def take_turns(
    service: Service,
    loop: str,
    seconds: float,
    turn: Callable[[], None],
    outage: tuple[type[Exception], ...] = (KafkaException, Unreachable),
    rest: Callable[[], object] = lambda: None,
) -> None:
    """With a pause before each, until the service stops. Each tells the probes how it went.

    After one that went well, `rest` may wait until there is more to do.
    """
    while not service.stopping.wait(seconds):
        try:
            turn()
        except outage as error:
            service.health.waits_for_kafka(loop, describe(error))
            service.stopping.wait(OUTAGE.delay(2))
        else:
            service.health.beat(loop)
            rest()
