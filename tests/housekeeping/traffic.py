"""Messages for housekeeping to work on, and looking at where they went."""

import sqlite3
from contextlib import closing

from tidewheel.times import parse_duration

TARGETS = """
[targets.act]
python = "handlers:act"
attempts = 1
concurrency = 500
retention = "1d"
[targets.slow]
python = "handlers:act"
attempts = 1
retention = "40d"
"""
ARCHIVE = '[jobs.keep]\ntype = "archive-messages"\n'


async def leap(rig, span):
    """Let time pass at once. Each job that it passes runs one time."""
    rig.clock.advance(parse_duration(span))
    await rig.settle()


async def without_standard_jobs(rig):
    for name in "standard-delete", "standard-recover":
        await rig.client.disable_job(name)


async def run(rig, job, **options):
    ran = await rig.client.run_job(job, wait=True, **options)
    assert ran.status == "green", ran
    return ran


async def listed(rig, **filters):
    """The ids of the users' own messages."""
    page = await rig.client.messages(limit=10_000, **filters)
    return [message.id for message in page.messages if not message.target.startswith("@")]


def add_done(db, count, *, ended="0", size=100, key="NULL"):
    """Messages of `act` that succeeded long ago. `ended` and `key` are SQL on the row's `i`."""
    db.execute(
        f"""WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
            INSERT INTO messages (target, state, due, sent, sender, claims, attempts, started,
                ended, key, payload)
            SELECT 'act', 'done', i, i, 'test', 1, 1, i, {ended}, {key},
                CAST(printf('"%0{size}d"', i) AS BLOB) FROM n"""
    )
    db.execute(
        "INSERT INTO counts VALUES ('act', 'done', ?) ON CONFLICT DO UPDATE SET n = n + excluded.n",
        (count,),
    )


async def fill(rig, count, **options):
    await rig.daemon.store.write(lambda tx: add_done(tx.db, count, **options))


def query(path, sql):
    with closing(sqlite3.connect(path, timeout=10)) as db, db:
        return db.execute(sql).fetchall()


def archive_files(rig):
    return sorted(rig.database.parent.glob("archive/*.db"))


def archived_rows(rig, columns="id"):
    """What the files themselves hold."""
    files = [path for path in archive_files(rig) if query(path, "SELECT 1 FROM sqlite_schema")]
    return sorted(row for path in files for row in query(path, f"SELECT {columns} FROM messages"))


async def assert_counts_in_step(rig):
    kept, real = await rig.counted()
    assert kept == real
