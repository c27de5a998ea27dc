import time


def wait_for(condition, what="", timeout=60):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(0.05)
    return value


def wait_until_equal(read, expected, timeout=60):
    """Like wait_for, but a failure shows the difference."""
    deadline = time.monotonic() + timeout
    while (value := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert value == expected
