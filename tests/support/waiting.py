import time


def _pause(since):
    """Longer as a wait goes on: each look costs CPU that the awaited work needs."""
    time.sleep(min(max((time.monotonic() - since) / 10, 0.05), 0.4))


def wait_for(condition, what="", timeout=60):
    """Polls until `condition()` is true, and returns its value."""
    began = time.monotonic()
    while not (value := condition()):
        assert time.monotonic() < began + timeout, f"timed out waiting for {what or condition}"
        _pause(began)
    return value


def wait_until_equal(read, expected, timeout=60):
    """Like wait_for, but a failure shows the difference."""
    began = time.monotonic()
    while (value := read()) != expected and time.monotonic() < began + timeout:
        _pause(began)
    assert value == expected
