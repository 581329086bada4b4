"""Targets that make an HTTP request, against a local server."""

import asyncio
import base64
import socket
import ssl
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import pytest
import trustme
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, or so").decode()


class Site:
    """Answers each request as its payload says, and remembers it."""

    def __init__(self):
        self.requests = []
        self.runner = web.ServerRunner(web.Server(self.answer, handler_cancellation=True))

    async def listen(self, tls=None):
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(self.runner, listener, ssl_context=tls).start()
        return f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}/hook"

    async def answer(self, request):
        body = await request.read()
        peer = request.transport.get_extra_info("peername")
        self.requests.append(
            SimpleNamespace(method=request.method, headers=request.headers, body=body, peer=peer)
        )
        order = await request.json() if body else {}
        response = web.StreamResponse(status=order.get("status", 200), headers=order.get("headers"))
        if order.get("then") == "hang up":
            request.transport.abort()
        elif order.get("then") != "say nothing":
            await response.prepare(request)
            await response.write(order.get("body", "").encode() * order.get("times", 1))
        if "then" in order:
            await asyncio.Event().wait()
        return response


@pytest.fixture
async def site():
    site = Site()
    await site.runner.setup()
    site.url = await site.listen()
    yield site
    await site.runner.cleanup()


def hook(url, extra="attempts = 1", name="hook"):
    return f'[targets.{name}]\nurl = "{url}"\n{extra}\n'


async def test_the_payload_is_posted_and_the_answer_is_the_result(rig, site):
    config = hook(site.url, 'method = "PUT"\nheaders = { authorization_env = "TOKEN" }')
    await rig.serve(config, env={"TOKEN": "Bearer s3cret"})
    ended = await rig.result("hook", {"body": '{"ok": "é"}'}, headers={"to": "Zoë\r\nX: y"})
    (request,) = site.requests
    assert (ended.state, ended.result) == ("done", {"ok": "é"})
    assert (request.method, request.headers["content-type"]) == ("PUT", "application/json")
    assert request.headers["authorization"] == "Bearer s3cret"
    assert request.headers["tidewheel-headers"] == r'{"to": "Zo\u00eb\r\nX: y"}'


async def test_calls_share_as_many_connections_as_the_concurrency(rig, site):
    await rig.serve(hook(site.url, "concurrency = 3"))
    await rig.client.wait((await rig.client.send_many([{"target": "hook"}] * 60)).ids)
    assert len(site.requests) == 60
    assert len({request.peer for request in site.requests}) <= 3


async def test_a_status_succeeds_is_retried_or_fails_at_once(rig, site):
    await rig.serve(hook(site.url, "attempts = 2\nbackoff = 0"))
    for statuses, outcome in [
        ((200, 201, 204), ("done", None, 1)),
        ((408, 429, 500, 503), ("failed", "exhausted", 2)),
        ((304, 400, 401, 404, 410), ("failed", "refused", 1)),
    ]:
        for status in statuses:
            ended = await rig.result("hook", {"status": status})
            assert (ended.state, ended.failure, ended.attempts) == outcome, status
    refused = await rig.result("hook", {"status": 422, "body": "no such account"})
    assert (refused.error, refused.output) == ("HTTP 422", "no such account")


async def test_redirects_are_not_followed_and_cookies_are_not_kept(rig, site):
    # By name, since cookies from a bare address would be ignored anyway.
    await rig.serve(hook(site.url.replace("127.0.0.1", "localhost")))
    moved = {"status": 307, "headers": {"location": "/other", "set-cookie": "session=1"}}
    assert (await rig.result("hook", moved)).error == "HTTP 307"
    await rig.result("hook")
    assert ["cookie" in request.headers for request in site.requests] == [False, False]


