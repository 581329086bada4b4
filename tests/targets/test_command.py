"""Targets that run a program."""

import json
import sys

import pytest

from tests.rig import gone


def command(line, extra=""):
    return f"[targets.run]\ncommand = {json.dumps(line)}\nattempts = 1\n{extra}\n"


def variables(message):
    return dict(line.partition("=")[::2] for line in message.output.splitlines())


async def test_the_payload_comes_on_stdin_and_what_is_printed_is_the_result(rig):
    await rig.serve(command(["cat"]))
    for payload in {"name": "Zoë $(touch owned)", "n": 2**70}, None, "x" * 1_000_000:
        ended = await rig.result("run", payload)
        assert (ended.state, ended.result) == ("done", payload)


async def test_a_command_need_not_read_its_payload(rig):
    await rig.serve(command("echo plain words"))
    assert (await rig.result("run", "x" * 1_000_000)).result == "plain words"


async def test_a_list_is_argv_and_runs_in_its_cwd(rig):
    (rig.folder / "inner").mkdir()
    line = [sys.executable, "-c", "import os, sys; print(sys.argv[1], os.getcwd())", "$HOME; *"]
    await rig.serve(command(line, 'cwd = "inner"'))
    assert (await rig.result("run")).result == f"$HOME; * {rig.folder.resolve()}/inner"


async def test_the_environment_names_the_message_and_holds_no_secret(rig):
    hook = '[targets.hook]\nurl = "http://127.0.0.1/"\nheaders = { x-token_env = "TOKEN" }'
    inherited = {"TOKEN": "s3cret", "KEPT": "yes", "WATCHDOG_PID": "1"}
    await rig.serve(command(["env"], 'env = { OWN = "mine" }') + hook, env=inherited)
    ended = await rig.result("run", "private", at="2020-01-01T01:00:00+01:00", key="k")
    expected = {
        "TIDEWHEEL_MESSAGE_ID": str(ended.id),
        "TIDEWHEEL_ATTEMPT": "1",
        "TIDEWHEEL_DUE": "2020-01-01T00:00:00Z",
        "TIDEWHEEL_KEY": "k",
        "OWN": "mine",
        "KEPT": "yes",
    }
    assert expected.items() <= variables(ended).items()
    assert not {"TOKEN", "WATCHDOG_PID"} & variables(ended).keys()
    assert '"private"' not in ended.output


async def test_a_message_inherits_nothing_from_a_call_that_started_the_daemon(rig):
    await rig.serve(command(["env"]), env={"TIDEWHEEL_KEY": "stale", "TIDEWHEEL_JOB": "stale"})
    assert "stale" not in variables(await rig.result("run")).values()


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("echo fine; echo no funds >&2; exit 3", "exit status 3: no funds"),
        ("kill -SEGV $$", "killed by signal 11 (Segmentation fault)"),
    ],
)
async def test_a_failure_tells_how_the_command_ended(rig, line, error):
    await rig.serve(command(f"ulimit -c 0; {line}"))
    ended = await rig.result("run")
    assert (ended.state, ended.failure, ended.error) == ("failed", "exhausted", error)


async def test_a_failed_command_is_run_again_and_told_its_attempt(rig):
    await rig.serve("[targets.run]\ncommand = 'test $TIDEWHEEL_ATTEMPT = 3'\nbackoff = 0")
    ended = await rig.result("run")
    assert (ended.state, ended.attempts) == ("done", 3)


async def test_only_the_tail_of_the_output_is_kept_whatever_its_bytes(rig):
    await rig.serve(command(r"head -c 20000000 /dev/zero; printf '\377 the end'"))
    ended = await rig.result("run")
    assert ended.output.endswith("\0\ufffd the end")
    assert len(ended.output) == 16 << 10


async def test_the_end_of_an_overlong_output_is_not_taken_for_json(rig):
    await rig.serve(command(r"printf 'log'; head -c 2000000 /dev/zero | tr '\0' ' '; echo 7"))
    assert str((await rig.result("run")).result).endswith("   7\n")


async def test_the_standard_streams_can_be_opened_by_name(rig):
    await rig.serve(command("cat /dev/stdin >/dev/stdout && echo oops >/dev/stderr"))
    ended = await rig.result("run", 7)
    assert (ended.result, sorted(ended.output.split())) == (7, ["7", "oops"])


async def test_a_command_gets_no_descriptor_of_the_daemon(rig):
    await rig.serve(command("ls /proc/$$/fd; true"))
    assert (await rig.result("run")).output.split() == ["0", "1", "2"]


async def test_a_background_child_neither_holds_up_the_outcome_nor_outlives_it(rig):
    await rig.serve(command("sleep 1000 & echo $!"))
    ended = await rig.result("run")
    assert ended.state == "done"
    await gone(ended.result)


async def test_an_interrupt_ends_the_whole_process_group(rig):
    announce = "import handlers, tidewheel; handlers.held(tidewheel.Message(0, headers={}))"
    await rig.serve(command(f"{sys.executable} -c '{announce}' & wait"))
    sent = await rig.client.send("run")
    child = await rig.calls.get()
    await rig.client.cancel(sent.id, interrupt=True)
    assert (await rig.ended(sent)).state == "cancelled"
    await gone(child.pid)


async def test_a_missing_program_is_found_by_check_and_fails_only_its_message(rig):
    await rig.serve(command(["./missing.sh"]))
    checked = await rig.cli("check", "--config", rig.config)
    assert (checked.status, "'./missing.sh' is not found" in checked.err) == (2, True)
    assert "No such file" in (await rig.result("run")).error
    assert (await rig.client.status()).healthy
