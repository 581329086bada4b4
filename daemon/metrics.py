"""The metrics in Prometheus's text format, and the HTTP listener that serves them."""

import socket
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import anyio
import structlog
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from tidewheel.actors.store import job_views, views
from tidewheel.daemon.commands.daemon import status_of
from tidewheel.daemon.meters import BOUNDS, Histogram, Meter
from tidewheel.daemon.reports import Health
from tidewheel.errors import StorageError
from tidewheel.times import SECOND
from tidewheel.wire import JobInfo

if TYPE_CHECKING:
    from tidewheel.daemon.tree import Daemon

log = structlog.get_logger()

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OUTCOMES = ("done", "retried", "failed", "cancelled")
_LIMITS = [*(str(bound / SECOND) for bound in BOUNDS), "+Inf"]


@dataclass
class _Snapshot(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


async def exposition(daemon: "Daemon") -> str:
    families = [*_of_daemon(await status_of(daemon)), *ProcessCollector(registry=None).collect()]
    # While storage is failing, what is known without it matters all the more.
    with suppress(StorageError):
        backlogs = await daemon.store.read(views.backlogs)
        idle = dict.fromkeys(daemon.config.targets, views.Backlog())
        families += _of_backlogs(idle | backlogs, daemon.clock.now())
        definitions = list(daemon.scheduler.jobs.values())
        families += await daemon.store.read(
            lambda db: list(_of_jobs(job_views.show_jobs(db, definitions)))
        )
    meters = daemon.telemetry.meters
    # Series start at zero, or Prometheus would not see a target's first failure as an increase.
    families += _of_meters({name: Meter() for name in daemon.config.targets} | meters.targets)
    families.append(_counter("runs", "Runs that ended.", ["job_name", "status"], meters.runs))
    return (await anyio.to_thread.run_sync(generate_latest, _Snapshot(families))).decode()


@asynccontextmanager
async def listening(daemon: "Daemon", listener: socket.socket) -> AsyncIterator[None]:
    from aiohttp import web

    one_at_a_time = anyio.Lock()  # Anyone who can reach the port can ask.

    async def scrape(_: web.Request) -> web.Response:
        async with one_at_a_time:
            text = await exposition(daemon)
        return web.Response(body=text.encode(), headers={"Content-Type": _CONTENT_TYPE})

    application = web.Application()
    application.router.add_get("/metrics", scrape)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        site = web.SockSite(runner, listener)
        await site.start()
        log.info("metrics.listening", url=f"{site.name}/metrics")
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


def _of_daemon(status: Health) -> Iterator[Metric]:
    yield _gauge("info", "The release.", ["version"], [(status.version, 1)])
    yield _gauge("healthy", "1 while work is moving.", [], [(status.healthy,)])
    yield _gauge("held", "1 until a restored backup is resumed.", [], [(bool(status.held),)])
    yield _gauge("database_bytes", "With its write-ahead log.", [], [(status.database_bytes,)])


def _of_backlogs(backlogs: Mapping[str, views.Backlog], now: int) -> Iterator[Metric]:
    each = backlogs.items()
    counts = ((name, state, n) for name, b in each for state, n in b.messages.items())
    yield _gauge("messages", "Messages in the database.", ["target", "state"], counts)
    waits = ((name, max(now - (b.next_due or now), 0) / SECOND) for name, b in each)
    yield _gauge(
        "overdue_seconds", "How long the oldest due message has waited.", ["target"], waits
    )
    paused = ((name, b.paused) for name, b in each)
    yield _gauge("target_paused", "1 while the target is paused.", ["target"], paused)


def _of_jobs(jobs: list[JobInfo]) -> Iterator[Metric]:
    label = ["job_name"]  # Prometheus keeps `job` for itself.
    successes = ((j.name, j.last_success.timestamp() if j.last_success else 0) for j in jobs)
    yield _gauge("job_last_success_timestamp_seconds", "0 if it has had none.", label, successes)
    upcoming = ((j.name, j.next_run.timestamp()) for j in jobs if j.next_run)
    yield _gauge("job_next_run_timestamp_seconds", "When the job fires next.", label, upcoming)
    lights = ((j.name, j.status, 1) for j in jobs)
    yield _gauge("job_light", "1 for the light that the job shows.", [*label, "light"], lights)


def _of_meters(meters: Mapping[str, Meter]) -> Iterator[Metric]:
    each = meters.items()
    outcomes = {(name, word): meter.outcomes[word] for name, meter in each for word in _OUTCOMES}
    yield _counter("outcomes", "Endings and retries.", ["target", "outcome"], outcomes)
    lateness = {name: meter.lateness for name, meter in each}
    yield _histogram("lateness_seconds", "From an attempt's due time to its claim.", lateness)
    duration = {name: meter.duration for name, meter in each}
    yield _histogram("duration_seconds", "From a last attempt's start to its stored end.", duration)


def _gauge(
    name: str, text: str, labels: list[str], rows: Iterable[tuple[str | float, ...]]
) -> Metric:
    family = GaugeMetricFamily(f"tidewheel_{name}", text, labels=labels)
    for *values, number in rows:
        family.add_metric(list(map(str, values)), float(number))
    return family


def _counter(
    name: str, text: str, labels: list[str], rows: Mapping[tuple[str, str], int]
) -> Metric:
    family = CounterMetricFamily(f"tidewheel_{name}", text, labels=labels)
    for values, number in rows.items():
        family.add_metric(values, number)
    return family


def _histogram(name: str, text: str, by_target: Mapping[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"tidewheel_{name}", text, labels=["target"])
    for target, histogram in by_target.items():
        histogram.fold()
        buckets = list(zip(_LIMITS, [*histogram.at_most, histogram.count], strict=True))
        family.add_metric([target], buckets, histogram.total / SECOND)
    return family
