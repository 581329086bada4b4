-- An import writes its rows under a new version, in short transactions, and takes effect when
-- the list's version is raised to it.
CREATE TABLE lists (
    name    TEXT PRIMARY KEY,
    version INTEGER NOT NULL DEFAULT 0,
    oldest  INTEGER NOT NULL DEFAULT 0,  -- rows of earlier versions were dropped by a sync
    staging INTEGER NOT NULL DEFAULT 0   -- the latest import to begin
) STRICT, WITHOUT ROWID;

CREATE TABLE recipients (
    list    TEXT NOT NULL,
    person  TEXT NOT NULL,  -- what all spellings of the address have in common
    version INTEGER NOT NULL,
    zone    TEXT NOT NULL,
    email   TEXT NOT NULL,
    name    TEXT NOT NULL,
    fields  TEXT NOT NULL,
    PRIMARY KEY (list, person, version)
) STRICT, WITHOUT ROWID;

CREATE INDEX recipients_zone ON recipients (list, zone);

CREATE VIEW members AS
SELECT r.* FROM lists l CROSS JOIN recipients r ON r.list = l.name
WHERE r.version BETWEEN l.oldest AND l.version
  AND NOT EXISTS (SELECT 1 FROM recipients newer
                  WHERE newer.list = r.list AND newer.person = r.person
                    AND newer.version > r.version AND newer.version <= l.version);

CREATE TABLE list_zones (
    list     TEXT NOT NULL,
    zone     TEXT NOT NULL,
    born     INTEGER NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,  -- rises whenever someone may have joined
    PRIMARY KEY (list, zone)
) STRICT, WITHOUT ROWID;

CREATE TABLE unsubscribed (
    person TEXT PRIMARY KEY,
    at     INTEGER NOT NULL,
    by     TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE tokens (token TEXT PRIMARY KEY, person TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE token_key (key BLOB NOT NULL) STRICT;
INSERT INTO token_key VALUES (randomblob(32));

-- A round is one zone's turn in one occurrence of an occasion.
CREATE TABLE rounds (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    job      TEXT NOT NULL,
    occasion TEXT NOT NULL,
    period   TEXT NOT NULL,  -- the year; for an occasion in a field, the date
    zone     TEXT NOT NULL,
    day      TEXT NOT NULL,
    send_at  INTEGER NOT NULL,
    ends_at  INTEGER NOT NULL,
    state    TEXT NOT NULL,
    revision INTEGER,  -- of the list's zone, when it was last gone through
    settled  INTEGER,  -- when that was
    counted  INTEGER NOT NULL DEFAULT 0,  -- mails that earlier messages have reported
    message  INTEGER,
    run      INTEGER,
    UNIQUE (job, occasion, period, zone),
    CHECK (state IN ('held', 'pending', 'done', 'cancelled'))
) STRICT;

CREATE INDEX rounds_pending ON rounds (job, send_at) WHERE state = 'pending';

-- The key is the promise: one mail for each job, occasion, year and person.
CREATE TABLE greetings (
    job      TEXT NOT NULL,
    occasion TEXT NOT NULL,
    year     INTEGER NOT NULL,
    person   TEXT NOT NULL,
    round    INTEGER NOT NULL,
    status   TEXT NOT NULL,
    at       INTEGER NOT NULL,
    detail   TEXT,
    PRIMARY KEY (job, occasion, year, person),
    CHECK (status = 'sending' OR status = 'sent' OR status = 'retrying' OR status = 'failed'
           OR status = 'unknown' OR status = 'missed')
) STRICT, WITHOUT ROWID;

CREATE INDEX greetings_of_round ON greetings (round, status);
