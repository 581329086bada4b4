TARGETS = """
[targets.act]
python = "handlers:act"
attempts = 2
backoff = "0s"
concurrency = 500
[targets.held]
python = "handlers:held_async"
[jobs.hourly]
every = "1h"
targets = ["act"]
"""


async def flood(rig, count, target="act"):
    """Sends messages, and waits until all have ended."""
    ids = (await rig.client.send_many([{"target": target}] * count)).ids
    await rig.client.wait(ids)
    return ids
