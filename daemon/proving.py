"""Tries what reading a config cannot tell: that its handlers import and its programs exist."""

import tempfile
from pathlib import Path

import anyio

from tidewheel.actors.guardian import Guardian
from tidewheel.actors.supervisor import Supervisor
from tidewheel.actors.targets.kinds import make_runner
from tidewheel.actors.targets.runner import Site
from tidewheel.actors.targets.settings import Target
from tidewheel.daemon.config import Config, place_of
from tidewheel.errors import Invalid

_AT_ONCE = 4


async def prove(config: Config, guardian: Guardian) -> None:
    site = Site(config.path.parent, config.environment(), guardian)
    distinct = {repr(t): (name, t) for name, t in (config.inline | config.targets).items()}
    limiter = anyio.CapacityLimiter(_AT_ONCE)
    problems: list[str] = []

    async def try_one(name: str, target: Target) -> None:
        async with limiter:
            try:
                await make_runner(name, target, site).prove()
            except Invalid as error:
                problems.append(f"{config.path}: {place_of(name)}: {error}")

    async with anyio.create_task_group() as group:
        for name, target in distinct.values():
            group.start_soon(try_one, name, target)
    if problems:
        raise Invalid("\n".join(sorted(problems)))


async def prove_alone(config: Config) -> None:
    """As `prove`, without a daemon, and without touching the state of one that is running."""
    with tempfile.TemporaryDirectory() as folder:
        guardian = Guardian(Path(folder, "guardian.lock"))
        async with Supervisor([guardian]).running():
            await prove(config, guardian)
