"""Greetings beside Django's `send_mass_mail`, and importing a long list."""

import asyncio
import os
import shutil
import smtplib
import socket
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.message import EmailMessage
from functools import partial
from pathlib import Path

from bench.harness import PROBE, TIDEWHEEL, megabytes, p99, rate, running, serving, sized, until
from bench.row import Row

SENDER = "Front Desk <hello@example.com>"
SUBJECT = "Happy equinox, {name}"
TEXT = "Dear {name},\n\nToday day and night are about equally long. Have a good one of each.\n"
ZONES = ("Europe/Berlin", "America/New_York", "Asia/Tokyo", "Australia/Sydney", "Asia/Kolkata")


def person(n: int) -> tuple[str, str]:
    # Scattered, as the addresses of a real list are.
    return f"desk{n * 2_654_435_761 % 2**32:x}@example.com", f"Zürich office {n}"


def write_list(path: Path, count: int, zones: tuple[str, ...]) -> Path:
    with open(path, "w", encoding="utf-8") as file:
        file.write("email,name,timezone,team\n")
        file.writelines(
            f"{','.join(person(n))},{zones[n % len(zones)]},Sales\n" for n in range(count)
        )
        file.flush()
        os.fsync(file.fileno())  # or the kernel would write it out in the middle of the trial
    return path


@asynccontextmanager
async def sink() -> AsyncIterator[int]:
    """Postfix's smtp-sink, on a free port of the loopback interface."""
    program = shutil.which("smtp-sink")
    if program is None:
        raise SystemExit("this row needs Postfix's smtp-sink on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    user = ["-u", "nobody"] if os.geteuid() == 0 else []
    with running([program, *user, f"127.0.0.1:{port}", 256]):
        await until(listens)
        yield port


async def greet(scale: float, connections: int | None = None) -> float:
    count, now = sized(20_000, scale), datetime.now(UTC)
    subject, text = (t.format(name="{{ name }}") for t in (SUBJECT, TEXT))
    async with sink() as port:
        config = f"""
            [mail]
            host = "127.0.0.1"
            port = {port}
            security = "none"
            {f"connections = {connections}" if connections else ""}
            [jobs.hello]
            type = "greeting"
            list = "all"
            occasions = ["{now:%m-%d}"]
            from = "{SENDER}"
            subject = "{subject}"
            text = '''{text}'''
        """
        async with serving(config) as daemon:
            noon = f"UTC{12 - now.hour:+}"
            daemon.cli(
                "recipients",
                "import",
                write_list(daemon.folder / "all.csv", count, (noon,)),
                "--list=all",
            )
            figure = await rate(count, daemon.client.run_job("hello", wait=True))
            if (processed := (await daemon.client.show_job("hello")).processed) != count:
                raise RuntimeError(f"{processed} of {count} were greeted")
            return figure


async def django(scale: float) -> float:
    from django.conf import settings
    from django.core import mail

    if not settings.configured:
        settings.configure()
    people = list(map(person, range(sized(5000, scale))))
    async with sink() as port:
        started = time.perf_counter()
        mails = [(SUBJECT.format(name=n), TEXT.format(name=n), SENDER, [to]) for to, n in people]
        sent = mail.send_mass_mail(
            mails, connection=mail.get_connection(host="127.0.0.1", port=port)
        )
        return sent / (time.perf_counter() - started)


async def smtplib_loop(scale: float) -> float:
    people = list(map(person, range(sized(3000, scale))))
    async with sink() as port:
        started = time.perf_counter()
        with smtplib.SMTP("127.0.0.1", port) as server:
            for to, name in people:
                mail = EmailMessage()
                mail["From"], mail["To"], mail["Subject"] = SENDER, to, SUBJECT.format(name=name)
                mail.set_content(TEXT.format(name=name))
                server.send_message(mail)
        return len(people) / (time.perf_counter() - started)


async def import_rate(scale: float) -> dict[str, float]:
    found = {}
    for count in (sized(100_000, scale), sized(1_000_000, scale)):
        async with serving("") as daemon:
            file = write_list(daemon.folder / "all.csv", count, ZONES)
            importing = asyncio.to_thread(daemon.cli, "recipients", "import", file, "--list=all")
            found[f"{count:,}"] = await rate(count, importing)
    return found


async def import_lateness(scale: float) -> dict[str, float]:
    async with serving(PROBE) as daemon:
        file = write_list(daemon.folder / "all.csv", sized(1_000_000, scale), ZONES)
        async with daemon.probed(10 + 100 * scale) as lateness:
            await asyncio.to_thread(daemon.cli, "recipients", "import", file, "--list=all")
        return {"p99": p99(lateness), "worst": max(lateness) * 1000}


async def import_memory(scale: float) -> dict[str, float]:
    async with serving("") as daemon:
        file = write_list(daemon.folder / "all.csv", sized(1_000_000, scale), ZONES)
        importing = [*TIDEWHEEL, "recipients", "import", file, "--list=all"]
        with running([*importing, f"--socket={daemon.socket}"], stdout=subprocess.DEVNULL) as cli:
            while cli.poll() is None:
                with suppress(IndexError):  # It has just ended.
                    command = megabytes(cli.pid, "VmHWM")
                await asyncio.sleep(0.1)
        if cli.returncode:
            raise RuntimeError("the import failed")
        return {"daemon": daemon.memory("VmHWM"), "command": command}


PEERS = {"Django": django, "smtplib loop": smtplib_loop}
ROWS = [
    Row("greet", "Greetings to an SMTP sink, each recorded", greet, PEERS, 2, 5),
    Row("greet-16", "The same, `connections = 16`", partial(greet, connections=16), PEERS, 2, 5),
    Row("import", "Importing recipients", import_rate, repeats=1),
    Row(
        "import-late",
        "Lateness beside an import of a million",
        import_lateness,
        must=50,
        unit="ms",
        absolute=True,
        repeats=1,
    ),
    Row("import-memory", "Peak memory, importing a million", import_memory, unit="MB", repeats=1),
]
