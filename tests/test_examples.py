"""The examples and the README's commands, run as they are shipped."""

import asyncio
import os
import re
import shlex
import shutil
import sqlite3
import sys
from contextlib import closing

from aiohttp import web
from aiohttp.test_utils import TestServer as Api

from tests.clock import ManualClock
from tests.rig import ROOT
from tidewheel import AsyncClient


def unpack(rig, folder):
    shutil.copytree(folder, rig.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("state"))
    use_own_socket(rig)


def use_own_socket(rig):
    rig.socket = rig.folder / "state" / "control.sock"
    rig.client = AsyncClient(rig.socket)


async def bank(rig, *args):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, rig.folder / "bank.py", *args),
        env=os.environ | {"TIDEWHEEL_CONFIG": str(rig.config)},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    return (await process.communicate())[0].decode()


async def test_a_transfer_is_confirmed_after_fifteen_minutes_unless_cancelled(rig):
    unpack(rig, ROOT / "examples" / "transfers")
    clock = ManualClock()
    async with rig.on_clock(clock):
        assert "00:15:00" in await bank(rig, "make", "7")
        await bank(rig, "make", "8")
        await rig.advance("14m59s")
        assert await bank(rig, "cancel", "8") == "Transfer 8 is cancelled\n"
        assert await bank(rig, "list") == ""
    async with rig.on_clock(clock):
        await rig.advance("1s")
        assert re.findall(r"Transfer (\d)", await bank(rig, "list")) == ["7"]
        assert "no longer" in await bank(rig, "cancel", "7")


async def test_an_api_is_copied_by_interval_then_on_mondays_and_by_hand(rig):
    unpack(rig, ROOT / "examples" / "api_sync")
    app = web.Application()
    app.router.add_static("/", rig.folder / "api")
    async with Api(app, host="127.0.0.1") as api:
        text = rig.config.read_text().replace("8731", str(api.port))
        rig.config.write_text(text)
        async with rig.on_clock(ManualClock("2030-01-06T00:00:00Z")):
            await rig.advance("11m")
            rig.config.write_text(re.sub(r"every = .*|# (?=cron|timezone)", "", text))
            await rig.client.reload()
            await rig.advance("2d")
            assert (await rig.client.run_job("rates", wait=True)).processed == 1 + 3
            runs = (await rig.client.job_log("rates")).runs[::-1]
    assert [f"{run.started:%a %R}" for run in runs] == [
        "Sun 00:05",
        "Sun 00:10",
        "Mon 07:00",
        "Tue 00:11",
    ]
    with closing(sqlite3.connect(rig.folder / "state" / "rates.db")) as db:
        assert dict(db.execute("SELECT * FROM rates")) == {"AAA": 1.25, "BBB": 0.8, "CCC": 140.5}


async def test_the_readmes_commands_work_on_the_shipped_config(rig):
    shutil.copytree(
        ROOT / "examples", rig.folder / "examples", ignore=shutil.ignore_patterns("state")
    )
    shutil.copy(ROOT / "config.toml", rig.folder)
    use_own_socket(rig)
    daemon = await rig.serve()
    readme = (ROOT / "README.md").read_text().replace("--in 30s", "--in 1h")
    lines = re.findall(r"^tidewheel (?!top)(.*)", readme, re.MULTILINE)
    assert len(lines) > 5
    for line in lines:
        done = await rig.cli(*shlex.split(line, comments=True))
        assert done.status == 0, f"{line}: {done.err}"
    await rig.client.reschedule(target="transfers", key="transfer-7", at="now")
    await daemon.event("message.done", target="transfers")
    transfers = (await rig.client.messages(target="transfers")).messages
    assert [(m.state, m.result) for m in transfers] == [
        ("done", "confirmed transfer 7"),
        ("cancelled", None),
    ]
