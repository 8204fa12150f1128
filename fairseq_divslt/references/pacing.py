"""Spaces out the requests of all threads."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime


class StoppedError(Exception):
    """The run is ending, so this request was not sent."""


class Pacer:
    def __init__(self, requests_per_minute: int | None = None) -> None:
        self._gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next = 0.0
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def wait(self) -> None:
        """Return when a request may be sent."""
        delay = 0.0
        while not self._stopped.wait(delay):
            with self._lock:
                now = time.monotonic()
                if (delay := self._next - now) <= 0:
                    self._next = now + self._gap
                    return
        raise StoppedError

    def pause(self, seconds: float) -> None:
        """Hold back every thread: a server's limit is on all of them together."""
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)

    def stop(self) -> None:
        self._stopped.set()


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks us to wait, if it says."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, unit * float(headers[name]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
