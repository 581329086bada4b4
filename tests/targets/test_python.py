"""Targets that call a Python function in a worker process."""

import asyncio
import os
import signal
import venv
from datetime import timedelta

import msgspec
import pytest

from tests.rig import gone
from tidewheel import Invalid, Stopping

APPLICATION = """
import asyncio, importlib.util, os, sys
from tidewheel import Retry

def whoami(message):
    return {"prefix": sys.prefix, "msgspec": bool(importlib.util.find_spec("msgspec"))}

async def chatty(message):
    print("hello", end="")
    return sys.stdin.read()

async def connect():
    pass

async def returns(message):
    return eval(message.payload)

class Mute(Exception):
    def __str__(self):
        raise TypeError("it cannot even say")

async def raises(message):
    raise eval(message.payload)
"""


def python(reference, extra="attempts = 1", name="work"):
    return f'[targets.{name}]\npython = "{reference}"\n{extra}\n'


@pytest.fixture(autouse=True)
def application(rig):
    (rig.folder / "app.py").write_text(APPLICATION)


async def calls(rig, count):
    return sorted([await rig.calls.get() for _ in range(count)], key=lambda call: call.id)


@pytest.mark.parametrize("handler", ["held", "held_async"])
async def test_a_handler_gets_the_message_and_its_result_or_traceback_is_kept(rig, handler):
    daemon = await rig.serve(python(f"handlers:{handler}", "backoff = 0"))
    sent = await rig.client.send("work", {"to": "Zoë"}, key="k", headers={"region": "eu"})
    first = await rig.calls.get()
    assert (first.id, first.payload, first.key) == (sent.id, {"to": "Zoë"}, "k")
    assert (first.headers, first.attempt, first.due) == ({"region": "eu"}, 1, sent.due.timestamp())
    first.order(**{"raise": "no funds"})
    second = await rig.calls.get()
    assert (second.attempt, second.pid) == (2, first.pid)
    assert first.pid != daemon.process.pid
    shown = await rig.client.show(sent.id)
    assert (shown.error, "in obey" in shown.output) == ("ValueError: no funds", True)
    second.order(result=[1, "é"])
    assert (await rig.ended(sent)).result == [1, "é"]


@pytest.mark.parametrize(("handler", "processes"), [("held", 3), ("held_async", 1)])
async def test_async_calls_share_a_process_and_blocking_ones_do_not(rig, handler, processes):
    await rig.serve(python(f"handlers:{handler}"))
    await rig.client.send_many([{"target": "work"}] * 3)
    assert len({call.pid for call in await calls(rig, 3)}) == processes


async def test_a_handler_runs_under_an_interpreter_that_has_nothing_installed(rig):
    venv.create(rig.folder / "bare", symlinks=True)
    await rig.serve(python("app:whoami", 'interpreter = "bare/bin/python"'), env={"PYTHONPATH": ""})
    expected = {"prefix": str(rig.folder.resolve() / "bare"), "msgspec": False}
    assert (await rig.result("work")).result == expected


async def test_setup_runs_once_a_worker_and_secrets_stay_in_the_daemon(rig):
    await rig.serve(
        python("handlers:environment", 'setup = "handlers:prepare"\nenv = { OWN = "mine" }')
        + '[targets.hook]\nurl_env = "HOOK"',
        env={"HOOK": "http://127.0.0.1/s3cret"},
    )
    for _ in range(2):
        found = (await rig.result("work")).result
        assert (found["PREPARED"], found["OWN"], "HOOK" in found) == ("once", "mine", False)


async def test_printing_and_reading_disturb_neither_the_worker_nor_the_log(rig):
    daemon = await rig.serve(python("app:chatty"))
    assert (await rig.result("work")).result == ""
    await daemon.event("message.done")


async def test_work_that_is_done_is_not_repeated_because_its_result_cannot_be_kept(rig):
    await rig.serve(python("app:returns"))
    for result in "float('nan')", "{(1, 2): 3}", "'\\ud800'", "'x' * 2**21", "10**5000":
        ended = await rig.result("work", result)
        assert (ended.state, ended.result, "not kept" in ended.output) == ("done", None, True)


