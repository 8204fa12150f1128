-- A campaign. Its format version is the database's user_version.

CREATE TABLE campaign (protocol TEXT NOT NULL);

CREATE TABLE media (id INTEGER PRIMARY KEY, content BLOB NOT NULL);

-- What a page shows. `panels` is a JSON list of {role, kind, text} or {role, kind, media, file}.
CREATE TABLE items (
    id INTEGER PRIMARY KEY,  -- in shuffled order
    direction TEXT NOT NULL,
    panels TEXT NOT NULL,
    wanted INTEGER NOT NULL,  -- raters
    given INTEGER NOT NULL DEFAULT 0,  -- assignments, rated or not
    rated INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX open_items ON items (direction, id) WHERE given < wanted;

-- Whom an item counts for. Systems that wrote the same share an item.
CREATE TABLE entries (
    item INTEGER NOT NULL REFERENCES items,
    system TEXT NOT NULL,  -- '' for a calibration item
    name TEXT NOT NULL,  -- the user's id
    consensus REAL
);
CREATE INDEX entries_by_item ON entries (item);

CREATE TABLE practice (
    id INTEGER PRIMARY KEY,  -- from 1, in the order shown
    panels TEXT NOT NULL,
    answers TEXT NOT NULL,  -- a JSON list, by question
    reason TEXT NOT NULL
);

CREATE TABLE raters (
    id INTEGER PRIMARY KEY,
    direction TEXT NOT NULL,
    name TEXT NOT NULL,
    token TEXT NOT NULL UNIQUE,
    practised INTEGER NOT NULL DEFAULT 0,
    UNIQUE (direction, name)
);

CREATE TABLE assignments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    ticket TEXT NOT NULL UNIQUE,  -- random: the only name of the item that a rater's browser learns
    rater INTEGER NOT NULL REFERENCES raters,
    item INTEGER NOT NULL REFERENCES items,
    shown_at REAL NOT NULL,  -- Unix time
    scores TEXT,  -- a JSON list, by question; NULL until rated
    rated_at REAL,
    corrections INTEGER NOT NULL DEFAULT 0,
    UNIQUE (item, rater)
);
CREATE INDEX assignments_by_rater ON assignments (rater);
CREATE UNIQUE INDEX one_unrated_each ON assignments (rater) WHERE scores IS NULL;
