"""A session's rest ends on a notification or a stop. Each rest here would last an hour."""

import threading
from contextlib import closing

from prism_runtime.health import Health
from prism_runtime.postgres.session import Session
from prism_runtime.stop import Stop


def test_no_notification_is_missed_between_rests_and_a_stop_ends_one(stack):
    stopping, channels = Stop(), ["first", "second"]
    with closing(Session(stack.settings, Health(60), "test")) as session:
        session.run(lambda connection: connection.execute("SELECT"))
        assert session.rest(channels, 3600, stopping) == set(channels)  # it did not listen before
        stack.query("NOTIFY first")
        session.run(lambda connection: connection.execute("SELECT"))
        assert session.rest(channels, 3600, stopping) == {"first"}
        threading.Timer(0.05, stack.query, ["NOTIFY second"]).start()
        assert session.rest(channels, 3600, stopping) == {"second"}
        threading.Timer(0.05, stopping.set).start()
        assert session.rest(channels, 3600, stopping) == set()
