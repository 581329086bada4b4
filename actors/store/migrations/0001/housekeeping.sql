-- Batches whose messages may be both here and in a month's archive file, until they are settled.
CREATE TABLE archiving (
    batch   INTEGER NOT NULL,
    month   TEXT NOT NULL,
    after   INTEGER NOT NULL,  -- the batch lies among the ids after this,
    through INTEGER NOT NULL,  -- up to this
    closed  INTEGER NOT NULL DEFAULT 0,  -- it may delete no more, so its spare copies can go
    PRIMARY KEY (batch, month)
) STRICT, WITHOUT ROWID;
