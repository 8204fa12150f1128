"""Keeps the feeds that are open, each under a name that only its page knows, and bounds their number and their age."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from werkzeug.exceptions import Conflict, Gone, ServiceUnavailable

from fairseq_divslt.web.feeds.base import Feed
from fairseq_divslt.web.limits import Limits


@dataclass
class _Entry:
    feed: Feed
    used: float  # when its last request ended
    busy: bool = False
    closing: bool = False  # it is closed once it is no longer busy


class OpenStreams:
    """Lends each feed to one request at a time. `clock` gives the time in seconds."""

    def __init__(self, limits: Limits, clock: Callable[[], float]) -> None:
        self._limits, self._clock = limits, clock
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, feed: Feed) -> str:
        """Keep `feed`, and return its name. It must hold nothing costly yet, as it is dropped if there is no room."""
        self.close_idle()
        with self._lock:
            if len(self._entries) >= self._limits.streams:
                raise ServiceUnavailable(
                    f"The server is full: it translates for {self._limits.streams} at a time. "
                    "Stop in another tab, or raise --max-streams."
                )
            self._entries[name := secrets.token_urlsafe(16)] = _Entry(feed, self._clock())
        return name

    @contextmanager
    def use(self, name: str) -> Iterator[Feed]:
        """Yield the feed `name`. If that raises an error, its state is in doubt, and it is closed."""
        with self._lock:
            if (entry := self._entries.get(name)) is None:
                raise Gone("This stream has been closed.")
            if entry.busy:
                raise Conflict("This stream is still working on a request.")
            entry.busy = True
        try:
            yield entry.feed
        except BaseException:
            entry.closing = True
            raise
        finally:
            entry.used, entry.busy = self._clock(), False
            self.close_idle()

    def keep(self, name: str) -> None:
        """Count the feed `name` as used just now, if it is open."""
        if entry := self._entries.get(name):
            entry.used = self._clock()

    def close(self, name: str) -> None:
        """Close the feed `name`, if it is open, as soon as no request is using it."""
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
