"""The soak's handlers, and its command. Each writes down its call, outside the daemon."""

import asyncio
import json
import os
import sys
import time
from datetime import datetime


def witness(ident, payload, due, attempt):
    with open("ledger", "a") as ledger:
        ledger.write(json.dumps([ident, payload, due, time.time()]) + "\n")
    if attempt <= payload.get("fails", 0):
        raise RuntimeError("as ordered")
    return payload.get("takes", 0)


def blocking(message):
    time.sleep(witness(message.id, message.payload, message.due.timestamp(), message.attempt))


async def waiting(message):
    due = message.due.timestamp()
    await asyncio.sleep(witness(message.id, message.payload, due, message.attempt))


if __name__ == "__main__":
    ident, attempt, due = (os.environ[f"TIDEWHEEL_{n}"] for n in ("MESSAGE_ID", "ATTEMPT", "DUE"))
    due = datetime.fromisoformat(due).timestamp()
    time.sleep(witness(int(ident), json.load(sys.stdin), due, int(attempt)))
