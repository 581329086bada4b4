"""The units, and the daemon's half of systemd's protocols, against real sockets."""

import asyncio
import json
import os
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import anyio
import pytest

from tests.clock import ManualClock
from tests.operations.configs import TARGETS
from tidewheel import Client
from tidewheel.daemon import heartbeat

# As systemd does it: the socket becomes descriptor 3 of a process whose pid is known.
PASS_ON = """
import os, sys
os.dup2(int(sys.argv[1]), 3)
os.environ.update(LISTEN_FDS="1", LISTEN_PID=str(os.getpid()))
os.execv(sys.argv[2], sys.argv[2:])
"""


def passing(listener):
    fd = listener.fileno()
    return {"before": [sys.executable, "-c", PASS_ON, str(fd)], "pass_fds": [fd]}


def verify(analyze, scope, folder, runtime):
    units = [str(folder / f"tidewheel.{kind}") for kind in ("service", "socket")]
    done = subprocess.run(
        [analyze, f"--{scope}", "--recursive-errors=no", "verify", *units],
        env=os.environ | {"XDG_RUNTIME_DIR": str(runtime)},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("option", "scope", "base"), [("--harden", "system", "etc"), ("--user", "user", "own")]
)
async def test_the_installed_units_pass_systemds_own_check(rig, needs, option, scope, base):
    analyze, base = needs("systemd-analyze"), rig.folder / base
    done = await rig.cli("install", option, "--root", rig.folder, env={"XDG_CONFIG_HOME": "/own"})
    assert done.status == 0, done.err
    units = base / "systemd" / scope
    assert verify(analyze, scope, units, rig.folder) == (0, "")
    service = (units / "tidewheel.service").read_text()
    start = next(line for line in service.split("\n") if line.startswith("ExecStart="))
    program = shlex.split(start.partition("=")[2].partition(" serve ")[0])
    subprocess.run([*program, "check", "--config", base / "tidewheel/config.toml"], check=True)

    last = units / ("tidewheel.service" + ".d/hardening.conf" * (scope == "system"))
    last.write_text(last.read_text() + "[Service]\nProtectSistem=yes\n")
    assert "ProtectSistem" in verify(analyze, scope, units, rig.folder)[1]


async def test_the_sysusers_entry_makes_the_user(rig, needs):
    await rig.cli("install", "--root", rig.folder)
    command = [needs("systemd-sysusers"), f"--root={rig.folder}", "--dry-run"]
    assert (
        "Creating user 'tidewheel'" in subprocess.run(command, capture_output=True).stderr.decode()
    )


async def test_installing_again_keeps_the_config_and_asks_before_replacing_a_unit(rig):
    await rig.cli("install", "--root", rig.folder)
    config = rig.folder / "etc/tidewheel/config.toml"
    unit = rig.folder / "etc/systemd/system/tidewheel.service"
    config.write_text("# mine")
    unit.write_text("# mine")
    refused = await rig.cli("install", "--root", rig.folder)
    assert (refused.status, unit.read_text()) == (1, "# mine")
    await rig.cli("install", "--root", rig.folder, "--force")
    assert "Type=notify" in unit.read_text()
    assert config.read_text() == "# mine"


@pytest.mark.parametrize("systemd", ["", "@"], indirect=True, ids=["path", "abstract"])
async def test_it_reports_readiness_status_reloading_and_stopping(rig, systemd):
    rig.write(TARGETS, 'shutdown_grace = "10m"')
    daemon = await rig.launch(env=systemd.env | {"WATCHDOG_USEC": "400000"})
    await systemd.hears("READY=1")
    assert (await rig.client.status()).healthy
    await systemd.hears("STATUS=healthy: 0 scheduled")
    for _ in range(2):
        await systemd.hears("WATCHDOG=1")
    rig.write("[targets.broken]", 'shutdown_grace = "10m"')
    reloading = asyncio.create_task(rig.cli("reload"))
    assert int((await systemd.hears("RELOADING=1"))["MONOTONIC_USEC"]) > 0
    await systemd.hears("READY=1")
    assert (await reloading).status == 2
    stopping = asyncio.create_task(daemon.stop())
    assert int((await systemd.hears("STOPPING=1"))["EXTEND_TIMEOUT_USEC"]) > 600e6
    assert await stopping == 0