async def test_retry_after_sets_the_next_attempt_in_each_of_its_forms(rig, site):
    daemon = await rig.serve(hook(site.url, 'backoff = "10h"'), env={"TZ": "Asia/Tokyo"})
    soon = datetime.now(UTC) + timedelta(hours=2)
    forms = {
        "3600": 1,
        format_datetime(soon, usegmt=True): 2,
        time.asctime(soon.timetuple()): 2,
        "9" * 30: 24,
        "tomorrow": 10,
    }
    for count, (header, hours) in enumerate(forms.items(), 1):
        sent = await rig.client.send("hook", {"status": 503, "headers": {"retry-after": header}})
        await daemon.event("message.retrying", count)
        waits = (await rig.client.show(sent.id)).due - sent.due
        assert round(waits / timedelta(hours=1)) == hours, header


async def test_network_errors_and_silence_are_retried_without_quoting_the_url(rig, site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        twice = 'attempts = 2\nbackoff = 0\ntimeout = "300ms"'
        closed = f"http://127.0.0.1:{deaf.getsockname()[1]}/?token=s3cret"
        daemon = await rig.serve(hook(f"{site.url}?s3cret", twice) + hook(closed, twice, "closed"))
        ended = [
            await rig.result("closed"),
            await rig.result("hook", {"then": "hang up"}),
            await rig.result("hook", {"then": "say nothing"}),
        ]
    assert [(message.failure, message.attempts) for message in ended] == [("exhausted", 2)] * 3
    assert ended[2].error == "timed out after 300ms"
    assert "s3cret" not in f"{ended} {daemon.events} {await rig.client.targets()}"


async def test_a_success_stands_though_its_body_is_huge_or_never_ends(rig, site):
    await rig.serve(hook(site.url, 'attempts = 1\ntimeout = "1s"'))
    huge = await rig.result("hook", {"body": "word ", "times": 1_000_000, "then": "stall"})
    assert (huge.state, len(huge.result)) == ("done", 16 << 10)
    assert (await rig.result("hook", {"body": "so far", "then": "stall"})).state == "done"


async def test_a_signature_passes_the_reference_library(rig, site):
    (rig.folder / "secret").write_text(f"{SECRET}\n")
    await rig.serve(hook(site.url, 'secret_file = "secret"'))
    await rig.result("hook", {"name": "Zoë"})
    (request,) = site.requests
    assert Webhook(SECRET).verify(request.body, dict(request.headers)) == {"name": "Zoë"}
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(request.body + b" ", dict(request.headers))


async def test_the_id_lasts_across_attempts_and_restarts_until_an_edit(rig, site):
    daemon = await rig.serve(hook(site.url, "attempts = 2\nbackoff = 0"))
    failed = await rig.result("hook", {"status": 500})
    await daemon.kill()
    daemon = await rig.serve()
    await rig.ended(await rig.client.restart(failed.id))
    await rig.client.edit(failed.id, payload={"status": 200})
    await rig.ended(await rig.client.restart(failed.id))
    await daemon.stop()
    rig.database.parent.rename(rig.folder / "old")
    await rig.serve()
    assert (await rig.result("hook")).id == failed.id
    *attempts, edited, elsewhere = (request.headers["webhook-id"] for request in site.requests)
    assert attempts == [attempts[0]] * 4
    assert len({attempts[0], edited, elsewhere}) == 3


async def test_tls_is_verified_against_the_ca_file_as_it_is_at_each_reload(rig, site):
    authority, urls = trustme.CA(), {}
    for name in "127.0.0.1", "other.test":
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name).configure_cert(tls)
        urls[name] = await site.listen(tls)
    trustme.CA().cert_pem.write_to_path(rig.folder / "ca.pem")
    trusting = 'attempts = 1\nca_file = "ca.pem"'
    await rig.serve(
        hook(urls["127.0.0.1"], trusting)
        + hook(urls["127.0.0.1"], name="public")
        + hook(urls["other.test"], trusting, "misnamed")
    )
    assert "CERTIFICATE_VERIFY_FAILED" in (await rig.result("hook")).error
    authority.cert_pem.write_to_path(rig.folder / "ca.pem")
    await rig.client.reload()
    assert "CERTIFICATE_VERIFY_FAILED" in (await rig.result("public")).error
    assert "mismatch" in (await rig.result("misnamed")).error
    assert site.requests == []
    assert (await rig.result("hook")).state == "done"
