"""Targets that make an HTTP request, signed as Standard Webhooks lays down."""

import asyncio
import base64
import hmac
import json
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from functools import cache, cached_property
from pathlib import Path

import aiohttp
from multidict import CIMultiDict

from tidewheel.actors.calls import Call, Outcome, Verdict
from tidewheel.actors.targets.runner import TaskRunner, as_result, tail
from tidewheel.actors.targets.settings import UrlTarget
from tidewheel.errors import Invalid
from tidewheel.times import DAY, SECOND, format_instant
from tidewheel.wire import MAX_HEADERS, MAX_PAYLOAD


class UrlRunner(TaskRunner[UrlTarget]):
    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        headers = CIMultiDict({"content-type": "application/json", "user-agent": "tidewheel"})
        headers.update({name: value.value for name, value in self.target.headers.items()})
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=_trust(self.target.ca_file)),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            headers=headers,
        )

    @cached_property
    def _key(self) -> bytes | None:
        return self.target.signing_key()

    async def prove(self) -> None:
        try:
            _trust(self.target.ca_file)
        except OSError as error:
            raise Invalid(f'ca_file = "{self.target.ca_file}": {error}') from None

    async def close(self) -> None:
        await super().close()
        if "_session" in vars(self):
            await self._session.close()

    async def _perform(self, call: Call) -> Outcome:
        body = b"" if self.target.method == "GET" else call.payload or b""
        try:
            async with self._session.request(
                self.target.method,
                self.target.url.value,
                data=body or None,
                headers=self._headers(call, body),
                allow_redirects=False,
            ) as response:
                answer = await _read_some(response)
        except aiohttp.ClientError as error:
            # Other errors quote the URL, which may hold a token.
            safe = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ServerDisconnectedError)
            detail = f": {error}" if safe else ""
            return Outcome([call], "retry", error=f"{type(error).__name__}{detail}")
        status = response.status
        if 200 <= status < 300:
            return Outcome([call], "done", as_result(answer))
        verdict: Verdict = "retry" if status in (408, 429) or status >= 500 else "refused"
        delay = retry_after(response.headers.get("retry-after", ""), time.time())
        return Outcome([call], verdict, None, f"HTTP {status}", tail(answer), delay)

    def _headers(self, call: Call, body: bytes) -> dict[str, str]:
        ident = f"msg_{self.site.identity()}_{call.id}_{call.edits}"
        now = int(time.time())
        headers = {
            "webhook-id": ident,
            "webhook-timestamp": str(now),
            "tidewheel-message-id": str(call.id),
            "tidewheel-attempt": str(call.attempt),
            "tidewheel-due": format_instant(call.due),
        }
        if self._key:
            digest = hmac.digest(self._key, f"{ident}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        for name, value in (("headers", call.headers), ("previous", call.previous)):
            if value and len(text := json.dumps(json.loads(value))) <= MAX_HEADERS:
                headers[f"tidewheel-{name}"] = text
        return headers


async def _read_some(response: aiohttp.ClientResponse) -> bytes:
    """The status has decided already, so a body that breaks off or stalls changes nothing."""
    body = bytearray()
    try:
        while len(body) <= MAX_PAYLOAD and (part := await response.content.readany()):
            body += part
    except (aiohttp.ClientError, asyncio.CancelledError):
        pass
    return bytes(body)


def retry_after(header: str, now: float) -> int | None:
    """Seconds or a date, as microseconds from now, and at most a day."""
    try:
        date = parsedate_tz(header)  # One without a zone is in GMT.
        seconds = mktime_tz(date) - now if date else int(header)
    except (ValueError, OverflowError):
        return None
    return int(min(max(seconds, 0) * SECOND, DAY))


def _trust(ca_file: Path | None) -> ssl.SSLContext:
    """A file is read afresh, so that a reload picks up a new authority."""
    return ssl.create_default_context(cafile=ca_file) if ca_file else _public_authorities()


_public_authorities = cache(ssl.create_default_context)
