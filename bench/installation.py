"""A daemon that has been in use for a while, with something of every feature in it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bench.greetings import SENDER, ZONES, write_list
from bench.harness import PROBE, Daemon, messages, scratch, serving, sized, target
from examples.archive.generate import generate

BACKLOG = 100_000
SPARE = 40  # of each thing that a command uses up

_CONFIG = f"""
{PROBE}{target()}{target("quick", concurrency=500)}{target("old", concurrency=500, retention="0s")}
{target("broken", "flaky", attempts=1)}{target("hopeless", "flaky", attempts=1)}
[mail]
maildir = "outbox"
[jobs.sweep]
type = "delete-messages"
[jobs.keep]
type = "archive-messages"
[jobs.old]
type = "archive-tables"
source = "app.db"
into = "archive"
table = "work"
date_column = "resolved_at"
older_than = "1d"
where = "id % 2 OR id < {SPARE}"
children = [{{ table = "history", column = "work_id" }}]
"""


def _greeting(name: str, people: str) -> str:
    return f"""
        [jobs.{name}]
        type = "greeting"
        list = "{people}"
        occasions = ["march-equinox"]
        from = "{SENDER}"
        subject = "Happy equinox"
        text = "Dear {{{{ name }}}}"
    """


def _job(number: int) -> str:
    return f'[jobs.j{number}]\ncron = "{number % 60} 3 1 1 *"\ntargets = ["quick"]\n'


def _keyed(name: str, count: int, **options: object) -> list[dict]:
    drafts = messages(count, target=name, **options)
    return [draft | {"key": f"k{n}"} for n, draft in enumerate(drafts)]


@asynccontextmanager
async def installation(scale: float) -> AsyncIterator[Daemon]:
    def some(usual: int) -> int:
        return max(sized(usual, scale), SPARE * 2)

    jobs = "".join(map(_job, range(some(1000))))
    with scratch() as folder:
        generate(folder / "app.db", some(20_000))
        config = _CONFIG + _greeting("hello", "all") + _greeting("few", "few") + jobs
        async with serving(config, folder) as daemon:
            client = daemon.client
            await client.disable_job("standard-delete")
            await daemon.drain(messages(some(BACKLOG), target="old"), ["old"])
            await daemon.fill(_keyed("work", some(BACKLOG), delay="1d"))
            await daemon.drain(messages(some(1000), target="quick"), ["quick"])
            await client.wait(
                await daemon.fill(_keyed("broken", SPARE) + _keyed("hopeless", SPARE))
            )
            for name, count in ("all", some(10_000)), ("few", some(1000)):
                people = write_list(folder / "people.csv", count, ZONES)
                daemon.cli("recipients", "import", people, f"--list={name}")
            for number in range(SPARE):
                await client.add_job(f"added{number}", every="1d", targets=["quick"])
            for name in "keep", "old":
                if (run := await client.run_job(name, wait=True)).status == "red":
                    raise RuntimeError(run.error)
            yield daemon
