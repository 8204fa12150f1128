"""Keeps the feeds that are open, each under a name that only its page knows, and bounds their number and their age.

A page that gets no answer sends its request again, and the network may deliver both, in any order. So a page names its
streams and numbers their requests itself, and nothing is done twice.
"""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from werkzeug.exceptions import Conflict, Gone, ServiceUnavailable

from fairseq_divslt.web.feeds import Feed
from fairseq_divslt.web.limits import Limits

_REMEMBERED = 1000  # names of closed streams


@dataclass
class _Entry:
    feed: Feed
    used: float  # when its last request ended
    number: int = 0  # of that request
    answer: Any = None  # to that request
    busy: bool = False
    closing: bool = False  # it is closed once it is no longer busy


class OpenStreams:
    """Lends each feed to one request at a time. `clock` gives the time in seconds."""

    def __init__(self, limits: Limits, clock: Callable[[], float]) -> None:
        self._limits, self._clock = limits, clock
        self._entries: dict[str, _Entry] = {}
        self._closed: deque[str] = deque(maxlen=_REMEMBERED)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, name: str, feed: Feed) -> None:
        """Keep `feed` under `name`, unless that is open. It must hold nothing costly yet, as it may be dropped."""
        self.close_idle()
        with self._lock:
            if name in self._closed:
                raise Gone("This stream has been closed.")
            if name not in self._entries and len(self._entries) >= self._limits.streams:
                raise ServiceUnavailable(
                    f"The server is full: it translates for {self._limits.streams} at a time. "
                    "Stop in another tab, or raise --max-streams."
                )
            self._entries.setdefault(name, _Entry(feed, self._clock()))

    def answer(self, name: str, number: int, work: Callable[[Feed], Any]) -> Any:
        """Return what `work` makes of the feed `name`, or the same answer again if request `number` has had one.

        If `work` raises an error, the feed's state is in doubt, and it is closed.
        """
        with self._lock:
            if (entry := self._entries.get(name)) is None:
                raise Gone("This stream has been closed.")
            if entry.busy or number < entry.number:
                raise Conflict("This stream is still working on a request, or has had a later one.")
            if number == entry.number:
                entry.used = self._clock()
                return entry.answer
            entry.busy = True
        try:
            entry.answer, entry.number = work(entry.feed), number
            return entry.answer
        except BaseException:
            entry.closing = True
            raise
        finally:
            entry.used, entry.busy = self._clock(), False
            self.close_idle()

    def is_busy(self, name: str) -> bool:
        """Tell whether the feed `name` is working on a request."""
        return bool((entry := self._entries.get(name)) and entry.busy)

    def close(self, name: str) -> None:
        """Close the feed `name` as soon as no request is using it, and for good."""
        with self._lock:
            self._closed.append(name)
            if entry := self._entries.get(name):
                entry.closing = True
        self.close_idle()

    def close_idle(self) -> None:
        """Close the feeds that have had no request for too long, and those that were waiting to be closed."""
        oldest = self._clock() - self._limits.idle_seconds
        with self._lock:
            due = [name for name, e in self._entries.items() if not e.busy and (e.closing or e.used < oldest)]
            feeds = [self._entries.pop(name).feed for name in due]
        for feed in feeds:
            feed.close()
