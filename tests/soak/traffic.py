"""The daemon's users. Each repeats a request until it has a definite answer."""

import asyncio
import random
from itertools import count

from tests.archival.databases import COLUMNS
from tests.soak.ledger import Promise
from tests.soak.world import TARGETS
from tidewheel import ConnectionLost, NoDaemon, NotFound, Stopping, StorageError, TooLate

_SHARES = {"async": 10, "def": 3, "command": 1, "url": 6, "mail": 1}


async def insist(call, *args, **options):
    while True:
        try:
            return await call(*args, **options)
        except (NoDaemon, ConnectionLost, Stopping, StorageError):
            await asyncio.sleep(0.03)


class Traffic:
    def __init__(self, world, seed):
        self.world = world
        self.stopping = False
        self._client = world.rig.client
        self._ledger = world.ledger
        self._chance = random.Random(seed)
        self._numbers = count(1000)

    async def run(self):
        async def repeat(action, pause):
            while not self.stopping:
                await action()
                await asyncio.sleep(self._chance.uniform(0, pause))

        rows = await self.world.app.everything()
        self._rows = {row[:2]: row for row in rows}
        async with asyncio.TaskGroup() as group:
            for _ in range(4):
                group.create_task(repeat(self._send, 0.05))
            group.create_task(repeat(self._subscribe, 0.1))
            group.create_task(repeat(self._write, 0.03))
        self._ledger.rows.update(self._rows.values())

    async def _send(self):
        chance, token = self._chance, next(self._numbers)
        (target,) = chance.choices(list(TARGETS), [_SHARES[name] for name in TARGETS])
        payload = {
            "token": token,
            "fails": chance.choice([0, 0, 0, 0, 1, 4]),
            "takes": chance.choice([0, 0, 0.01, 0.1]),
        }
        delay = chance.choice([0, 0.004, 0.02, 0.2, 0.6])
        sent = await insist(self._client.send, target, payload, delay=delay, key=str(token))
        promise = Promise(target, token, sent.due.timestamp())
        self._ledger.promise(sent.id, promise)
        if chance.random() < 0.3:
            await asyncio.sleep(chance.uniform(0, 0.02))
            try:
                await insist(self._client.cancel, sent.id)
                promise.cancelled = True
            except TooLate:
                pass
            except NotFound:
                promise.cancelled = None

    async def _subscribe(self):
        address = f"desk{next(self._numbers)}@example.com"
        zone = self.world.zone
        await insist(self._client.add_recipient, "customers", address, timezone=zone, name="Desk")
        self._ledger.people.add(address)

    async def _write(self):
        """A new family that is due at once, or a change to one that may be leaving."""
        new, latest = next(self._numbers), "(SELECT min(id) FROM work WHERE id >= 1000)"
        day = f"2021-0{new % 3 + 1}-15 12:00:00"
        family = [
            ("work", f"INSERT INTO work VALUES ({new}, 'Resolved', '{day}', 'case')"),
            ("history", f"INSERT INTO history VALUES ({new}, {new}, 'opened')"),
            ("notes", f"INSERT INTO notes VALUES ({new}, {new})"),
        ]
        changes = [
            ("work", f"UPDATE work SET body = 'v{new}' WHERE id = {latest}"),
            ("history", f"UPDATE history SET note = 'v{new}' WHERE work_id = {latest}"),
            (
                "history",
                f"INSERT INTO history SELECT {new}, id, 'late' FROM work WHERE id = {latest}",
            ),
            ("notes", f"DELETE FROM notes WHERE history_id = {latest}"),
        ]
        app = self.world.app
        await app.query("BEGIN IMMEDIATE")
        for table, sql in family if self._chance.random() < 0.5 else [self._chance.choice(changes)]:
            for row in await app.query(f"{sql} RETURNING {COLUMNS[table]}"):
                self._rows[table, row[0]] = (table, *row)
                if sql.startswith("DELETE"):
                    del self._rows[table, row[0]]
        await app.query("COMMIT")
