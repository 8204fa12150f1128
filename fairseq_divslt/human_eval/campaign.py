"""Creates and opens campaigns. A *campaign* is one study's SQLite file, with its items, media, raters and ratings.

Reading never changes a file of an earlier format, so an archived, read-only one can be scored. A write upgrades it.
"""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.protocols import PROTOCOLS, Protocol
from fairseq_divslt.storage.manifests import check_version
from fairseq_divslt.storage.outputs import atomic_file

_APPLICATION_ID = int.from_bytes(b"DSLT", "big")
_WAIT_SECONDS = 60  # for another process, such as an export, to let go of the file

_VERSION = 3
# The format that brought each later column of `schema.sql`, its table, name and type, and its value in earlier rows.
_ADDED_COLUMNS = [
    (2, "campaign", "words", "TEXT NOT NULL", "'{}'"),
    (2, "campaign", "address", "TEXT", "NULL"),
    (2, "raters", "retired", "INTEGER NOT NULL", "0"),
    (2, "raters", "discarded", "INTEGER NOT NULL", "0"),
    (2, "assignments", "seen_at", "REAL", "NULL"),
    (2, "assignments", "lapsed", "INTEGER NOT NULL", "0"),
    (2, "assignments", "report", "TEXT", "NULL"),
    (3, "assignments", "chosen_at", "REAL", "NULL"),
    (3, "entries", "dropped", "INTEGER NOT NULL", "0"),
]


def is_campaign(path: Path) -> bool:
    """Tell whether the file is an SQLite database. Only opening it shows whether it is a campaign."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


@contextmanager
def new_campaign(path: Path, protocol: Protocol) -> Iterator[sqlite3.Connection]:
    """Yield an empty campaign, which appears at `path` if the block ends well."""
    if path.exists():
        raise UserError(f"{path} exists, and may hold ratings. Name a new file, or delete it first.")
    with atomic_file(path) as scratch, _named_errors(path):
        scratch.touch(0o600)  # it holds the raters' links
        with closing(sqlite3.connect(scratch)) as db, db:
            db.row_factory = sqlite3.Row
            db.executescript(
                f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {_VERSION}; BEGIN;"
                + files(__package__).joinpath("schema.sql").read_text(encoding="utf-8")
            )
            db.execute("INSERT INTO campaign (protocol) VALUES (?)", [protocol.name])
            yield db


class Campaign:
    """An open campaign, which threads may share.

    It keeps SQLite's rollback journal. With a write-ahead log, a copy of the file alone could lack the latest ratings.
    """

    def __init__(self, path: Path) -> None:
        not_ours = UserError(f"{path} is not a campaign. Give the --out file of `divslt human create`.")
        if not is_campaign(path):
            raise not_ours
        self.path = path
        self._lock = threading.Lock()
        with _named_errors(path):
            self._db = sqlite3.connect(path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
            self._db.row_factory = sqlite3.Row
            self._db.execute("PRAGMA synchronous = EXTRA")  # a commit outlasts a power cut
            if self._db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise not_ours
        with self.transaction() as db:
            self.protocol = PROTOCOLS[db.execute("SELECT protocol FROM campaign").fetchone()[0]]

    def __enter__(self) -> "Campaign":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield the database, in the present format. With `write`, the block's changes are on disk when it ends.

        If the block fails, none of them is kept.
        """
        with self._lock, _named_errors(self.path), self._db:
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            check_version(version, _VERSION, str(self.path))
            if version < _VERSION:
                (_upgrade if write else _view_as_upgraded)(self._db, version)
            yield self._db
            if not write:
                self._db.rollback()


def _upgrade(db: sqlite3.Connection, version: int) -> None:
    """Bring a file of the format `version` to the present one, inside the caller's transaction."""
    for since, table, name, kind, value in _ADDED_COLUMNS:
        if since > version:
            default = "" if value == "NULL" else f"DEFAULT {value}"
            db.execute(f"ALTER TABLE {table} ADD COLUMN {name} {kind} {default}")
    if version == 1:
        db.execute("DROP INDEX one_unrated_each")
        db.execute(
            """CREATE UNIQUE INDEX one_held_each ON assignments (rater)
               WHERE scores IS NULL AND NOT lapsed AND report IS NULL"""
        )
    db.execute(f"PRAGMA user_version = {_VERSION}")


def _view_as_upgraded(db: sqlite3.Connection, version: int) -> None:
    """Put temporary views, which have the later columns, in front of the tables. A rollback removes them."""
    lacking = [(table, f"{value} AS {name}") for since, table, name, _, value in _ADDED_COLUMNS if since > version]
    for table in dict(lacking):
        added = ", ".join(column for owner, column in lacking if owner == table)
        db.execute(f"CREATE TEMP VIEW {table} AS SELECT *, rowid AS rowid, {added} FROM main.{table}")


@contextmanager
def _named_errors(path: Path) -> Iterator[None]:
    """Turn a full disk, or a damaged or read-only file, into a `UserError`. A broken constraint is our own fault."""
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path}: {error}.") from None
