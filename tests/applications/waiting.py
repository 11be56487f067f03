import contextlib
import time

from redis import RedisError


def wait_until(what, condition):
    """Polls `condition`, for which an error from a server counts as no."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with contextlib.suppress(RedisError):
            if condition():
                return
        time.sleep(0.05)
    raise AssertionError(f"timed out waiting until {what}")
