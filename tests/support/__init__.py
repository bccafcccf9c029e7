"""What the tests share."""

import time


def wait_until(predicate, timeout=120, what="the condition"):
    """Polls until `predicate` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"waited {timeout} s in vain for {what}"
        time.sleep(0.2)
    return result
