"""What commands draw on a terminal: progress bars and tables."""

import asyncio
import os
import pty
import re
from contextlib import suppress

from tests.archival.archiver import JOB, job_table
from tests.archival.databases import Sqlite
from tests.rig import TIDEWHEEL


async def on_a_terminal(rig, *args, columns=200):
    """What the command drew, without its escape codes."""
    screen, terminal = pty.openpty()
    process = await asyncio.create_subprocess_exec(
        *TIDEWHEEL,
        *args,
        f"--socket={rig.socket}",
        stdout=terminal,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": str(columns)},
    )
    os.close(terminal)
    drawn = b""
    with suppress(OSError):  # The terminal's other end has closed.
        while part := await asyncio.to_thread(os.read, screen, 1 << 16):
            drawn += part
    os.close(screen)
    assert await process.wait() == 0
    return re.sub(r"\x1b\[[\d;?]*\w", "", drawn.decode())


async def test_an_archival_run_shows_its_rate_and_the_time_left(rig):
    db = Sqlite(rig.folder)
    await db.fill(60)
    await rig.serve(job_table(db, rate="100/s"))
    drawn = await on_a_terminal(rig, "job", "run", JOB, "--wait")
    db.connection.close()
    assert re.search(r"\d+% [1-9]\d* done, [1-9][\d,]*/s \d+:\d\d:\d\d", drawn), drawn


async def test_an_import_shows_its_reading_and_its_storing(rig):
    await rig.serve("")
    file = rig.folder / "people.csv"
    file.write_text("email,timezone\na@example.com,UTC\nb@example.com,UTC\n")
    drawn = await on_a_terminal(rig, "recipients", "import", file, "--list=all")
    assert re.search(r"Reading .* 100%", drawn), drawn
    assert re.search(r"Importing .* 100% 2 done", drawn), drawn


async def test_a_table_aligns_wide_characters_and_cuts_its_last_column(rig):
    await rig.serve("")
    for email, name in ("a@example.com", "東京支社"), ("b@example.com", "Oslo"):
        await rig.client.add_recipient(
            "all", email, timezone="UTC", name=name, fields={"x": "y" * 99}
        )
    drawn = await on_a_terminal(rig, "recipients", "list", "--list=all", columns=80)
    _, wide, narrow = drawn.splitlines()
    assert narrow.index("UTC") == wide.index("UTC") + len("東京支社")
    assert narrow.endswith("y…")
    assert len(narrow) <= 80
