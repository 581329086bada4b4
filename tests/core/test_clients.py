"""`Client` and `AsyncClient`."""

import asyncio
import inspect
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import pytest

from tidewheel import AsyncClient, Client, ConnectionLost, NoDaemon, NotFound

CONFIG = '[targets.act]\npython = "handlers:act"\n[targets.echo]\npython = "handlers:echo"'

FORKING = """
import os, sys, tidewheel
client = tidewheel.Client(sys.argv[1])
client.status()
child = os.fork()
for number in range(200):
    mine = [child, number]
    assert client.show(client.send("act", mine, delay="1h").id).payload == mine
if child:
    assert os.waitpid(child, 0)[1] == 0
    client.status()
"""


@pytest.fixture(params=[Client, AsyncClient])
async def ask(request, rig):
    """Calls a method of either client, and can be awaited."""
    client = request.param(rig.socket)

    async def ask(name, *args, **options):
        call = partial(getattr(client, name), *args, **options)
        return await (call() if request.param is AsyncClient else asyncio.to_thread(call))

    yield ask
    if inspect.isawaitable(closing := client.close()):
        await closing


async def test_a_client_connects_when_it_can_and_again_after_a_restart(rig, ask):
    with pytest.raises(NoDaemon, match=f"{rig.socket}.*tidewheel serve"):
        await ask("status")
    daemon = await rig.serve(CONFIG)
    first = await ask("send", "act", delay="1h")
    await daemon.kill()
    with pytest.raises(NoDaemon):
        await ask("send", "act")
    await rig.serve()
    assert (await ask("send", "act")).id == first.id + 1


async def test_a_refusal_is_a_typed_error_and_the_client_goes_on(rig, ask):
    await rig.serve(CONFIG)
    with pytest.raises(NotFound, match="did you mean 'act'"):
        await ask("send", "atc")
    payload = "é" * 500_000
    sent = await ask("send", "echo", payload)
    assert (await ask("wait", sent.id)).messages[0].result["payload"] == payload


@pytest.mark.parametrize("last_words", [b"", b'{"id": 1, "resu', b"HTTP/1.1 400 Bad Request\r\n"])
async def test_a_request_that_got_no_answer_is_never_sent_again(rig, ask, last_words):
    heard = []

    async def hang_up(reader, writer):
        heard.append(await reader.readline())
        writer.write(last_words)
        writer.close()

    async with await asyncio.start_unix_server(hang_up, rig.socket):
        for number in 1, 2:
            with pytest.raises(ConnectionLost, match="may or may not"):
                await ask("send", "act", number)
    assert [msgspec.json.decode(line)["params"]["payload"] for line in heard] == [1, 2]


@pytest.mark.parametrize("number", [b"1e999", b"9" * 5000], ids=["float", "integer"])
async def test_a_number_that_python_cannot_hold_does_not_break_listing(rig, ask, number):
    await rig.serve(CONFIG)
    await ask("send", "act", msgspec.Raw(b"[%b]" % number), delay="1h")
    await ask("send", "act", 0.1, delay="1h")
    assert (await ask("messages")).messages[1].payload == 0.1
    assert (await ask("cancel", 1)).state == "cancelled"


async def test_threads_that_share_a_client_each_get_their_own_answers(rig):
    await rig.serve(CONFIG)
    with Client(rig.socket) as client, ThreadPoolExecutor(8) as threads:

        def round_trip(number):
            return client.show(client.send("act", number, delay="1h").id).payload

        found = await asyncio.to_thread(lambda: list(threads.map(round_trip, range(400))))
    assert found == list(range(400))


async def test_both_sides_of_a_fork_get_their_own_answers(rig):
    await rig.serve(CONFIG)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", FORKING, rig.socket)
    assert await process.wait() == 0
    assert (await rig.client.status()).messages["scheduled"] == 400


async def test_a_reply_that_comes_after_the_timeout_is_not_taken_for_the_next(rig):
    daemon = await rig.serve(CONFIG)
    await rig.client.send_many([{"target": "act", "delay": "1h"}] * 2)
    with Client(rig.socket, timeout=1) as client:
        daemon.process.send_signal(signal.SIGSTOP)
        with pytest.raises(ConnectionLost):
            await asyncio.to_thread(client.show, 1)
        daemon.process.send_signal(signal.SIGCONT)
        assert (await asyncio.to_thread(client.show, 2)).id == 2


async def test_a_cancelled_task_leaves_the_shared_connection_to_the_others(rig):
    await rig.serve(CONFIG)
    sent = await rig.client.send("act", delay="1h")
    impatient, patient = (asyncio.create_task(rig.ended(sent)) for _ in range(2))
    await rig.client.status()
    impatient.cancel()
    await rig.client.cancel(sent.id)
    assert (await patient).state == "cancelled"


async def test_a_refusal_that_names_no_request_leaves_no_task_waiting(rig):
    await rig.serve(CONFIG)
    with pytest.raises(ConnectionLost):
        await rig.client.send("act", msgspec.Raw(b"{"))
    assert (await rig.client.send("act")).id == 1


async def test_an_async_client_can_be_used_by_one_event_loop_after_another(rig):
    await rig.serve(CONFIG)
    client = AsyncClient(rig.socket)

    async def twice():
        async with asyncio.timeout(10):
            return [
                sent.id for sent in await asyncio.gather(client.send("act"), client.send("act"))
            ]

    ids = [await asyncio.to_thread(asyncio.run, twice()) for _ in range(2)]
    assert ids == [[1, 2], [3, 4]]
    await client.close()
