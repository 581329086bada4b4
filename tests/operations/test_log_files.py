"""The capped file, and what readers make of its gaps."""

import asyncio
import os
import resource

from tests.operations.configs import TARGETS
from tidewheel.daemon.logs import files
from tidewheel.daemon.logs.events import Selection, make_event
from tidewheel.daemon.logs.outlet import Outlet


def write(folder, numbers, size=100_000):
    files.LogFile(folder, size).write([make_event("info", "test", seq=n) for n in numbers])


def read(folder, limit=files.MOST_EVENTS, after=None):
    """Each event's number, and a gap's size as a negative one."""
    page = files.read(folder, Selection(), limit, after)
    return [event.get("seq") or -event["count"] for event in page.events]


def test_the_files_stay_under_their_cap_and_keep_the_latest(tmp_path):
    write(tmp_path, range(1, 5001))
    assert 50_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000
    kept = read(tmp_path)
    assert kept == list(range(kept[0], 5001))
    assert read(tmp_path, 2) == read(tmp_path, after=4998) == [4999, 5000]
    assert read(tmp_path, 0) == read(tmp_path, after=5000) == []


def test_a_follower_that_fell_behind_is_told_by_how_much(tmp_path):
    write(tmp_path, range(1, 5001))
    missed, *kept = read(tmp_path, after=10)
    assert len(kept) - missed == 4990
    assert read(tmp_path, 2, after=4990) == [-8, 4999, 5000]


def test_a_torn_line_costs_only_itself(tmp_path):
    write(tmp_path, [1, 2])
    with open(tmp_path / files.NAME, "ab") as file:
        file.write(b'{"at": "20\xc3')
    assert read(tmp_path) == [1, 2]
    write(tmp_path, [4])
    assert read(tmp_path) == [1, 2, -1, 4]
    assert read(tmp_path, after=2) == [-1, 4]


def test_an_event_that_cannot_be_written_does_not_end_the_writing(tmp_path):
    outlet = Outlet(files.LogFile(tmp_path, 100_000).write)
    for number, text in enumerate(["fine", "\ud800", "fine"], 1):
        outlet.put(make_event("info", "test", seq=number, text=text))
        outlet.flush(10)
    outlet.close()
    assert read(tmp_path) == [1, -1, 3]


async def test_a_follower_repeats_nothing_when_the_file_is_behind_it(rig, spawn):
    rig.write("")
    folder = rig.database.parent
    folder.mkdir()
    events = [make_event("info", "test", seq=n) for n in range(1, 5)]
    file = files.LogFile(folder, 100_000)
    file.write(events[:3])
    requests = asyncio.Queue()

    async def refuse(reader, writer):
        await reader.readline()
        requests.put_nowait(None)
        writer.close()

    # Each attempt to trace is followed by a reading of the file.
    async with await asyncio.start_unix_server(refuse, rig.socket):
        follower = await spawn("logs", "-f", "--json", "--level=debug")
        await follower.event("test", seq=3)
        path = folder / files.NAME
        os.truncate(path, path.read_bytes().index(b"\n") + 1)
        for _ in range(requests.qsize() + 2):
            await requests.get()
        file.write(events[1:])
        await follower.event("test", seq=4)
    assert [event["seq"] for event in follower.events] == [1, 2, 3, 4]


async def test_the_log_comes_back_after_the_disk_was_full(rig):
    daemon = await rig.serve(TARGETS)
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    await rig.client.call("logs")
    size = rig.database.with_name(files.NAME).stat().st_size
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size + 10, limits[1]))
    assert (await rig.cli("send", "act")).status == 1
    await daemon.event("storage.failed")
    await rig.client.call("logs")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    await daemon.event("storage.recovered")
    names = [event["event"] for event in (await rig.client.call("logs"))["events"]]
    assert names[names.index("log.dropped") + 1] == "storage.recovered"
