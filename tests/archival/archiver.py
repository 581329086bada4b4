"""An archiver in a process of its own, for the tests that kill it or starve it of disk."""

import asyncio
import json
import resource
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import structlog
import uvloop

from tests.archival.databases import Database
from tidewheel.actors.archival.tables import archive


class Archiver:
    def __init__(self, process):
        self._process = process

    async def moved_some(self):
        """Wait until another batch has moved, or the run has ended."""
        await self._process.stdout.readline()

    async def report(self):
        output, _ = await self._process.communicate()
        return json.loads(output.splitlines()[-1])


@asynccontextmanager
async def archiver(db, *, largest_file=resource.RLIM_INFINITY, **settings):
    """Start a run of `db.job(**settings)`. Leaving the block kills it with SIGKILL."""
    order = json.dumps([str(db.folder), db.source, largest_file, settings])
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.archival.archiver", order),
        stdout=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    )
    try:
        yield Archiver(process)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def main():
    folder, source, largest_file, settings = json.loads(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    db = Database(Path(folder), source)
    report = uvloop.run(archive(db.job(**settings), db.context, lambda _: print(flush=True)))
    print(msgspec.json.encode(report).decode())


if __name__ == "__main__":
    main()
