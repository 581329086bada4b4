"""Sending, delivery, punctuality and memory, beside other queues."""

from functools import partial

from bench.harness import PAYLOAD, PROBE, call_rate, messages, p99, rate, serving, sized, target
from bench.peers import apscheduler, beanstalkd, huey, pgqueuer
from bench.row import Row, Side

_LATENESS_SECONDS = 8


async def send(tasks: int, usual: int, scale: float) -> float:
    async with serving(target()) as daemon:
        await daemon.drain(messages(1))  # The worker has booted, and no longer takes a core.
        call = daemon.client.send
        count = sized(usual, scale)
        return await call_rate(lambda _: call("work", PAYLOAD, delay=900), range(count), tasks)


async def bulk(scale: float) -> float:
    count = sized(300_000, scale)
    async with serving(target()) as daemon:
        return await rate(count, daemon.fill(messages(count, delay=900)))


async def deliver(scale: float) -> float:
    async with serving(target(concurrency=500)) as daemon:
        return await daemon.drain(messages(sized(150_000, scale)))


async def lateness(scale: float) -> float:
    async with serving(PROBE) as daemon:
        await daemon.fill(messages(sized(1_000_000, scale), target="probe", delay="1d"))
        return p99(await daemon.lateness(_LATENESS_SECONDS * scale))


async def memory(scale: float) -> float:
    async with serving(target()) as daemon:
        await daemon.drain(messages(1))
        idle = daemon.memory()
        await daemon.fill(messages(sized(1_000_000, scale), delay="1d"))
        return daemon.memory() - idle


def _senders(tasks: int) -> dict[str, Side]:
    peers = {"beanstalkd": beanstalkd, "huey": huey, "pgqueuer": pgqueuer}
    return {name: partial(peer.send, tasks) for name, peer in peers.items()}


ROWS = [
    Row("senders", "64 tasks, one message a call", partial(send, 64, 80_000), _senders(64), 3, 6),
    Row(
        "bulk",
        "sending 1,000 a call",
        bulk,
        {"pgqueuer": pgqueuer.bulk, "beanstalkd": beanstalkd.bulk},
        must=2,
        aim=3.5,
    ),
    Row(
        "delivery",
        "a due backlog into an empty async handler, concurrency 500",
        deliver,
        {
            "pgqueuer": pgqueuer.deliver,
            "beanstalkd": beanstalkd.deliver,
            "huey": huey.deliver,
            "APScheduler": apscheduler.deliver,
        },
        must=3,
        aim=6,
    ),
    Row("lone", "one sender, one message a call", partial(send, 1, 10_000), _senders(1), 0.45, 1),
    Row(
        "lateness",
        "p99 lateness at 100 a second, Tidewheel with a million others waiting",
        lateness,
        {"APScheduler": partial(apscheduler.lateness, _LATENESS_SECONDS)},
        must=1,
        aim=0.3,
        unit="ms",
    ),
    Row(
        "memory",
        "memory with a million waiting, above idle",
        memory,
        {"beanstalkd": beanstalkd.memory},
        must=30,
        aim=10,
        unit="MB",
        absolute=True,
    ),
]