async def test_the_watchdog_starves_while_an_actor_is_stuck(rig, systemd, monkeypatch):
    for name, value in (systemd.env | {"WATCHDOG_USEC": "4000"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("tidewheel.actors.supervisor._SILENT_AFTER", 0.05)
    entered, release = threading.Event(), threading.Event()

    def hang(_):
        entered.set()
        release.wait(20)

    async with rig.on_clock(ManualClock(), "") as daemon, anyio.create_task_group() as group:
        group.start_soon(heartbeat.beat, daemon)
        await systemd.hears("WATCHDOG=1")
        stuck = daemon.store.write(hang)
        await asyncio.to_thread(entered.wait)
        # Until the daemon itself says that fifty beats have gone by.
        while (status := await rig.client.status()).healthy:
            systemd.heard()
        await rig.client.status()
        silence = systemd.heard()
        release.set()
        assert "the store actor has not answered" in status.problems[0]
        assert silence == []
        await stuck
        await systemd.hears("WATCHDOG=1")
        assert (await rig.client.status()).healthy
        group.cancel_scope.cancel()


async def test_the_first_client_starts_an_activated_daemon(rig, needs, spawn):
    rig.write('[targets.env]\npython = "handlers:environment"')
    activate = [needs("systemd-socket-activate"), "-l", rig.socket, "-E", "PYTHONPATH"]
    daemon = await spawn("serve", before=activate, stderr=asyncio.subprocess.PIPE)
    assert b"Listening" in await daemon.process.stderr.readline()
    environment = (await rig.result("env")).result
    assert [name for name in environment if name.startswith(("LISTEN_", "TIDEWHEEL_SOCKET"))] == [
        "TIDEWHEEL_SOCKET"
    ]
    assert await daemon.stop() == 0
    assert rig.socket.exists()


async def test_clients_wait_through_restarts_and_none_fails(rig, spawn):
    rig.write('[targets.later]\ncommand = "true"')
    enough = threading.Event()

    def send_on(fresh_connections):
        ids = []
        with Client(rig.socket, timeout=20) as client:
            while not enough.is_set():
                ids.append(client.send("later", delay="1h").id)
                if fresh_connections:
                    client.close()
        return ids

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(rig.socket))
        listener.listen()
        senders = asyncio.gather(*(asyncio.to_thread(send_on, n % 2) for n in range(4)))
        try:
            for turn in range(3):
                daemon = await spawn("serve", **passing(listener))
                await daemon.event("daemon.ready")
                if turn < 2:
                    assert await daemon.stop() == 0
        finally:
            enough.set()
        ids = [ident for some in await senders for ident in some]
        assert len(set(ids)) == (await rig.client.status()).messages["scheduled"] >= 4


async def test_a_network_socket_is_never_served(rig, spawn):
    rig.write("")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        daemon = await spawn("serve", **passing(listener))
        assert "ListenStream" in (await daemon.event("daemon.failed"))["error"]
        assert await daemon.ended() == 2


async def test_levels_reach_the_journal_as_priorities(rig, spawn):
    rig.write(TARGETS)
    journal, stream = socket.socketpair()
    with stream:
        about = os.fstat(stream.fileno())
        env = {"JOURNAL_STREAM": f"{about.st_dev}:{about.st_ino}"}
        daemon = await spawn("serve", stdout=stream.fileno(), env=env)
    lines, closer = await asyncio.open_unix_connection(sock=journal)
    priorities = {}
    with suppress(ProcessLookupError):
        async for line in lines:
            event = json.loads(line[3:])["event"]
            priorities[event] = line[:3].decode()
            if event == "daemon.ready":
                await rig.result("act", {"raise": "no"})
                daemon.terminate()
    closer.close()
    assert await daemon.wait() == 0
    names = ("daemon.ready", "message.retrying", "message.failed")
    assert [priorities[name] for name in names] == ["<6>", "<4>", "<3>"]
    # The rig reads plain JSON, which is what an inherited variable must leave alone.
    await rig.serve(env=env)
