"""Table archival through the command line and the socket."""

import asyncio
import shutil
import sys

import pytest

from tests.archival.archiver import JOB, archiver, job_table
from tests.rig import ROOT
from tidewheel import Invalid, NotFound, StorageError

PASSWORD = "hunter2-s3cret"


async def test_the_commands_of_the_manual_plan_move_audit_and_restore(rig, db):
    await db.fill(6)
    before = await db.everything()
    served = await rig.serve(job_table(db))

    planned = await rig.cli("tables", "plan", JOB)
    assert ["2021-02", "history", "4"] in [line.split() for line in planned.out.splitlines()]
    assert "rows 30, families 6" in planned.out
    assert not await db.has_archive()

    ran = await rig.cli("job", "run", JOB, "--wait")
    assert (ran.status, await db.ids()) == (0, [7])
    log = (await rig.cli("job", "log", JOB)).out
    assert "moved 30 rows of 6 families" in log
    assert "step=child wave=1 child=1 outcome=done rows=30" in log

    restored = await rig.cli("tables", "restore", JOB, "--key", 4)
    assert "Restored 4 from 2021-02 (rows: work 1, history 2, notes 2)" in restored.out
    assert (await served.event("archival.restored"))["by"]
    run = await rig.client.run_job(JOB, wait=True)
    assert (run.status, await db.ids()) == ("green", [4, 7])
    assert "1 family stayed: restored" in run.summary

    assert await rig.json("tables", "restore", JOB, "--key", 4, "--release") == {"key": ["4"]}
    assert (await rig.client.run_job(JOB, wait=True)).processed == 5
    assert await db.everything() == before
    assert (await rig.json("tables", "verify", JOB))["rows"] == 30

    await db.tamper("2021-02", "DELETE FROM {archive}.notes WHERE id = 10")
    audit = await rig.cli("tables", "verify", JOB)
    assert (audit.status, "'notes' in 2021-02" in audit.out) == (1, True)


async def test_a_run_shows_progress_and_the_next_resumes_a_cancelled_one(rig, db):
    await db.fill(200)
    before = await db.everything()
    async with archiver(rig, db, rate="100/s") as running:
        progress = (await running.moved_some()).progress
        assert 0 < progress.done < progress.total == 1000

        await rig.client.cancel_job(JOB)
        report = await running.report()
        assert (report.status, report.processed >= progress.done) == ("cancelled", True)
        left = len(await db.ids()) - 1
        assert 0 < left < 200

        rig.write(job_table(db))
        await rig.client.reload()
        run = await rig.client.run_job(JOB, wait=True)
        assert (run.status, run.processed) == ("green", left * 5)
        assert (await rig.client.call("tables.verify", name=JOB))["ok"]
    assert (await db.ids(), await db.everything()) == ([201], before)


async def test_what_cannot_be_done_is_refused_with_the_mend(rig, db):
    await db.fill(3)
    await rig.serve(job_table(db, date_column="resolved") + '[jobs.other]\ncommand = "true"')

    with pytest.raises(Invalid, match="resolved_at"):
        await rig.client.call("tables.plan", name=JOB)
    run = await rig.client.run_job(JOB, wait=True)
    assert (run.status, "resolved_at" in run.error) == ("red", True)
    with pytest.raises(NotFound, match="did you mean 'old-cases'"):
        await rig.client.call("tables.verify", name="old-case")
    with pytest.raises(Invalid, match="name one of type archive-tables"):
        await rig.client.call("tables.plan", name="other")
    with pytest.raises(Invalid, match="only come from the config file"):
        await rig.client.add_job("mine", type="archive-tables", source=db.source)
    with pytest.raises(Invalid, match="no dry run"):
        await rig.client.run_job(JOB, dry_run=True)
    assert not await db.has_archive()


@pytest.mark.parametrize("given", ["source", "source_env"])
async def test_a_password_is_in_no_log_error_or_listing(rig, pg, given):
    url = pg.source.replace("postgres@", f"nobody:{PASSWORD}@")
    source = {"source": url} if given == "source" else {"source": None, "source_env": "CASES"}
    served = await rig.serve(job_table(pg, **source), env={"CASES": url})

    with pytest.raises(StorageError, match="cannot connect") as refusal:
        await rig.client.call("tables.plan", name=JOB)
    run = await rig.client.run_job(JOB, wait=True)
    job = await rig.client.show_job(JOB)
    await served.stop()

    assert (run.status, "cannot connect" in run.error) == ("red", True)
    assert job.definition["source"].startswith("postgresql:///test_")
    assert PASSWORD not in repr([refusal.value, run, job, served.events])
    assert PASSWORD.encode() not in rig.database.read_bytes()


async def test_the_example_archives_a_generated_database_in_one_command(rig):
    leftovers = shutil.ignore_patterns("app.db*", "archive", "state")
    folder = shutil.copytree(ROOT / "examples/archive", rig.folder / "example", ignore=leftovers)
    process = await asyncio.create_subprocess_exec(
        sys.executable, folder / "run.py", "--cases=400", stdout=asyncio.subprocess.PIPE
    )
    output = (await process.communicate())[0].decode()

    assert process.returncode == 0, output
    assert "The archive matches its records." in output
    assert (folder / "archive" / "2021-03.db").exists()
