"""Which database files the daemon accepts, and what a claim costs in one."""

import sqlite3
from contextlib import closing

import pytest

from tidewheel.actors.store import claims, intake
from tidewheel.actors.store.database import open_writer
from tidewheel.actors.store.transaction import Transaction
from tidewheel.actors.store.upkeep import wal_bytes

CONFIG = '[targets.act]\npython = "handlers:act"'


def contents(rig):
    """The shared-memory file is only an index, which any reader may rebuild."""
    files = rig.database, rig.database.with_name("tidewheel.db-wal")
    return [file.read_bytes() if file.exists() else b"" for file in files]


async def refusal(rig):
    before = contents(rig)
    refused = await rig.cli("serve", "--config", rig.config)
    assert (refused.status, contents(rig) == before, rig.socket.exists()) == (1, True, False)
    assert str(rig.database) in refused.err
    assert "Traceback" not in refused.err + refused.out
    return refused.err


@pytest.mark.parametrize("crashed", [False, True])
async def test_a_database_from_a_newer_release_is_refused_untouched(rig, crashed):
    daemon = await rig.serve(CONFIG)
    await rig.client.send("act", delay="1h")
    with closing(sqlite3.connect(rig.database)) as db:
        db.execute("PRAGMA user_version = 999")
    await (daemon.kill() if crashed else daemon.stop())
    assert bool(contents(rig)[1]) == crashed
    assert "newer release" in await refusal(rig)


async def test_a_file_that_is_not_tidewheels_is_refused_untouched(rig):
    rig.write(CONFIG)
    rig.database.parent.mkdir()
    with closing(sqlite3.connect(rig.database)) as db:
        db.execute("CREATE TABLE accounts (id)")
    assert "not a Tidewheel database" in await refusal(rig)
    rig.database.write_text("name,balance\n" * 1000)
    assert "not a database" in await refusal(rig)


def steps_to_claim_a_thousand(path, future):
    steps = []
    with closing(open_writer(path, 0)) as db:
        db.execute("BEGIN")
        tx = Transaction(db, 1000, {})
        intake.insert(
            tx, [intake.Draft("a", 2000 + n, "me", None, 5 + n % 5) for n in range(future)]
        )
        intake.insert(tx, [intake.Draft("a", n, "me", None, 1) for n in range(1000)])
        db.set_progress_handler(lambda: steps.append(1), 100)
        claimed = [len(claims.claim_due(tx, "a", claims.Room(100))) for _ in range(11)]
    assert claimed == [100] * 10 + [0]
    return len(steps)


def test_future_messages_of_higher_priority_add_nothing_to_the_cost_of_a_claim(tmp_path):
    alone = steps_to_claim_a_thousand(tmp_path / "alone.db", 0)
    assert steps_to_claim_a_thousand(tmp_path / "beside.db", 100_000) < 1.1 * alone


async def test_a_long_payload_is_not_written_again_as_it_starts_and_ends(rig):
    await rig.serve('[targets.note]\npython = "handlers:act"')
    sent = await rig.client.send("note", {"text": "x" * 500_000}, delay="1h")
    await rig.client.pause("note")
    await rig.client.reschedule(sent.id, at="now")
    before = wal_bytes(rig.database)
    await rig.client.resume("note")
    assert (await rig.ended(sent)).state == "done"
    assert 0 < wal_bytes(rig.database) - before < 100_000