async def test_whatever_a_handler_raises_fails_only_that_attempt(rig):
    daemon = await rig.serve(python("app:raises"))
    for raised in "SystemExit(3)", "KeyboardInterrupt()", "asyncio.CancelledError()", "Mute()":
        error = (await rig.result("work", raised)).error
        assert error.startswith(raised.partition("(")[0].removeprefix("asyncio."))
    assert not daemon.logged("worker.died")


async def test_a_retry_takes_any_number_of_seconds(rig):
    daemon = await rig.serve(python("app:raises", 'backoff = "1000h"'))
    for count, after in enumerate(["3600 + 1 / 3", "3600", "'1h'"], 1):
        sent = await rig.client.send("work", f"Retry(after={after})")
        await daemon.event("message.retrying", count)
        assert (await rig.client.show(sent.id)).due - sent.due < timedelta(hours=2), after


@pytest.mark.parametrize(
    ("payload", "error"),
    [
        ({"exit": 7}, "its worker died: exit status 7"),
        ({"block": 1000}, "timed out after 1s"),
    ],
    ids=["exits", "blocks"],
)
async def test_a_call_that_ruins_a_shared_worker_uses_only_its_own_attempts(rig, payload, error):
    await rig.serve(python("handlers:act", 'attempts = 1\ntimeout = "1s"'))
    batch = [{"target": "work", "payload": payload}] + [{"target": "work"}] * 3
    culprit, *others = (await rig.client.send_many(batch)).ids
    ended = (await rig.client.wait(others)).messages
    assert [(message.state, message.attempts) for message in ended] == [("done", 1)] * 3
    ended = await rig.ended(culprit)
    assert (ended.failure, error in ended.error) == ("exhausted", True)


async def test_a_call_that_ignores_cancellation_is_killed_and_its_neighbour_runs_again(rig):
    await rig.serve(python("handlers:held_async"))
    await rig.client.send_many([{"target": "work", "payload": "stubborn"}, {"target": "work"}])
    stubborn, neighbour = await calls(rig, 2)
    await rig.client.cancel(stubborn.id, interrupt=True)
    assert (await rig.ended(stubborn)).state == "cancelled"
    await gone(stubborn.pid)
    again = await rig.calls.get()
    assert (again.id, again.attempt) == (neighbour.id, 1)


async def test_a_blocking_call_that_dies_or_is_interrupted_leaves_the_others_running(rig):
    await rig.serve(python("handlers:held"))
    await rig.client.send_many([{"target": "work"}] * 3)
    dying, interrupted, survivor = await calls(rig, 3)
    dying.order(exit=9)
    await rig.client.cancel(interrupted.id, interrupt=True)
    await gone(interrupted.pid)
    assert (await rig.ended(dying)).failure == "exhausted"
    survivor.order(result="fine")
    assert (await rig.ended(survivor)).result == "fine"


async def test_messages_wait_uncharged_until_their_handler_imports(rig):
    (rig.folder / "late.py").write_text("import not_installed")
    daemon = await rig.serve(python("late:work") + python("handlers:act", name="other"))
    sent = await rig.client.send("work")
    await daemon.event("target.broken")
    assert "No module named 'not_installed'" in (await rig.client.status()).problems[0]
    assert (await rig.result("other")).state == "done"
    (rig.folder / "late.py").write_text("def work(message): pass")
    ended = await rig.ended(sent)
    assert (ended.state, ended.attempts, (await rig.client.status()).healthy) == ("done", 1, True)


