import os
import shutil
import tempfile
from pathlib import Path

import pytest
import uvloop
from hypothesis import settings

from tests.rig import Rig

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def rig():
    # Not tmp_path, which can be too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="tidewheel-") as folder:
        rig = Rig(Path(folder))
        await rig.open()
        yield rig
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
