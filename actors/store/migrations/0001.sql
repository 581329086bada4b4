-- Instants are microseconds since 1970. Payloads and results are JSON, kept as it came.
-- The CHECKs use OR, as a long IN list is rebuilt for every statement.

CREATE TABLE identity (
    id       TEXT NOT NULL,  -- tells this database's webhook ids and mail from another's
    born     INTEGER NOT NULL,
    copied   INTEGER,        -- set in a backup; the daemon is held until someone resumes it
    probe    BLOB            -- written to learn whether the disk works again
) STRICT;

CREATE TABLE messages (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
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

CREATE TABLE jobs (
    name            TEXT PRIMARY KEY,
    source          TEXT NOT NULL,
    written         TEXT,           -- the settings of a job that was added over the socket
    digest          TEXT NOT NULL,  -- changes with any setting
    timing          TEXT NOT NULL,  -- changes with the schedule
    override        INTEGER,        -- `job enable` or `job disable`
    enabled         INTEGER NOT NULL,
    anchor          INTEGER NOT NULL,  -- when the schedule was set
    since           INTEGER NOT NULL,  -- that, or when the job was last enabled
    next_slot       INTEGER,
    next_run        INTEGER,        -- the slot plus its jitter
    changed_by      TEXT NOT NULL,
    changed_at      INTEGER NOT NULL,
    light           TEXT NOT NULL DEFAULT 'grey',
    last_run        INTEGER,
    last_success    INTEGER,
    runs            INTEGER NOT NULL DEFAULT 0,
    processed       INTEGER NOT NULL DEFAULT 0,
    processed_total INTEGER NOT NULL DEFAULT 0,
    overlaps        INTEGER NOT NULL DEFAULT 0,  -- slots dropped in a row behind one run
    CHECK (source = 'file' OR source = 'standard' OR source = 'socket' AND written NOTNULL)
) STRICT;

CREATE TABLE runs (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    job       TEXT NOT NULL,
    status    TEXT NOT NULL,
    slot      INTEGER,
    by        TEXT,
    dry_run   INTEGER NOT NULL DEFAULT 0,
    started   INTEGER,
    ended     INTEGER,
    skipped   INTEGER NOT NULL DEFAULT 0,  -- how many slots a skipped row stands for
    processed INTEGER NOT NULL DEFAULT 0,
    summary   TEXT,
    error     TEXT,
    tally     BLOB,  -- JSON: how its calls have come out so far
    plan      BLOB,  -- JSON: the definition that it started with, until it ends
    CHECK (CASE WHEN ended IS NULL THEN status = 'queued' OR status = 'running'
           ELSE status = 'green' OR status = 'yellow' OR status = 'red'
             OR status = 'cancelled' OR status = 'skipped' END)
) STRICT;

CREATE UNIQUE INDEX runs_slot ON runs (job, slot) WHERE slot NOTNULL AND skipped = 0;
CREATE INDEX runs_of_job ON runs (job);
CREATE INDEX runs_open ON runs (job) WHERE ended IS NULL;