async def test_check_says_why_each_handler_cannot_be_used(rig):
    (rig.folder / "quits.py").write_text("import os; os._exit(4)")
    (rig.folder / "lazy.py").write_text("def work(message):\n    yield")
    faults = {
        "typo": ("app:whoamy", "", "no attribute 'whoamy'"),
        "value": ("app:sys", "", "not a function"),
        "quits": ("quits:work", "", "exit status 4"),
        "lazy": ("lazy:work", "", "generator"),
        "nowhere": ("app:whoami", 'interpreter = "missing/python"', "missing/python"),
        "unawaited": ("app:whoami", 'setup = "app:connect"', "plain def"),
    }
    rig.write("".join(python(ref, extra, name) for name, (ref, extra, _) in faults.items()))
    checked = await rig.cli("check", "--config", rig.config)
    assert checked.status == 2
    for name, (*_, words) in faults.items():
        assert any(f"targets.{name}:" in s and words in s for s in checked.err.splitlines()), name


async def test_an_exit_in_a_subtask_is_not_blamed_on_the_calls_beside_it(rig):
    await rig.serve('[targets.t]\npython = "handlers:exits_in_a_task"\nattempts = 1')
    neighbour = await rig.client.send("t")
    _first = await rig.calls.get()
    assert (await rig.result("t", "exit")).state == "failed"
    (await rig.calls.get()).order(result="fine")
    assert (await rig.ended(neighbour)).result == "fine"


@pytest.mark.parametrize("handler", ["held", "held_async"])
async def test_a_payload_that_python_cannot_decode_fails_alone(rig, handler):
    await rig.serve(f'[targets.t]\npython = "handlers:{handler}"\nrerun = false')
    payloads = None, msgspec.Raw(b"9" * 5000)
    good, bad = (await rig.client.send_many({"target": "t", "payload": p} for p in payloads)).ids
    assert "cannot be decoded" in (await rig.ended(bad)).error
    (await rig.calls.get()).order(result="fine")
    assert (await rig.ended(good)).result == "fine"


SLOW_TO_IMPORT = """
import os, socket
with socket.socket(socket.AF_UNIX) as line:
    line.connect("calls.sock")
    line.sendall(b'{"pid": %d}\\n' % os.getpid())
    line.recv(1)

async def pid(message):
    return os.getpid()
"""


async def test_a_reload_hands_a_target_to_the_worker_that_proved_the_new_code(rig):
    (rig.folder / "slow.py").write_text(SLOW_TO_IMPORT)
    config = '[targets.slow]\npython = "slow:pid"\n'
    await rig.serve(config)
    (old := await rig.calls.get()).order()

    rig.write(config + '[targets.broken]\npython = "missing:handler"')
    reloading = asyncio.ensure_future(rig.client.reload())
    (spare := await rig.calls.get()).order()
    with pytest.raises(Invalid, match="missing"):
        await reloading
    await gone(spare.pid)

    rig.write(config)
    reloading = asyncio.ensure_future(rig.client.reload())
    new = await rig.calls.get()
    assert (await rig.result("slow")).result == old.pid
    new.order()
    await reloading
    assert (await rig.result("slow")).result == new.pid
    await gone(old.pid)


async def test_a_reload_gives_up_once_the_daemon_is_stopping(rig):
    (rig.folder / "slow.py").write_text(SLOW_TO_IMPORT)
    config = '[targets.held]\npython = "handlers:held"\n'
    daemon = await rig.serve(config)
    await rig.client.send("held")
    call = await rig.calls.get()
    rig.write(config + '[targets.slow]\npython = "slow:pid"')
    reloading = asyncio.ensure_future(rig.client.reload())
    importing = await rig.calls.get()
    daemon.process.terminate()
    await daemon.event("daemon.stopping")
    importing.order()
    with pytest.raises(Stopping):
        await reloading
    call.order()
    assert await daemon.ended() == 0


async def test_a_worker_that_dies_while_idle_is_logged_and_one_that_is_retired_is_not(rig):
    daemon = await rig.serve('[targets.held]\npython = "handlers:held_async"')
    for ending in "retired", "killed":
        sent = await rig.client.send("held")
        (call := await rig.calls.get()).order()
        await rig.ended(sent)
        if ending == "retired":
            await rig.client.reload()
        else:
            os.kill(call.pid, signal.SIGKILL)
        await gone(call.pid)
    assert "signal 9" in (await daemon.event("worker.died", messages=0))["error"]
