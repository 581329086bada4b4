"""Tries what reading a config cannot tell: that its handlers import and its programs exist."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from tidewheel.actors.guardian import Guardian
from tidewheel.actors.supervisor import Supervisor
from tidewheel.actors.targets.kinds import make_runner
from tidewheel.actors.targets.runner import Runners, Site
from tidewheel.actors.targets.settings import Target
from tidewheel.daemon.config import Config, place_of
from tidewheel.errors import Invalid

_AT_ONCE = 4


@asynccontextmanager
async def proved(config: Config, site: Site, keep: Collection[str] = ()) -> AsyncIterator[Runners]:
    """Yields the runners of the targets to `keep`, with their workers started.

    Those that the caller does not take out are closed.
    """
    targets = (config.inline | config.targets).items()
    distinct = {name if name in keep else repr(target): (name, target) for name, target in targets}
    limiter = anyio.CapacityLimiter(_AT_ONCE)
    runners: Runners = {}
    problems: list[str] = []

    async def try_one(name: str, target: Target) -> None:
        async with limiter:
            runner = runners[name] = make_runner(name, target, site)
            try:
                await runner.prove()
            except (Invalid, OSError) as error:
                problems.append(f"{config.path}: {place_of(name)}: {error}")
            if name not in keep:
                await runners.pop(name).close()

    try:
        async with anyio.create_task_group() as group:
            for name, target in distinct.values():
                group.start_soon(try_one, name, target)
        if problems:
            raise Invalid("\n".join(sorted(problems)))
        yield runners
    finally:
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*(runner.close() for runner in runners.values()))


async def prove_alone(config: Config) -> None:
    """Without a daemon, and without touching the state of one that is running."""
    with tempfile.TemporaryDirectory() as folder:
        guardian = Guardian(Path(folder, "guardian.lock"))
        site = Site(config.path.parent, config.environment(), guardian)
        async with Supervisor([guardian]).running(), proved(config, site):
            pass
