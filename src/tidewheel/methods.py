"""The methods of both clients, each written once as the request that it makes."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from tidewheel import wire
from tidewheel.rpc import Request

if TYPE_CHECKING:
    from tidewheel.async_client import AsyncClient
    from tidewheel.client import Client

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Span = str | float | timedelta
Moment = str | datetime


class _Method(Protocol[P, R_co]):
    @overload
    def __get__(self, client: Client, owner: type) -> Callable[P, R_co]: ...
    @overload
    def __get__(
        self, client: AsyncClient, owner: type
    ) -> Callable[P, Coroutine[Any, Any, R_co]]: ...


def _method(build: Callable[Concatenate[Any, P], Request[R]]) -> _Method[P, R]:
    @wraps(build)
    def call(client: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return client.perform(build(client, *args, **kwargs))

    return cast("_Method[P, R]", call)


def _ask(method: str, returns: type[R], /, **params: object) -> Request[R]:
    return Request(method, {k: v for k, v in params.items() if v is not None}, returns)


class Methods:
    """Where a method takes an `id`, `target=` and `key=` together name the message instead."""

    @_method
    def call(self, method: str, /, **params: Any) -> Request[Any]:
        """Any method of the socket, with its result as plain JSON values."""
        return Request(method, params, cast("type[Any]", Any))

    @_method
    def send(
        self,
        target: str,
        payload: Any = None,
        *,
        delay: Span | None = None,
        at: Moment | None = None,
        key: str | None = None,
        replace: bool = False,
        headers: Mapping[str, str] | None = None,
        priority: int | None = None,
        expires: Span | datetime | None = None,
    ) -> Request[wire.Sent]:
        """Once this returns, the message is on disk."""
        return _ask(
            "message.send",
            wire.Sent,
            target=target,
            payload=payload,
            delay=delay,
            at=at,
            key=key,
            replace=replace or None,
            headers=headers and dict(headers),
            priority=priority,
            expires=expires,
        )

    @_method
    def send_many(self, messages: Iterable[dict[str, Any]]) -> Request[wire.SentMany]:
        """All or nothing. Each message is a dict of the arguments of `send`."""
        return _ask("message.send_many", wire.SentMany, messages=list(messages))

    @_method
    def show(self, /, id: int | None = None, **named: str) -> Request[wire.MessageInfo]:
        return _ask("message.show", wire.MessageInfo, id=id, **named)

    @_method
    def messages(self, /, **filters: Any) -> Request[wire.MessagePage]:
        """One page of messages. Pass its `next` as `after` for the following one."""
        return _ask("message.list", wire.MessagePage, **filters)

    @_method
    def cancel(
        self, /, id: int | None = None, *, interrupt: bool = False, **named: str
    ) -> Request[wire.MessageInfo]:
        """Returns only if it never started and never will. Otherwise raises `TooLate`."""
        return _ask("message.cancel", wire.MessageInfo, id=id, interrupt=interrupt, **named)

    @_method
    def reschedule(
        self,
        /,
        id: int | None = None,
        *,
        delay: Span | None = None,
        at: Moment | None = None,
        **named: str,
    ) -> Request[wire.MessageInfo]:
        return _ask("message.reschedule", wire.MessageInfo, id=id, delay=delay, at=at, **named)

    @_method
    def edit(self, /, id: int | None = None, **changes: Any) -> Request[wire.MessageInfo]:
        """Replace the `payload`, the `headers` or both."""
        return Request("message.edit", {"id": id, **changes}, wire.MessageInfo)

    @_method
    def restart(self, /, id: int | None = None, **named: str) -> Request[wire.MessageInfo]:
        return _ask("message.restart", wire.MessageInfo, id=id, **named)

    @_method
    def dismiss(self, /, id: int | None = None, **named: str) -> Request[wire.MessageInfo]:
        return _ask("message.dismiss", wire.MessageInfo, id=id, **named)

    @_method
    def wait(
        self, ids: int | Sequence[int], *, timeout: Span | None = None
    ) -> Request[wire.Messages]:
        """The messages, in the order asked, once all have ended or the time is up."""
        wanted = [ids] if isinstance(ids, int) else list(ids)
        return _ask("message.wait", wire.Messages, ids=wanted, timeout=timeout)

    @_method
    def status(self) -> Request[wire.Status]:
        return _ask("status", wire.Status)

    @_method
    def reload(self) -> Request[wire.Status]:
        return _ask("reload", wire.Status)

    @_method
    def targets(self) -> Request[wire.Targets]:
        return _ask("target.list", wire.Targets)

    @_method
    def pause(self, target: str) -> Request[wire.TargetInfo]:
        return _ask("target.pause", wire.TargetInfo, name=target)

    @_method
    def resume(self, target: str) -> Request[wire.TargetInfo]:
        return _ask("target.resume", wire.TargetInfo, name=target)

    @_method
    def jobs(self) -> Request[wire.Jobs]:
        return _ask("job.list", wire.Jobs)

    @_method
    def show_job(self, name: str) -> Request[wire.JobInfo]:
        return _ask("job.show", wire.JobInfo, name=name)

    @_method
    def add_job(self, /, name: str, **settings: Any) -> Request[wire.JobInfo]:
        """Takes the keys of a job in the config file. Adding the same job again changes nothing."""
        return _ask("job.add", wire.JobInfo, name=name, **settings)

    @_method
    def edit_job(self, /, name: str, **settings: Any) -> Request[wire.JobInfo]:
        """Changes the keys given. None puts a key back to its default."""
        return Request("job.edit", {"name": name, **settings}, wire.JobInfo)

    @_method
    def remove_job(self, name: str) -> Request[wire.JobInfo]:
        return _ask("job.remove", wire.JobInfo, name=name)

    @_method
    def enable_job(self, name: str) -> Request[wire.JobInfo]:
        return _ask("job.enable", wire.JobInfo, name=name)

    @_method
    def disable_job(self, name: str) -> Request[wire.JobInfo]:
        return _ask("job.disable", wire.JobInfo, name=name)

    @_method
    def run_job(
        self, name: str, *, wait: bool = False, dry_run: bool = False
    ) -> Request[wire.RunInfo]:
        return _ask("job.run", wire.RunInfo, name=name, wait=wait, dry_run=dry_run)

    @_method
    def wait_run(self, run: int, *, timeout: Span | None = None) -> Request[wire.RunInfo]:
        return _ask("job.wait", wire.RunInfo, run=run, timeout=timeout)

    @_method
    def cancel_job(self, name: str, *, run: int | None = None) -> Request[wire.RunPage]:
        """Cancel one of the job's runs, or all that have not ended."""
        return _ask("job.cancel", wire.RunPage, name=name, run=run)

    @_method
    def job_log(
        self, name: str, *, limit: int | None = None, after: int | None = None
    ) -> Request[wire.RunPage]:
        return _ask("job.log", wire.RunPage, name=name, limit=limit, after=after)

    @_method
    def recipients(
        self, list: str, *, limit: int | None = None, after: str | None = None
    ) -> Request[wire.RecipientPage]:
        return _ask("recipients.list", wire.RecipientPage, list=list, limit=limit, after=after)

    @_method
    def add_recipient(
        self,
        list: str,
        email: str,
        *,
        timezone: str,
        name: str | None = None,
        fields: dict[str, Any] | None = None,
    ) -> Request[wire.RecipientInfo]:
        """Adds the person, or updates what is given."""
        person = {"email": email, "name": name, "timezone": timezone, "fields": fields}
        return _ask("recipients.add", wire.RecipientInfo, list=list, **person)

    @_method
    def remove_recipient(self, list: str, email: str) -> Request[wire.RecipientInfo]:
        return _ask("recipients.remove", wire.RecipientInfo, list=list, email=email)

    @_method
    def unsubscribe(
        self, email: str | None = None, *, token: str | None = None
    ) -> Request[wire.Subscription]:
        """From every list, for good, by address or by the token in a mail's link."""
        return _ask("recipients.unsubscribe", wire.Subscription, email=email, token=token)
