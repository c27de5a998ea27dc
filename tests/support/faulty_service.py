"""`prism`, with the call that FAULT names failing for as long as a file of that name exists."""

import os

from confluent_kafka import KafkaError, KafkaException

from prism_cli.main import main
from prism_domain.retention import limits
from prism_domain.watchlist.control_topic import ControlTopic
from prism_writer import service

FAULT = os.environ["FAULT"]
owner, name, error = {
    "rules": (
        ControlTopic,
        "version_in_force",
        KafkaException(KafkaError(KafkaError._FAIL, "injected")),
    ),
    "retention": (limits, "retain", ValueError("injected")),
    "lag": (service, "lags", ValueError("injected")),
}[FAULT]
sound = getattr(owner, name)


def faulty(*arguments):
    if os.path.exists(FAULT):
        raise error
    return sound(*arguments)


setattr(owner, name, faulty)
limits._LONGEST_WAIT = 1
main()
