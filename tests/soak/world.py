"""All that surrounds the soaked daemon: its config, its servers and the application's database."""

import json
import shutil
import sqlite3
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.archival.archiver import job_table
from tests.archival.databases import Sqlite
from tests.greetings import desk
from tests.smtp import SmtpServer
from tests.soak.ledger import TICK, Ledger

TARGETS = {
    "async": 'python = "witness:waiting"',
    "def": 'python = "witness:blocking"\nconcurrency = 3',
    "command": f"command = {json.dumps([sys.executable, '-S', 'witness.py'])}",
    "url": 'url = "{url}"',
    "mail": 'mail = "ops@example.com"',
}
ARCHIVED = ("async", "url")
JOBS = f"""
[jobs.tick]
every = {TICK}
start = "1970-01-01T00:00:00Z"
overlap = "allow"
targets = ["url"]
payload = {{ tick = true }}

[jobs.chain]
every = "400ms"
targets = ["async", "def", "url"]
payload = {{ takes = 0.02 }}

[jobs.keep]
type = "archive-messages"
every = "700ms"
rules = [{", ".join(f'[{{ field = "target", equals = "{name}" }}]' for name in ARCHIVED)}]

[jobs.purge]
type = "delete-messages"
every = "900ms"

[jobs.again]
type = "restart-messages"
every = "1100ms"
max_restarts = 100

[jobs.rescue]
type = "recover-messages"
every = "300ms"
"""


class World:
    def __init__(self, rig, smtp):
        self.rig = rig
        self.smtp = smtp
        self.ledger = Ledger()
        self.app = Sqlite(rig.folder)
        now = datetime.now(UTC)
        self.zone = f"UTC{10 - now.hour:+}" if now.hour < 22 else "UTC-12"
        self.today = f"{now:%m-%d}"

    def configure(self, url):
        shutil.copy(Path(__file__).with_name("witness.py"), self.rig.folder)
        limits = 'attempts = 3\nbackoff = "30ms"\nretention = "1s"'
        targets = "".join(
            f"[targets.{name}]\n{calls.replace('{url}', url)}\n{limits}\n"
            for name, calls in TARGETS.items()
        )
        greeting = desk.config(self.smtp, [self.today])
        tables = job_table(self.app, every="500ms", batch_rows=20)
        self.rig.write(targets + JOBS + greeting + tables)

    async def take_request(self, request):
        try:
            payload, headers = await request.json(), request.headers
        except ConnectionError:  # The daemon was killed in the middle of it.
            return web.Response()
        attempt = int(headers["tidewheel-attempt"])
        due = datetime.fromisoformat(headers["tidewheel-due"]).timestamp()
        call = int(headers["tidewheel-message-id"]), payload | {"attempt": attempt}, due
        self.ledger.calls.append((*call, time.time()))
        return web.Response(status=503 if attempt <= payload.get("fails", 0) else 204)

    def gather(self):
        """Bring what the witnesses and the mail server saw into the ledger."""
        self.ledger.calls += self.rig.ledger()
        for mail in self.smtp.received:
            if mail.recipient == "ops@example.com":
                ident = int(mail.message["subject"].rpartition(" ")[2])
                self.ledger.calls.append(
                    (ident, json.loads(mail.message.get_content()), None, mail.at)
                )
            else:
                self.ledger.greeted[mail.recipient] += 1

    def places(self):
        files = [self.rig.database, *self.rig.database.parent.glob("archive/*.db")]
        return Counter(i for file in files for (i,) in query(file, "SELECT id FROM messages"))


def query(path, sql):
    with closing(sqlite3.connect(path, timeout=30)) as db:
        return db.execute(sql).fetchall()


@asynccontextmanager
async def world_of(rig):
    async with SmtpServer(rig.folder) as smtp:
        world = World(rig, smtp)
        async with RawTestServer(world.take_request) as server:
            await world.app.fill(30, link="REFERENCES {} ON DELETE CASCADE")
            await world.app.run("PRAGMA foreign_keys = ON")
            world.configure(str(server.make_url("/")))
            yield world
        world.app.connection.close()
