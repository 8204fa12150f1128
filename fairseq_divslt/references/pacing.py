"""Spaces out the requests that several threads send to one server."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime


class StoppedError(Exception):
    """The run is ending, so this request was not sent."""


class Pacer:
    """Lets threads send requests in turn, at most `requests_per_minute` of them between all the threads."""

    def __init__(self, requests_per_minute: int | None = None) -> None:
        self._gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next = 0.0
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def wait(self) -> None:
        """Block until a request may be sent. Raise StoppedError once `stop` has been called."""
        delay = 0.0
        while not self._stopped.wait(delay):
            with self._lock:
                now = time.monotonic()
                if (delay := self._next - now) <= 0:
                    self._next = now + self._gap
                    return
        raise StoppedError

    def pause(self, seconds: float) -> None:
        """Hold back every thread for `seconds`, since a server's rate limit counts all of them together."""
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)

    def stop(self) -> None:
        """Make every call of `wait`, now and later, raise StoppedError."""
        self._stopped.set()


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response's `headers` ask us to wait, or None if they do not say."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, unit * float(headers[name]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
