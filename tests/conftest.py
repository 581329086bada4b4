import asyncio
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import structlog
import uvloop
from hypothesis import settings

from tests.rig import Rig

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


structlog.configure(
    processors=[structlog.processors.format_exc_info, structlog.processors.KeyValueRenderer()]
)

PATIENCE = int(os.environ.get("TIDEWHEEL_TEST_PATIENCE", 100))


def cancel_the_test():
    """Unlike pytest-timeout's signal, this shows which await the test hung on."""
    for task in asyncio.all_tasks():
        if task.get_coro().__name__.startswith("test_"):
            task.cancel()


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def rig():
    # Not tmp_path, which can be too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="tidewheel-") as folder:
        rig = Rig(Path(folder))
        await rig.open()
        alarm = asyncio.get_running_loop().call_later(PATIENCE, cancel_the_test)
        yield rig
        alarm.cancel()
        await rig.close()


@pytest.fixture
def needs():
    """Finds a program. Without it the test is skipped, except in CI, where it fails."""

    def find(program):
        if found := shutil.which(program):
            return found
        (pytest.fail if os.environ.get("TIDEWHEEL_REQUIRE_ALL") else pytest.skip)(
            f"{program} is not installed"
        )
        return None

    return find
