"""Seen by strace, no reply leaves the daemon before what it acknowledges is on disk."""

import asyncio
import os
import re
import signal

CONFIG = '[targets.act]\npython = "handlers:act"'
CALLS = "pwrite64,fsync,fdatasync,write,writev,sendmsg,sendto"


def unsynced_replies(trace):
    """The marks that were acknowledged, and those of them that no finished sync had covered.

    Each request's id is a mark that is also written in its row.
    """
    written, syncing, synced, replied, early = set(), {}, set(), set(), set()
    for line in trace:
        thread, call = line.split(maxsplit=1)
        marks = set(re.findall(r"mark-\d+-", call))
        if re.match(r"pwrite64\(\d+<.*db-wal>", call):
            written |= marks
        elif re.match(r"f(data)?sync\(\d+<.*db-wal>", call):
            syncing[thread] = set(written)
        elif "jsonrpc" in call:
            replied |= marks
            early |= marks - synced
        if thread in syncing and re.search(r"sync.*\) += 0", call):
            synced |= syncing.pop(thread)
    return replied, early


async def trace_of_requests(rig, strace):
    trace = rig.folder / "trace"
    options = "-f", "-y", "-s", "100000", "-e", f"trace={CALLS}", "-o", trace
    served = await rig.serve(CONFIG, wrapper=[strace, *options])

    async def client(first):
        reader, writer = await asyncio.open_unix_connection(rig.socket)
        for n in range(first, first + 30):
            message = f'{{"target": "act", "key": "mark-{n}-", "delay": 900}}'
            method, params = [
                ("send", message),
                ("send_many", f'{{"messages": [{message}]}}'),
                ("edit", f'{{"id": 1, "payload": "mark-{n}-"}}'),
            ][n % 3]
            request = f'{{"id": "mark-{n}-", "method": "message.{method}", "params": {params}}}\n'
            writer.write(request.encode())
            assert b'"result"' in await reader.readline()
        writer.close()

    pid = served.logged("daemon.ready")[0]["pid"]
    try:
        await asyncio.gather(*map(client, range(0, 120, 30)))
    finally:
        os.kill(pid, signal.SIGTERM)
    await served.ended()
    return trace.read_text().splitlines()


async def test_every_acknowledgement_follows_its_fsync(rig, needs):
    trace = await trace_of_requests(rig, needs("strace"))
    replied, early = unsynced_replies(trace)
    assert (len(replied), early) == (120, set())

    _, early = unsynced_replies(line for line in trace if "sync" not in line)
    assert len(early) == 120
