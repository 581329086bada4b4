"""Waiting for messages and runs to end, and saying why if they cannot."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress

import click

from tidewheel import wire
from tidewheel.daemon.cli.options import ask, emit, given
from tidewheel.daemon.cli.text import plain, shown
from tidewheel.daemon.reports import Health
from tidewheel.errors import NotFound
from tidewheel.times import SECOND, parse_duration

_PATIENCE = 1.0  # seconds before the first look at why
_BETWEEN_LOOKS = 8.0
_BETWEEN_DRAWINGS = 0.25


def await_messages(ids: Sequence[int], timeout: str | None) -> int:
    """Print how each ended, and return the exit status."""
    end = time.monotonic() + (math.inf if timeout is None else parse_duration(timeout) / SECOND)
    found: dict[int, wire.MessageInfo] = {}
    hindrances = _Hindrances()
    for start in range(0, len(ids), wire.MAX_MESSAGES):
        some = list(ids[start : start + wire.MAX_MESSAGES])
        while some:
            until = min(end, hindrances.next_look)
            left = max(0, until - time.monotonic())
            messages = ask("message.wait", wire.Messages, ids=some, timeout=left).messages
            found |= {info.id: info for info in messages}
            some = [info.id for info in messages if not info.ended and until < end]
            if some:
                hindrances.look({found[ident].target for ident in some})
    ended = [found[ident] for ident in ids]
    emit(wire.Messages(ended), lambda: _show_outcomes(ended))
    return int(any(info.state != "done" for info in ended))


def await_run(info: wire.RunInfo) -> wire.RunInfo:
    hindrances = _Hindrances()
    with ExitStack() as stack:
        draw = None
        while not info.ended:
            info = ask("job.wait", wire.RunInfo, run=info.id, timeout=_BETWEEN_DRAWINGS)
            if info.progress and not given("json"):
                from tidewheel.daemon.cli.progress import progress_bar

                draw = draw or stack.enter_context(progress_bar(f"{info.job}, run {info.id}"))
                draw(info.progress.done, info.progress.total)
            elif not info.ended and time.monotonic() > hindrances.next_look:
                with suppress(NotFound):  # The run outlives a job that is removed.
                    hindrances.look(ask("job.show", wire.JobInfo, name=info.job).targets)
    return info


class _Hindrances:
    """Says, once each, what keeps targets from working."""

    def __init__(self) -> None:
        self.next_look = time.monotonic() + _PATIENCE
        self._pause = _PATIENCE
        self._said: set[str] = set()

    def look(self, targets: Collection[str]) -> None:
        self._pause = min(2 * self._pause, _BETWEEN_LOOKS)
        self.next_look = time.monotonic() + self._pause
        for cause in _causes(targets):
            if cause not in self._said:
                self._said.add(cause)
                click.echo(f"Waiting: {plain(cause)}", err=True)


def _causes(targets: Collection[str]) -> Iterator[str]:
    if ask("status", Health).held:
        yield "the daemon is held, until `tidewheel resume`"
    for target in ask("target.list", wire.Targets).targets:
        if target.name in targets and target.paused:
            yield f"the target is paused, until `tidewheel target resume {target.name}`"
        if target.name in targets and (target.problem or not target.configured):
            yield f"target {target.name}: {target.problem or 'it is not in the config'}"


def _show_outcomes(ended: list[wire.MessageInfo]) -> None:
    for info in ended:
        detail = info.result if info.state == "done" else info.error
        said = "" if detail is None else f": {shown(detail)}"
        click.echo(f"Message {info.id} is {info.state}{said}")
