"""The live view."""

import asyncio
import os
import pty
import termios

import msgspec
from rich.cells import cell_len
from rich.console import Console

from tests.clock import ManualClock
from tests.operations.configs import TARGETS, flood
from tidewheel.daemon.cli.top_screen import Screen
from tidewheel.daemon.reports import Overview
from tidewheel.times import SECOND
from tidewheel.wire import Progress

HOSTILE = "\x1b]0;owned\x07\x9b2J[bold]x"
CROWD = "".join(f'[jobs.j{n}]\nevery = "1d"\ntargets = ["act"]\n' for n in range(40))


def drawn(view, width, height):
    screen, console = Screen(), Console(width=width, color_system=None)
    screen.update(view)
    with console.capture() as captured:
        console.print(screen.draw(width, height))
    return captured.get().splitlines()


async def test_every_section_fits_and_shows_its_figures(rig):
    clock = ManualClock()
    waits = '[jobs.slow]\ntargets = ["held"]\n'
    async with rig.on_clock(clock, TARGETS + waits + CROWD) as daemon:
        await flood(rig, 49)
        await rig.result("act", {"fail": HOSTILE})
        await rig.client.send("act", delay="10m")
        daemon.progress[(await rig.client.run_job("slow")).id] = Progress(250, 1000)
        await rig.calls.get()
        clock.advance(SECOND)
        view = msgspec.json.decode((await rig.cli("top", "--json")).out, type=Overview)
    for width, height in [(20, 5), (80, 24), (200, 60)]:
        lines = drawn(view, width, height)
        assert len(lines) <= height
        assert max(map(cell_len, lines)) <= width
    text = "\n".join(drawn(view, 80, 24))
    row = next(line for line in text.split("\n") if line.startswith("act "))
    assert [word for word in row.split() if word.isascii()] == ["act", "0/500", "1", "1", "10", "-"]
    for words in ("● healthy", "250 of 1,000", "25%", "in 9m", "more", r"\x1b]0;owned", "[bold]x"):
        assert words in text
    assert text.replace("\n", "").isprintable()


async def test_on_a_terminal_it_outlasts_the_daemon_and_q_gives_the_terminal_back(rig, spawn):
    daemon = await rig.serve(TARGETS)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    before = termios.tcgetattr(theirs)
    top = await spawn("top", stdin=theirs, stdout=theirs, env={"TERM": "xterm"})
    screen = asyncio.StreamReader(limit=1 << 20)
    loop = asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.feed_data(os.read(ours, 1 << 16)))
    try:
        await screen.readuntil(b"hourly")
        await daemon.kill()
        await screen.readuntil(b"no answer")
        await rig.serve()
        await screen.readuntil(b"healthy")
        os.write(ours, b"q")
        await screen.readuntil(b"\x1b[?1049l")
        assert await top.wait() == 0
        assert termios.tcgetattr(theirs) == before
    finally:
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)
