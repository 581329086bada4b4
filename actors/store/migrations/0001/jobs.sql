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
    asked           INTEGER,        -- when a greeting was last run by hand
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
    CHECK (CASE WHEN ended IS NULL THEN status = 'scheduled' OR status = 'queued' OR status = 'running'
           ELSE status = 'green' OR status = 'yellow' OR status = 'red'
             OR status = 'cancelled' OR status = 'skipped' END)
) STRICT;

CREATE UNIQUE INDEX runs_slot ON runs (job, slot) WHERE slot NOTNULL AND skipped = 0;
CREATE INDEX runs_of_job ON runs (job);
CREATE INDEX runs_open ON runs (job) WHERE ended IS NULL;
