-- Instants are microseconds since 1970. Payloads and results are JSON, kept as it came.
-- The CHECKs use OR, as a long IN list is rebuilt for every statement.

CREATE TABLE identity (
    id       TEXT NOT NULL,  -- tells this database's webhook ids and mail from another's
    born     INTEGER NOT NULL,
    copied   INTEGER,        -- set in a backup; the daemon is held until someone resumes it
    -- No message gets this id or a lower one. AUTOINCREMENT would cost every send one more page.
    spent    INTEGER NOT NULL DEFAULT 0,
    probe    BLOB            -- written to learn whether the disk works again
) STRICT;

CREATE TABLE messages (
    id        INTEGER PRIMARY KEY,
    target    TEXT NOT NULL,
    state     TEXT NOT NULL DEFAULT 'scheduled',
    priority  INTEGER NOT NULL DEFAULT 5,
    due       INTEGER NOT NULL,
    expires   INTEGER,
    key       TEXT,
    sent      INTEGER NOT NULL,
    sender    TEXT NOT NULL,
    claims    INTEGER NOT NULL DEFAULT 0,  -- every start; the latest guards its outcome
    attempts  INTEGER NOT NULL DEFAULT 0,  -- the starts that were charged
    forgiven  INTEGER NOT NULL DEFAULT 0,  -- attempts made before the last restart
    losses    INTEGER NOT NULL DEFAULT 0,
    restarts  INTEGER NOT NULL DEFAULT 0,
    edits     INTEGER NOT NULL DEFAULT 0,
    interrupt INTEGER NOT NULL DEFAULT 0,
    notice    INTEGER NOT NULL DEFAULT 0,  -- an on_failure notice, which causes no others
    awaited   INTEGER NOT NULL DEFAULT 0,  -- its run waits for it
    job       TEXT,
    run       INTEGER,
    started   INTEGER,
    ended     INTEGER,
    -- A row that keeps its size is changed in place, which leaves a long payload where it is. So
    -- the state's name, the instants and this add up alike: 9 + 11 = 7 + 8 + 5 = 4 + 8 + 8.
    slack     BLOB DEFAULT x'0000000000000000000000',
    failure   TEXT,
    error     TEXT,
    headers   TEXT,
    payload   BLOB,
    previous  BLOB,
    result    BLOB,
    output    TEXT,
    audit     TEXT,  -- JSON lines; the sending and the success are read from the columns
    CHECK (CASE WHEN ended IS NULL THEN state = 'scheduled' OR state = 'running' AND claims > 0
           ELSE state = 'done' OR state = 'cancelled' OR state = 'failed' AND failure NOTNULL END),
    CHECK (priority BETWEEN 0 AND 9)
) STRICT;

CREATE INDEX messages_due ON messages (target, priority DESC, due) WHERE state = 'scheduled';
CREATE INDEX messages_running ON messages (id) WHERE state = 'running';
CREATE INDEX messages_failed ON messages (id) WHERE state = 'failed';
CREATE INDEX messages_expiring ON messages (expires) WHERE expires NOTNULL AND state = 'scheduled';
CREATE INDEX messages_of_run ON messages (run) WHERE run NOTNULL;
CREATE UNIQUE INDEX messages_key ON messages (target, key) WHERE key NOTNULL;

CREATE TABLE counts (
    target TEXT NOT NULL,
    state  TEXT NOT NULL,
    n      INTEGER NOT NULL,
    PRIMARY KEY (target, state)
) STRICT, WITHOUT ROWID;

CREATE TABLE paused (target TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
