"""Keeps each reply as it arrives, so that a run that was killed does not pay for it again."""

import sqlite3
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.manifests import check_version

_VERSION = 1

Ending = Literal["complete", "cut off", "refused"]


@dataclass(frozen=True)
class Reply:
    """A language model's answer to one prompt. `ending` says whether it is complete, cut off or refused."""

    text: str
    ending: Ending
    max_tokens: int  # the limit that it was written under


class ReplyStore:
    """Keeps replies in an SQLite file, which is locked while open: a second run beside the first would pay twice."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            self._execute("PRAGMA locking_mode = EXCLUSIVE")
            check_version(self._execute("PRAGMA user_version")[0], _VERSION, str(path))
            self._execute("CREATE TABLE IF NOT EXISTS replies (request TEXT PRIMARY KEY, text, ending, max_tokens)")
            self._execute(f"PRAGMA user_version = {_VERSION}")
        except UserError:
            self.close()
            raise

    def get(self, request: str) -> Reply | None:
        """Return the reply stored for `request`, a hash of what was asked, or None."""
        row = self._execute("SELECT text, ending, max_tokens FROM replies WHERE request = ?", request)
        return Reply(*row) if row else None

    def put(self, request: str, reply: Reply) -> None:
        """Store `reply` for `request` at once, in place of any earlier one."""
        self._execute("REPLACE INTO replies VALUES (?, ?, ?, ?)", request, reply.text, reply.ending, reply.max_tokens)

    def close(self) -> None:
        """Close the file, which releases its lock."""
        self._connection.close()

    def _execute(self, statement: str, *values: object) -> Any:
        with self._lock:
            try:
                return self._connection.execute(statement, values).fetchone()
            except sqlite3.Error as error:
                if "locked" in str(error):
                    raise UserError(f"{self._path} is in use by another run. Wait for it, or end it.") from None
                raise UserError(f"{self._path}: replies cannot be kept here ({error}).") from None
