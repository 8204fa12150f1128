"""Opens campaigns of format 1, which lack a few columns of `schema.sql`.

Reading never changes such a file, so an archived, read-only campaign can be scored. The first write upgrades it.
"""

import sqlite3

VERSION = 2

# Each table's new columns, with their type and the value that they have in the rows of format 1.
_NEW_COLUMNS = {
    "campaign": [("words", "TEXT NOT NULL", "'{}'"), ("address", "TEXT", "NULL")],
    "raters": [("retired", "INTEGER NOT NULL", "0"), ("discarded", "INTEGER NOT NULL", "0")],
    "assignments": [("seen_at", "REAL", "NULL"), ("lapsed", "INTEGER NOT NULL", "0"), ("report", "TEXT", "NULL")],
}


def stored_version(db: sqlite3.Connection) -> int:
    """Give the format version of the campaign's file."""
    return db.execute("PRAGMA user_version").fetchone()[0]


def upgrade(db: sqlite3.Connection) -> None:
    """Bring a file of format 1 to the present format, inside the caller's transaction."""
    for table, columns in _NEW_COLUMNS.items():
        for name, kind, value in columns:
            default = "" if value == "NULL" else f"DEFAULT {value}"
            db.execute(f"ALTER TABLE {table} ADD COLUMN {name} {kind} {default}")
    db.execute("DROP INDEX one_unrated_each")
    db.execute(
        """CREATE UNIQUE INDEX one_held_each ON assignments (rater)
           WHERE scores IS NULL AND NOT lapsed AND report IS NULL"""
    )
    db.execute(f"PRAGMA user_version = {VERSION}")


def view_as_upgraded(db: sqlite3.Connection) -> None:
    """Put temporary views, which have the new columns, in front of the old tables. A rollback removes them."""
    for table, columns in _NEW_COLUMNS.items():
        added = ", ".join(f"{value} AS {name}" for name, _, value in columns)
        db.execute(f"CREATE TEMP VIEW {table} AS SELECT *, {added} FROM main.{table}")
