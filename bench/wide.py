"""Every interface, on inputs that nothing was tuned to.

Each workload runs at ten times its usual size, and its peer is itself at the usual size: a ratio
near 1 shows that the cost grows no faster than the work.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median

from bench.harness import (
    PAYLOAD,
    Daemon,
    batches,
    call_rate,
    keyed,
    messages,
    rate,
    serving,
    sized,
    target,
)
from bench.row import Row, Side
from tidewheel import Client

_LARGE = {"text": "x" * 10_000}


async def _milliseconds(call: Callable[[], Awaitable[object]], times: int = 5) -> float:
    return median([1000 / await rate(1, call()) for _ in range(times)])


async def _pipelined(daemon: Daemon, drafts: list[dict]) -> float:
    requests = ({"id": n, "method": "message.send", "params": d} for n, d in enumerate(drafts))
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    reader, writer = await asyncio.open_unix_connection(daemon.socket)

    async def exchange() -> None:
        writer.write(lines)
        writer.write_eof()
        if (replies := await reader.read()).count(b'"result"') != len(drafts):
            raise RuntimeError(replies[-200:])

    figure = await rate(len(drafts), exchange())
    writer.close()
    return figure


async def interfaces(scale: float) -> dict[str, float]:
    count, few = sized(10_000, scale), sized(500, scale)
    drafts = list(messages(count, delay=900))
    async with serving(target()) as daemon:
        file = daemon.folder / "messages.jsonl"
        file.write_text(f"{json.dumps({'payload': PAYLOAD})}\n" * count)

        def blocking(calls: Callable[[Client], object]) -> Awaitable[object]:
            return asyncio.to_thread(calls, client)

        with Client(daemon.socket) as client:
            return {
                "`send --from`": await rate(
                    count, blocking(lambda _: daemon.cli("send", "work", "--in=1h", "--from", file))
                ),
                "`Client.send`": await rate(
                    few, blocking(lambda c: [c.send(**draft) for draft in drafts[:few]])
                ),
                "`Client.send_many`": await rate(
                    count, blocking(lambda c: list(map(c.send_many, batches(drafts))))
                ),
                "`AsyncClient.send`, 64 tasks": await call_rate(
                    lambda draft: daemon.client.send(**draft), drafts, 64
                ),
                "`AsyncClient.send_many`": await rate(count, daemon.fill(drafts)),
                "the raw socket, pipelined": await _pipelined(daemon, drafts),
            }


async def _through(config: str, backlog: Callable[..., list]) -> dict[str, float]:
    async with serving(config) as daemon:
        delivered = await daemon.drain(backlog())
    async with serving(config) as daemon:
        await daemon.drain(messages(1))
        later = backlog(delay=900)
        return {"sent": await rate(len(later), daemon.fill(later)), "delivered": delivered}


async def large(scale: float) -> dict[str, float]:
    count = sized(2000, scale)
    return await _through(
        target(concurrency=500), lambda **when: list(messages(count, payload=_LARGE, **when))
    )


async def with_keys(scale: float) -> dict[str, float]:
    return await _through(
        target(concurrency=500), lambda **when: list(keyed(sized(10_000, scale), **when))
    )


async def many_targets(scale: float) -> float:
    """Each target has a worker process, so a smoke run has fewer."""
    names = [f"t{number}" for number in range(min(200, sized(2000, scale)))]
    drafts = messages(sized(10_000, scale))
    async with serving("".join(map(target, names))) as daemon:
        backlog = (draft | {"target": names[n % len(names)]} for n, draft in enumerate(drafts))
        return await daemon.drain(backlog, names)


async def delivery(config: str, usual: int, scale: float) -> float:
    async with serving(config) as daemon:
        return await daemon.drain(messages(sized(usual, scale)))


async def changes(scale: float) -> dict[str, float]:
    count = sized(2000, scale)
    async with serving(target()) as daemon:
        client, drafts = daemon.client, list(keyed(2 * count, delay=900))
        ids = await daemon.fill(drafts)
        keys = [draft["key"] for draft in drafts[count:]]
        figures = {
            "show": await call_rate(client.show, ids[:count], 64),
            "reschedule": await call_rate(partial(client.reschedule, delay=600), ids[:count], 64),
            "cancel": await call_rate(client.cancel, ids[:count], 64),
            "cancel by key": await call_rate(
                lambda k: client.cancel(target="work", key=k), keys, 64
            ),
        }
        await daemon.fill(messages(count, delay=900))
        cancelling = client.call("message.cancel_many", target="work")
        return figures | {"cancel by filter": await rate(count, cancelling)}


async def beside_future(future: int, scale: float) -> float:
    async with serving(target(concurrency=500)) as daemon:
        await daemon.fill(messages(sized(future, scale), delay="1d", priority=9))
        return median([await daemon.drain(messages(1000)) for _ in range(9)])


async def status_in_drain(scale: float) -> float:
    taken = []
    async with serving(target(concurrency=500)) as daemon:
        draining = asyncio.create_task(daemon.drain(messages(sized(50_000, scale))))
        while not draining.done():
            taken.append(await _milliseconds(daemon.client.status, 1))
            await asyncio.sleep(0.05)
        await draining
    return max(taken)


async def peak_memory(scale: float) -> float:
    async with serving(target(concurrency=500)) as daemon:
        await daemon.drain(messages(sized(2000, scale), payload=_LARGE))
        return daemon.memory("VmHWM")


async def stored(scale: float) -> dict[str, float]:
    count = sized(1_000_000, scale)
    async with serving(target() + target("rare")) as daemon:
        client = daemon.client
        for batch in batches(messages(count, delay="1d"), 10_000):
            await client.send_many(batch)
        await client.send("rare", key="last", delay="1d")
        deep = max(count - 100, 1)

        async def round_trip() -> None:
            await client.wait((await client.send("work")).id)

        calls = {
            "`status`": client.status,
            "`target.list`": client.targets,
            "send and wait": round_trip,
            "show by key": partial(client.show, target="rare", key="last"),
            "list, deep": partial(client.messages, after=deep),
            "list, newest first": partial(client.messages, newest_first=True),
            "list a rare target": partial(client.messages, target="rare"),
            "list the failed": partial(client.messages, state="failed"),
            "list the done": partial(client.messages, state="done"),
            "`tidewheel message list`, deep": partial(
                asyncio.to_thread, daemon.cli, "message", "list", f"--after={deep}"
            ),
        }
        figures = {name: await _milliseconds(call, 15) for name, call in calls.items()}
        await asyncio.to_thread(lambda: (daemon.process.terminate(), daemon.process.wait()))
        started = time.perf_counter()
        async with serving(target(), daemon.folder):
            return figures | {"start-up": (time.perf_counter() - started) * 1000}


def _tenfold(name: str, workload: str, side: Side, unit: str = "/s") -> Row:
    peers = {"at a tenth of the size": side}
    return Row(name, workload, lambda scale: side(scale * 10), peers, unit=unit, repeats=1)


ROWS = [
    _tenfold("interfaces", "sending", interfaces),
    _tenfold("large", "20,000 payloads of 10 KB", large),
    _tenfold("keyed", "100,000 with a key and headers", with_keys),
    _tenfold("targets", "100,000 over 200 targets", many_targets),
    _tenfold("def", "a `def` handler", partial(delivery, target(handler="blocking"), 3000)),
    _tenfold(
        "results",
        "a handler that returns a result",
        partial(delivery, target(handler="answer", concurrency=500), 10_000),
    ),
    _tenfold("default", "default concurrency", partial(delivery, target(), 5000)),
    _tenfold(
        "retries",
        "messages that succeed at the fifth attempt",
        partial(delivery, target(handler="flaky", concurrency=500, backoff="0s"), 500),
    ),
    _tenfold("changes", "20,000 messages, 64 tasks", changes),
    Row(
        "future",
        "1,000 due beside a million future ones of higher priority",
        partial(beside_future, 1_000_000),
        {"an empty store": partial(beside_future, 1)},
        repeats=1,
    ),
    _tenfold("status", "the slowest `status` while 500,000 fill and drain", status_in_drain, "ms"),
    _tenfold("peak", "peak memory for 20,000 payloads of 10 KB", peak_memory, "MB"),
    _tenfold("stored", "ten million stored", stored, "ms"),
]
