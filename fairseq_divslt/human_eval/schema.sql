-- A campaign. Its format version is the database's user_version: campaign.py lists what earlier ones lack.

CREATE TABLE campaign (
    protocol TEXT NOT NULL,
    words TEXT NOT NULL DEFAULT '{}',  -- JSON: the page's translated words, by direction ('' for all) and key
    address TEXT  -- what the raters' links started with when the campaign was last served
);

CREATE TABLE media (id INTEGER PRIMARY KEY, content BLOB NOT NULL);

-- What a page shows. `panels` is a JSON list of {role, kind, text, lang (optional)} or {role, kind, media, file}.
-- The three counts follow from the assignments: assignment.recount keeps them.
CREATE TABLE items (
    id INTEGER PRIMARY KEY,  -- in shuffled order
    direction TEXT NOT NULL,
    panels TEXT NOT NULL,
    wanted INTEGER NOT NULL,  -- raters that the item needs in all; 0 if all its entries are dropped
    given INTEGER NOT NULL DEFAULT 0,  -- raters who have rated it or hold it
    rated INTEGER NOT NULL DEFAULT 0  -- ratings that count
);
CREATE INDEX open_items ON items (direction, id) WHERE given < wanted;

-- The systems that an item counts for. Systems that wrote the same share an item.
CREATE TABLE entries (
    item INTEGER NOT NULL REFERENCES items,
    system TEXT NOT NULL,  -- '' for a calibration item
    name TEXT NOT NULL,  -- the user's id
    consensus REAL,
    dropped INTEGER NOT NULL DEFAULT 0  -- 1 if the organiser dropped it, or mended it in a copy: no rating counts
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
    token TEXT NOT NULL UNIQUE,  -- the secret part of the rater's link
    practised INTEGER NOT NULL DEFAULT 0,  -- practice items done
    retired INTEGER NOT NULL DEFAULT 0,  -- 1 if the link is closed
    discarded INTEGER NOT NULL DEFAULT 0,  -- 1 if the rater is retired and their ratings do not count
    UNIQUE (direction, name)
);

-- An item that was handed to a rater. The rater holds it until it is rated, reported or lapsed.
CREATE TABLE assignments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    ticket TEXT NOT NULL UNIQUE,  -- random: the only name of the item that a rater's browser learns
    rater INTEGER NOT NULL REFERENCES raters,
    item INTEGER NOT NULL REFERENCES items,
    shown_at REAL NOT NULL,  -- Unix time at which it was handed out
    scores TEXT,  -- a JSON list, by question; NULL until rated
    rated_at REAL,
    corrections INTEGER NOT NULL DEFAULT 0,
    seen_at REAL,  -- when the rater's page last asked for it again; NULL if it has not
    lapsed INTEGER NOT NULL DEFAULT 0,  -- 1 if it went to another rater. A rating that comes after that is late.
    report TEXT,  -- what the rater says is wrong with it; NULL unless reported
    chosen_at REAL,  -- when the rater chose the scores, by their device's clock; NULL in ratings from before format 3
    UNIQUE (item, rater)
);
CREATE INDEX assignments_by_rater ON assignments (rater);
CREATE UNIQUE INDEX one_held_each ON assignments (rater) WHERE scores IS NULL AND NOT lapsed AND report IS NULL;
