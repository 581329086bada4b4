"""What the benchmarks' targets call. The harness copies this file beside each config."""

import time

_lateness = []


async def empty(message):
    pass


def blocking(message):
    pass


async def answer(message):
    return {"confirmed": message.id}


async def flaky(message):
    if message.attempt < 5:
        raise ConnectionError("not yet")


async def probe(message):
    """Keeps in memory how late each call was, and hands that over when asked to "report"."""
    now = time.time()
    if message.payload == "report":
        report, _lateness[:] = _lateness[:], []
        return report
    if message.payload:  # A job's call counts from its slot, whenever its message was made.
        anchor, period = message.payload
        _lateness.append((now - anchor) % period)
    else:
        _lateness.append(now - message.due.timestamp())
    return None
