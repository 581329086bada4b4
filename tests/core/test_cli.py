"""The command line, for messages and targets."""

import asyncio
import json

import pytest

from tests.rig import TIDEWHEEL

CONFIG = """
[targets.act]
python = "handlers:act"
attempts = 1
[targets.shout]
command = "printf '\\\\033[2J\\\\302\\\\233'; exit 1"
attempts = 1
"""


@pytest.fixture
async def daemon(rig):
    return await rig.serve(CONFIG)


async def listed(rig):
    return (await rig.client.messages(limit=10_000)).messages


async def send_lines(rig, lines, *options):
    (rig.folder / "in.jsonl").write_bytes(b"\n".join(lines))
    return await rig.cli("send", "act", "--from", "in.jsonl", *options)


async def test_each_outcome_has_its_exit_status_and_says_why(rig, daemon):
    await rig.result("act")
    cases = [
        (["send", "act", '{"result": 7}', "--wait"], 0, "is done: 7"),
        (["send", "act", '{"fail": "no funds"}', "--wait"], 1, "no funds"),
        (["send", "atc"], 1, "did you mean 'act'"),
        (["message", "cancel", 1], 1, "already started"),
        (["message", "show", 99], 1, "99"),
        (["target", "pause", "shuot"], 1, "did you mean 'shout'"),
        (["send", "act", "{id: 7}"], 2, "is not JSON"),
        (["send", "act", "--in", "soon"], 2, "'soon' is not a duration"),
        (["send", "act", "--at", "2031-01-01T09:00"], 2, "no offset"),
        (["send", "act", "--header", "region"], 2, "NAME=VALUE"),
        (["send", "act", "--from", "missing.jsonl"], 2, "missing.jsonl"),
        (["sned"], 2, "did you mean 'send'"),
        (["check", "--config", "missing.toml"], 2, "missing.toml"),
        (["status", "--socket", rig.folder / "nobody.sock"], 3, "nobody.sock"),
    ]
    done = await asyncio.gather(*(rig.cli(*args) for args, *_ in cases))
    for (args, status, words), found in zip(cases, done, strict=True):
        assert (found.status, words in found.out + found.err) == (status, True), (args, found)
        assert "Traceback" not in found.err
    assert len(await listed(rig)) == 3


async def test_json_output_is_the_result_of_the_socket_method(rig, daemon):
    options = "--at=2031-01-01T01:00:00+01:00", "--key=k", "--header=a=b=c", "--priority=0"
    sent = await rig.json("send", "act", '{"id": 7}', *options)
    assert sent == {"id": 1, "due": "2031-01-01T00:00:00Z", "created": True}
    shown = await rig.json("message", "show", "--target=act", "--key=k")
    assert shown == await rig.client.call("message.show", id=1)
    assert (shown["payload"], shown["headers"], shown["priority"]) == ({"id": 7}, {"a": "b=c"}, 0)
    assert await rig.json("message", "list") == await rig.client.call("message.list")
    assert (await rig.json("target", "pause", "act"))["paused"]
    assert await rig.json("target", "list") == await rig.client.call("target.list")


async def test_a_payload_from_standard_input_keeps_every_digit(rig, daemon):
    written = b'\xef\xbb\xbf{\r\n  "amount": 0.10000000000000000001\r\n}\r\n'
    assert (await rig.cli("send", "act", "-", "--in=1h", stdin=written)).status == 0
    assert "0.10000000000000000001" in (await rig.cli("message", "show", 1, "--json")).out


async def test_nothing_that_a_message_holds_can_act_on_the_terminal(rig, daemon):
    codes = "\x1b]0;title\x07\x9b2J[bold]"
    await rig.result("act", {"fail": codes}, key=codes, headers={codes: codes})
    await rig.result("shout")
    commands = [("list",), ("list", "--json"), ("show", 1), ("show", 2), ("wait", 1, 2)]
    done = await asyncio.gather(*(rig.cli("message", *command) for command in commands))
    for found in [*done, await rig.cli("send", "act", "2", "--key", codes)]:
        text = found.out + found.err
        assert "2J" in text or "title" in text
        assert not set(text) & set("\x1b\x07\x9b")


async def test_a_line_of_a_file_overrides_the_options_unless_it_says_null(rig, daemon):
    lines = [
        b'\xef\xbb\xbf{"payload": 1}\r',
        b"",
        b'{"payload": 2, "at": "2040-01-01T00:00:00Z", "priority": 9}',
        b'{"payload": 3, "at": null, "delay": null, "priority": null}',
    ]
    done = await send_lines(rig, lines, "--at=2035-01-01T00:00:00Z", "--priority=0")
    assert (done.status, done.out) == (0, "Sent 3 messages\n")
    found = [(m.payload, m.due.year, m.priority) for m in await listed(rig)]
    assert found == [(1, 2035, 0), (2, 2040, 9), (3, 2035, 0)]


async def test_a_bad_line_late_in_a_file_is_named_and_nothing_is_sent(rig, daemon):
    for line, words in [
        (b'{"payload": ', "one JSON object"),
        (b'{"payload": "\xe9"}', "UTF-8"),
        (b'{"id": 7}', 'under "payload"'),
        (b'{"delay": "soon"}', "not a duration"),
        (b'{"priority": 10}', "priority"),
        (b'{"payload": "%b"}' % (b"x" * 2**20), "1 MiB"),
    ]:
        done = await send_lines(rig, [b"{}"] * 4500 + [line, b"{}"])
        assert done.status in (1, 2)
        assert [w for w in ("line 4501", words, "Nothing was sent") if w not in done.err] == []
    assert await listed(rig) == []


async def test_a_file_that_is_cut_off_says_which_lines_are_in_doubt(rig, daemon):
    async def relay_until_the_second_real_batch(reader, writer):
        real = 0
        while real < 2:
            request = json.loads(await reader.readline())
            result = await rig.client.call(request["method"], **request["params"])
            if (real := real + ("dry_run" not in request["params"])) < 2:
                writer.write(json.dumps({"id": request["id"], "result": result}).encode() + b"\n")
        writer.close()

    relay = rig.folder / "relay.sock"
    async with await asyncio.start_unix_server(
        relay_until_the_second_real_batch, relay, limit=2**24
    ):
        done = await send_lines(rig, [b"{}"] * 4500, "--in=1h", "--socket", relay)
    assert done.status == 1
    assert "before line 2001 were sent; lines 2001 to 4000 may or may not have been" in done.err
    assert len(await listed(rig)) == 4000


@pytest.mark.parametrize("command", [["send", "act"], ["job", "run", "sync"]])
async def test_waiting_on_a_paused_target_says_so(rig, daemon, command):
    await rig.client.add_job("sync", targets=["act"])
    await rig.client.pause("act")
    waiting = await asyncio.create_subprocess_exec(
        *TIDEWHEEL, *command, "--wait", f"--socket={rig.socket}", stderr=asyncio.subprocess.PIPE
    )
    assert b"paused, until `tidewheel target resume act`" in await waiting.stderr.readline()
    await rig.client.resume("act")
    assert await waiting.wait() == 0
