"""Waiting for messages and runs to end, and saying why if they cannot."""

import sys
from collections.abc import Collection, Sequence
from contextlib import suppress

import click

from tidewheel import wire
from tidewheel.daemon.cli.options import ask, emit, given
from tidewheel.daemon.cli.text import plain, shown
from tidewheel.daemon.reports import Health
from tidewheel.errors import NotFound


def await_messages(ids: Sequence[int], timeout: str | None) -> int:
    """Print how each ended, and return the exit status."""
    if ids and not (first := ask("message.show", wire.MessageInfo, id=ids[0])).ended:
        _say_what_hinders([first.target])
    ended: list[wire.MessageInfo] = []
    for start in range(0, len(ids), wire.MAX_MESSAGES):
        some = list(ids[start : start + wire.MAX_MESSAGES])
        ended += ask("message.wait", wire.Messages, ids=some, timeout=timeout).messages
    emit(wire.Messages(ended), lambda: _show_outcomes(ended))
    return int(any(info.state != "done" for info in ended))


def await_run(info: wire.RunInfo) -> wire.RunInfo:
    with suppress(NotFound):  # The run outlives a job that is removed.
        _say_what_hinders(ask("job.show", wire.JobInfo, name=info.job).targets)
    if given("json") or not sys.stderr.isatty():
        return ask("job.wait", wire.RunInfo, run=info.id)
    from tidewheel.daemon.cli.progress import progress_bar

    with progress_bar(f"{info.job}, run {info.id}") as show:
        while not info.ended:
            if info.progress:
                show(info.progress.done, info.progress.total)
            info = ask("job.wait", wire.RunInfo, run=info.id, timeout=0.25)
    return info


def _say_what_hinders(targets: Collection[str]) -> None:
    causes = []
    if ask("status", Health).held:
        causes.append("the daemon is held, until `tidewheel resume`")
    for target in ask("target.list", wire.Targets).targets:
        if target.name not in targets:
            continue
        if target.paused:
            causes.append(f"the target is paused, until `tidewheel target resume {target.name}`")
        if target.problem or not target.configured:
            causes.append(f"target {target.name}: {target.problem or 'it is not in the config'}")
    for cause in causes:
        click.echo(f"Waiting: {plain(cause)}", err=True)


def _show_outcomes(ended: list[wire.MessageInfo]) -> None:
    for info in ended:
        detail = info.result if info.state == "done" else info.error
        said = "" if detail is None else f": {shown(detail)}"
        click.echo(f"Message {info.id} is {info.state}{said}")
