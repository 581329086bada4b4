"""What application developers use: the test daemon, the Django recipe and the command's help."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import click
import pytest

from tests.operations.configs import TARGETS
from tests.rig import ROOT, TIDEWHEEL
from tidewheel import Client, ConnectionLost, Invalid, NoDaemon
from tidewheel.daemon.cli import cli
from tidewheel.daemon.cli.text import readable_event
from tidewheel.daemon.logs.events import make_event
from tidewheel.testing import TemporaryDaemon

ORDERS = """
from django.db import transaction
from shop.models import Order
from shop.orders import place, send_missed, tidewheel

with transaction.atomic():
    place("rolled back")
    transaction.set_rollback(True)
with transaction.atomic():
    place("kept")
    assert tidewheel.messages(target="confirm-order").messages == []
Order.objects.create(item="its send was lost")
send_missed()
ids = [message.id for message in tidewheel.messages(target="confirm-order").messages]
for ident in ids:
    tidewheel.reschedule(ident, delay=0)
print([message.state for message in tidewheel.wait(ids).messages])
print(list(Order.objects.filter(confirmed=True).values_list("item", flat=True)))
"""


async def test_the_django_example_sends_on_commit_and_confirms_in_a_worker(rig):
    project = shutil.copytree(ROOT / "examples/django", rig.folder / "project")
    rig.config = project / "config.toml"

    def manage(*args):
        command = [sys.executable, "manage.py", *args, "-v0"]
        return subprocess.run(command, cwd=project, check=True, stdout=subprocess.PIPE, timeout=60)

    manage("migrate", "--run-syncdb")
    await rig.serve()
    out = manage("shell", "-c", ORDERS).stdout.decode()
    assert out.splitlines() == ["['done', 'done']", "['kept', 'its send was lost']"]


def test_the_manuals_example_of_a_test_passes(tmp_path):
    page = (ROOT / "docs/applications.md").read_text()
    for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", page, re.S):
        (tmp_path / name).write_text(code)
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, check=True, timeout=60)


def test_a_temporary_daemon_survives_a_crash_and_leaves_nothing_behind():
    config = '[daemon]\ntimezone = "UTC"\n[targets.echo]\npython = "tests.handlers:echo"'
    with TemporaryDaemon(config) as daemon, Client() as client:
        sent = client.send("echo", 7, delay="1d")
        daemon.restart(crash=True)
        assert daemon.deliver(sent.id).result["payload"] == 7
        assert sent.id in [event.get("message") for event in daemon.events()]
        pid = client.status().pid
    assert not daemon.folder.exists()
    assert not os.path.exists(f"/proc/{pid}")
    assert os.environ.get("TIDEWHEEL_SOCKET") != str(daemon.socket)


def test_a_temporary_daemon_says_why_it_cannot_start(tmp_path):
    with pytest.raises(Invalid, match="outside the temporary folder"):
        TemporaryDaemon(f'[daemon]\nstate_dir = "{tmp_path}"')
    with pytest.raises(NoDaemon, match="did you mean 'command'"):
        TemporaryDaemon('[targets.a]\ncommand = "true"\ncomand = "true"').__enter__()


async def test_clients_reconnect_and_never_send_a_cut_off_request_again(rig):
    daemon = await rig.serve('[jobs.slow]\npython = "handlers:held"\noverlap = "allow"')
    with Client(rig.socket) as blocking:
        cut_off = asyncio.gather(
            rig.client.run_job("slow", wait=True),
            asyncio.to_thread(blocking.run_job, "slow", wait=True),
            return_exceptions=True,
        )
        held = [await rig.calls.get() for _ in range(2)]
        await daemon.kill()
        await rig.serve()
        assert [type(error) for error in await cut_off] == [ConnectionLost] * len(held)
        assert len(blocking.job_log("slow").runs) == 2
        assert len((await rig.client.job_log("slow")).runs) == 2


def test_every_command_has_help_with_an_example_of_itself():
    def walk(command, words):
        assert command.help, words
        assert " ".join(words) in (command.epilog or ""), words
        context = click.Context(command)
        names = command.list_commands(context) if isinstance(command, click.Group) else []
        return 1 + sum(walk(command.get_command(context, n), [*words, n]) for n in names)

    assert walk(cli, ["tidewheel"]) > 40


async def test_it_tells_its_version_and_completes_in_bash(rig, needs):
    assert (await rig.cli("--version")).out == f"tidewheel {version('tidewheel')}\n"
    program = rig.folder / "tidewheel"
    program.write_text(f'#!/bin/sh\nexec {" ".join(TIDEWHEEL)} "$@"')
    program.chmod(0o700)
    script = """
        eval "$(./tidewheel completion bash)"
        COMP_WORDS=(tidewheel logs --level de) COMP_CWORD=3
        _tidewheel_completion ./tidewheel; echo "${COMPREPLY[@]}"
    """
    assert subprocess.check_output([needs("bash"), "-c", script], cwd=rig.folder) == b"debug\n"


async def test_sending_loads_none_of_the_slow_libraries(rig):
    await rig.serve(TARGETS)
    done = await rig.cli("send", "act", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = set(re.findall(r"\| +(\w+)$", done.err, re.M))
    assert (done.status, "click" in loaded) == (0, True)
    assert not loaded & {"structlog", "rich", "aiohttp", "asyncio"}


def test_an_event_cannot_act_on_a_terminal(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    hostile = "\x1b[2J\x9b\r"
    fields = {"a": hostile, "b": f"two {hostile}", "c": [hostile, " "], "exception": hostile}
    line = readable_event(make_event("error", "test", **fields))
    assert line.replace("\n", "").isprintable()
