"""Every feature at once, under every fault, and then the reckoning."""

import asyncio

from tests.archival.archiver import JOB
from tests.soak.faults import Faults
from tests.soak.traffic import Traffic
from tests.soak.world import ARCHIVED, query, world_of

_CRASHES = ("call.crashed", "control.crashed", "daemon.failed")


async def soak(rig, kills, seed, sabotage=False):
    """Returns the ledger's complaints by kind, and figures of what was done."""
    async with world_of(rig) as world:
        faults, traffic = Faults(world, seed, sabotage), Traffic(world, seed)
        await _begin_the_greeting(world, faults)
        async with asyncio.TaskGroup() as group:
            group.create_task(traffic.run())
            for _ in range(kills):
                await faults.one_life()
            await faults.start()
            await faults.served.event("daemon.ready")
            traffic.stopping = True
        await _wind_down(world, faults)
        return await _reckon(world, faults)


async def _begin_the_greeting(world, faults):
    """Its moment has passed today, so it has to be asked for once."""
    await faults.start()
    await faults.served.event("daemon.ready")
    first = "first@example.com"
    await world.rig.client.add_recipient("customers", first, timezone=world.zone, name="Desk")
    world.ledger.people.add(first)
    await world.rig.client.run_job("hello", wait=True)
    await faults.served.stop()


async def _wind_down(world, faults):
    client = world.rig.client
    for job in (await client.jobs()).jobs:
        if job.name != "hello":
            await client.disable_job(job.name)
    while True:
        await client.run_job("again", wait=True)
        counts = [t.messages for t in (await client.targets()).targets if t.name[0] != "@"]
        if not any(n["scheduled"] or n["running"] or n["failed"] for n in counts):
            break
        await asyncio.sleep(0.05)
    faults.step(3600)  # past any backoff of the greeting, but nobody asks for it
    while query(world.rig.database, _GREETING_NOW):
        await asyncio.sleep(0.05)
    for job in JOB, "keep", "purge":
        await client.run_job(job, wait=True)
    world.ledger.complain("unhealthy", (await client.status()).problems)
    world.ledger.complain(
        "archive at odds", (await client.call("tables.verify", name=JOB))["problems"]
    )
    await faults.served.stop()


async def _reckon(world, faults):
    rig, ledger = world.rig, world.ledger
    world.gather()
    statuses = dict(query(rig.database, "SELECT person, status FROM greetings"))
    ledger.check_messages()
    ledger.check_slots()
    ledger.check_places(world.places(), ARCHIVED)
    ledger.check_greetings(statuses)
    ledger.check_rows(await world.app.everything())
    ledger.complain("run left open", query(rig.database, _OPEN_RUNS))
    ledger.complain("counter wrong", query(rig.database, _MISCOUNTED))
    ledger.complain(
        "database damaged", set(query(rig.database, "PRAGMA integrity_check")) - {("ok",)}
    )
    for event in (event for served in rig.served for event in served.events):
        killed = event["event"] == "actor.crashed" and event["actor"] == "guardian"
        if not killed and event["event"] in (*_CRASHES, "actor.crashed"):
            ledger.complain("crashed", [event])
    figures = {
        **faults.done,
        "acknowledged": len(ledger.promised),
        "cancelled": sum(promise.cancelled is True for promise in ledger.promised.values()),
        "calls": len(ledger.calls),
        "slots": len(ledger.slots()),
        "greeted": len(ledger.greeted),
        "rows archived": sum(
            [len(await world.app.archived(t)) for t in ("work", "history", "notes")]
        ),
    }
    unknown = sum(status == "unknown" for status in statuses.values())
    return dict(ledger.complaints), figures | ({"greetings unknown": unknown} if unknown else {})


_GREETING_NOW = """
    SELECT 1 FROM rounds r, list_zones z
    WHERE send_at = (SELECT min(send_at) FROM rounds)
      AND (state = 'pending' OR r.revision IS NOT z.revision)
"""
_OPEN_RUNS = "SELECT id, job, status FROM runs WHERE ended IS NULL AND job != 'hello'"
_MISCOUNTED = """
    SELECT * FROM (SELECT target, state, sum(n) AS off FROM (
        SELECT target, state, n FROM counts UNION ALL SELECT target, state, -1 FROM messages
    ) GROUP BY 1, 2) WHERE off
"""
