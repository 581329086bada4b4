"""The control socket, as a client in any language sees it."""

import asyncio
import json
import os
import random
import re
import socket
import stat
from pathlib import Path

import pytest

from tidewheel import Invalid
from tidewheel.daemon import jsonrpc

CONFIG = '[targets.act]\npython = "handlers:act"'


def request(ident, method="status", **params):
    return json.dumps({"jsonrpc": "2.0", "id": ident, "method": method, "params": params}).encode()


def send(ident, payload=None):
    return request(ident, "message.send", target="act", payload=payload, delay="1h")


async def exchange(rig, *parts):
    """Write, close this side as socat does, and read every reply."""
    reader, writer = await asyncio.open_unix_connection(rig.socket)
    reading = asyncio.create_task(reader.read())
    for part in parts:
        writer.write(part)
        await writer.drain()
        await asyncio.sleep(0)
    writer.write_eof()
    replies = await reading
    writer.close()
    return [json.loads(line) for line in replies.splitlines()]


async def stored(rig):
    return sum((await rig.client.status()).messages.values())


def peak_megabytes(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) >> 10


@pytest.fixture
async def daemon(rig):
    served = await rig.serve(CONFIG, wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    yield served
    assert not served.logged("control.crashed")


async def test_only_the_owner_can_reach_the_socket_and_the_state(rig, daemon):
    paths = rig.socket, rig.database.parent, rig.database
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o600, 0o700, 0o600]


async def test_pipelined_requests_are_stored_in_order_and_answered_by_id(rig, daemon):
    replies = await exchange(rig, b"\n".join(send(n) for n in range(1, 10_001)))
    assert {r["id"]: r["result"]["id"] for r in replies} == {n: n for n in range(1, 10_001)}


async def test_requests_mean_the_same_however_the_stream_is_cut(rig, daemon):
    chance = random.Random(1)
    for _ in range(30):
        payloads = ["é🙂\n" * chance.randrange(20) for _ in range(5)]
        lines = [json.dumps(json.loads(send(*p)), ensure_ascii=False) for p in enumerate(payloads)]
        stream = "".join(line + chance.choice(["\n", "\r\n", "\n\n"]) for line in lines).encode()
        cuts = [0, *sorted(chance.sample(range(len(stream)), 20)), len(stream)]
        replies = await exchange(rig, *map(stream.__getitem__, map(slice, cuts, cuts[1:])))
        found = {r["id"]: (await rig.client.show(r["result"]["id"])).payload for r in replies}
        assert found == dict(enumerate(payloads))


async def test_a_wait_does_not_hold_up_the_requests_behind_it(rig, daemon):
    waiting, cancel = request("w", "message.wait", ids=[1]), request("c", "message.cancel", id=1)
    await rig.client.send("act", delay="1h")
    replies = {r["id"]: r["result"] for r in await exchange(rig, waiting + b"\n" + cancel)}
    assert replies["w"]["messages"][0]["state"] == "cancelled"


async def test_a_batch_gets_one_list_and_a_notification_gets_nothing(rig, daemon):
    notification = b'{"jsonrpc": "2.0", "method": "message.send", "params": {"target": "act"}}'
    batch = b"[%b]" % b",".join([send("a"), notification, b"7", request("b", "nonsense")])
    (replies,) = await exchange(rig, b"\n".join([batch, notification, b"[%b]" % notification]))
    codes = {reply["id"]: reply.get("error", {}).get("code") for reply in replies}
    assert codes == {"a": None, None: -32600, "b": -32601}
    assert await stored(rig) == 4


async def test_a_bad_line_gets_an_error_and_the_next_one_its_answer(rig, daemon):
    for line, code in [
        (b'{"id": 1, "method": ', -32700),
        (b"\x00\x1b[2J", -32700),
        (send(1, "?").replace(b"?", b"\xff"), -32700),
        (send(1, "?").replace(b"?", b"\\ud800"), -32700),
        (send(1, "?").replace(b'"?"', b"NaN"), -32700),
        (send(1, "?").replace(b'"?"', b"[" * 100_000), -32700),
        (b"[]", -32600),
        (b'"status"', -32600),
        (b'{"id": 1, "method": 7}', -32600),
        (request(1, "message.sned"), -32601),
        (b'{"id": 1, "method": "message.send", "params": ["act"]}', -32602),
        (request(1, "message.show", id=2**64), -32602),
    ]:
        refusal, answer = await exchange(rig, line + b"\n" + request(2) + b"\n")
        assert (refusal["error"]["code"], refusal["error"]["data"]["kind"]) == (code, "invalid")
        assert answer["result"]["healthy"]
    assert await stored(rig) == 0


async def test_an_endless_line_is_refused_once_in_bounded_memory(rig, daemon):
    before = peak_megabytes(daemon)
    refusal, answer = await exchange(rig, *[b"x" * 2**20] * 200, b"\n" + request(2))
    assert (refusal["error"]["data"]["kind"], answer["id"]) == ("too_large", 2)
    assert peak_megabytes(daemon) - before < 50


async def test_a_client_that_never_reads_costs_bounded_memory_and_no_service(rig, daemon):
    await rig.client.send("act", "x" * 250_000, delay="1h")
    before, shows = peak_megabytes(daemon), [request(n, "message.show", id=1) for n in range(2000)]
    _, writer = await asyncio.open_unix_connection(rig.socket)
    writer.transport.pause_reading()
    writer.write(b"\n".join(shows))
    for _ in range(300):
        await rig.client.show(1)
    assert peak_megabytes(daemon) - before < 250
    writer.transport.abort()


async def test_a_batch_of_waits_cannot_gather_more_than_the_limit(rig, daemon):
    await rig.result("act", {"padding": "x" * 1_000_000})
    waits = [request(n, "message.wait", ids=[1]) for n in range(150)]
    (replies,) = await exchange(rig, b"[%b]" % b",".join(waits))
    assert (len(replies), sum("result" in reply for reply in replies)) == (150, 68)


async def test_a_batch_stops_when_its_replies_are_too_large_to_hold(rig, daemon):
    await rig.client.send("act", "x" * 250_000, delay="1h")
    before, shows = peak_megabytes(daemon), [request(n, "message.show", id=1) for n in range(4000)]
    (replies,) = await exchange(rig, b"[%b]" % b",".join([*shows, send("last")]))
    assert len(replies) == 4001
    refusals = [reply["error"]["data"]["kind"] for reply in replies if "error" in reply]
    assert (set(refusals), len(refusals) > 3500) == ({"too_large"}, True)
    assert peak_megabytes(daemon) - before < 500
    assert await stored(rig) == 1


async def test_a_client_that_hangs_up_changes_nothing_by_half_and_leaves_nothing(rig, daemon):
    await rig.client.send("act", delay="1h")
    descriptors = Path(f"/proc/{daemon.process.pid}/fd")

    def sockets():
        return sum("socket" in str(fd.resolve()) for fd in descriptors.iterdir())

    await rig.result("act")
    before = sockets()
    for last_words in send(1)[:-1], request(1, "message.wait", ids=[1]) + b"\n", b"":
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(rig.socket))
            client.sendall(last_words)
    await exchange(rig, request(1))
    while sockets() > before:
        await rig.client.wait(1, timeout="50ms")
    assert await stored(rig) == 2


def test_a_reply_that_json_cannot_hold_becomes_a_refusal():
    folder = os.fsdecode(b"/srv/caf\xe9")
    assert json.loads(jsonrpc.answer(7, folder))["error"]["data"] == {"kind": "internal"}
    assert "caf" in json.loads(jsonrpc.refusal(7, Invalid(folder)))["error"]["message"]
