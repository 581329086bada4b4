"""A config with one greeting, and the server that its mail goes to."""

import json
from collections import Counter

SYDNEY, HONOLULU = "Australia/Sydney", "Pacific/Honolulu"


def config(server, occasions=("september-equinox",), mail="", job="", text="Dear {{ name }}"):
    keys = "\n".join(f"{key} = {json.dumps(value)}" for key, value in server.table().items())
    return f"""
[mail]
{keys}
{mail}

[jobs.hello]
type = "greeting"
list = "customers"
occasions = {json.dumps(list(occasions))}
from = "Front Desk <hello@example.com>"
subject = "Greetings"
text = {json.dumps(text)}
{job}
"""


async def add(rig, local, zone, **more):
    more.setdefault("name", local)
    await rig.client.add_recipient("customers", f"{local}@example.com", timezone=zone, **more)


async def add_many(rig, count, zone, prefix="desk"):
    rows = "".join(f"{prefix}{n:04}@example.com,Desk {n},{zone}\n" for n in range(count))
    done = await rig.cli(
        "recipients", "import", "-", "--list=customers", stdin=f"email,name,zone\n{rows}".encode()
    )
    assert done.status == 0, done.err


def greeted(server):
    return [mail.recipient.partition("@")[0] for mail in server.received]


async def totals(rig, **params):
    counts = Counter()
    for zone in (await rig.client.call("greeting.status", name="hello", **params))["zones"]:
        counts.update(
            {k: zone[k] for k in ("sent", "sending", "retrying", "failed", "unknown", "missed")}
        )
    return dict(+counts)
