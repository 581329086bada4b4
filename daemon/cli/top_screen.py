"""Lays out `top`. Every cell is `Text`, so nothing that users wrote is read as markup."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from rich.console import Group
from rich.text import Text

from tidewheel.daemon.cli.layout import COLOURS
from tidewheel.daemon.cli.targets import state_of
from tidewheel.daemon.cli.text import plain
from tidewheel.daemon.cli.top_figures import bar, count, graph, span
from tidewheel.daemon.reports import Overview, Recent
from tidewheel.wire import BUILT_IN, INLINE, JobInfo, TargetInfo

Cell = str | Text

_HISTORY = 60
_AVERAGED = 5
_MOST_UPCOMING = 5
_URGENCY = {"red": 0, "yellow": 1}
_STATE_COLOURS = {"paused": "yellow", "broken": "red", "unconfigured": "yellow"}


@dataclass
class _Section:
    # A negative width aligns to the right.
    columns: Sequence[tuple[str, int]]
    rows: Sequence[Sequence[Cell]]
    counts_the_rest: bool = True

    def lines(self, room: int) -> list[Text]:
        fit = max(room - 1, 1) if self.counts_the_rest and len(self.rows) > room else room
        heading = self._line([name for name, _ in self.columns])
        heading.stylize("bold reverse")
        lines = [heading, *map(self._line, self.rows[:fit])]
        if fit < min(len(self.rows), room):
            lines.append(Text(f"… and {len(self.rows) - fit:,} more", "dim"))
        return lines

    def _line(self, cells: Sequence[Cell]) -> Text:
        texts = [cell if isinstance(cell, Text) else Text(plain(cell)) for cell in cells]
        for text, (_, width) in zip(texts, self.columns, strict=True):
            text.truncate(abs(width), overflow="ellipsis")
            text.align("left" if width > 0 else "right", abs(width))
        return Text(" ").join(texts)


class Screen:
    def __init__(self) -> None:
        self.trouble: str | None = None
        self._backlogs: dict[str, deque[int]] = {}

    def update(self, view: Overview) -> None:
        self._view, self.trouble = view, None
        self._backlogs = {
            t.name: self._backlogs.get(t.name) or deque(maxlen=_HISTORY) for t in view.targets
        }
        for target in view.targets:
            self._backlogs[target.name].append(target.messages["scheduled"])

    def draw(self, width: int, height: int) -> Group:
        lines = self._heading(width)
        makers = (self._targets, self._jobs, self._progress, self._upcoming, self._failures)
        sections = [section for make in makers if (section := make(width)).rows]
        spaced = height - len(lines) >= sum(min(len(s.rows), 4) + 2 for s in sections)
        rooms = _share(height - len(lines) - len(sections) * (1 + spaced), sections)
        for section, room in zip(sections, rooms, strict=True):
            if room:
                lines += [Text()] * spaced + section.lines(room)
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(*lines[:height])

    def _heading(self, width: int) -> list[Text]:
        status = self._view.status
        word, colour = ("healthy", "green") if status.healthy else ("unhealthy", "red")
        if self.trouble or status.stopping:
            word, colour = ("no answer", "red") if self.trouble else ("stopping", "yellow")
        facts = f"  up {span(-self._until(status.started))}  {status.database_bytes / 1e6:,.1f} MB"
        first = Text.assemble(("tidewheel ", "bold"), (f"● {word}", f"bold {colour}"), facts)
        clock = f"{status.now:%Y-%m-%d %H:%M:%S} UTC  q quits"
        first.append(clock.rjust(max(width - first.cell_len, len(clock) + 1)), "dim")
        totals = Text("  ".join(f"{n:,} {state}" for state, n in status.messages.items()))
        problems = [self.trouble] if self.trouble else status.problems
        notes = [Text(plain(problem), "red") for problem in problems]
        notes += [Text(plain(warning), "yellow") for warning in status.warnings]
        return [first, totals, *notes[:3]]

    def _targets(self, width: int) -> _Section:
        # A job stands for its own target, or a built-in one, unless that has something to show.
        targets = [
            t
            for t in self._view.targets
            if not t.name.startswith((INLINE, BUILT_IN)) or t.next_due or state_of(t) == "broken"
        ]
        targets.sort(key=lambda t: (state_of(t) == "active", t.name not in self._view.recent))
        graphs = min(max((width - 54) // 3, 3), _HISTORY // 2)
        columns = [
            ("TARGET", max(width - 39 - 3 * graphs, 8)),
            *(("RUNNING", -7), ("FAILED", -6)),
            *(("BACKLOG", -7), ("", graphs), ("RATE/S", -6), ("", graphs)),
            *(("LATE", -5), ("", graphs)),
        ]
        return _Section(columns, [self._target(target, graphs) for target in targets])

    def _target(self, target: TargetInfo, width: int) -> list[Cell]:
        recent = self._view.recent.get(target.name) or Recent([0] * _HISTORY, [0] * _HISTORY)
        waiting = -self._until(target.next_due) if target.next_due else 0
        late = max(waiting, max(recent.late_ms[-_AVERAGED:]) / 1000)
        state, failed = state_of(target), target.messages["failed"]
        running = f"{target.messages['running']}/{target.concurrency}"
        return [
            target.name,
            running if state == "active" else Text(state, _STATE_COLOURS[state]),
            Text(count(failed), "red" if failed else "dim"),
            count(target.messages["scheduled"]),
            Text(graph(list(self._backlogs[target.name]), width), "blue"),
            count(sum(recent.ended[-_AVERAGED:]) / _AVERAGED),
            Text(graph(recent.ended, width), "green"),
            span(late) if late > 0 else "-",
            Text(graph(recent.late_ms, width), "yellow"),
        ]

    def _jobs(self, width: int) -> _Section:
        def order(job: JobInfo) -> tuple[object, ...]:
            return _URGENCY.get(job.status, 2), not job.running, job.source == "standard"

        name = _name_width(width)
        columns = [("JOB", name), ("LIGHT", 8), ("SCHEDULE", max(width - name - 30, 8))]
        rows: list[list[Cell]] = [
            [
                job.name,
                Text(f"● {job.status}", COLOURS[job.status]),
                job.schedule,
                Text("running", "cyan") if job.running else self._when(job.last_run),
                self._when(job.next_run) if job.enabled else "disabled",
            ]
            for job in sorted(self._view.jobs, key=order)
        ]
        return _Section([*columns, ("LAST", -9), ("NEXT", -9)], rows)

    def _progress(self, width: int) -> _Section:
        name = _name_width(width)
        length = max(width - name - 30, 5)
        rows: list[list[Cell]] = []
        for job in self._view.jobs:
            for progress in filter(None, map(self._view.progress.get, job.running)):
                share = progress.done / progress.total if progress.total else 0
                done = f"{progress.done:,}" + (f" of {progress.total:,}" if progress.total else "")
                percent = f"{min(share, 1):.0%}" if progress.total else ""
                rows.append([job.name, Text(bar(share, length), "cyan"), percent, done])
        return _Section([("IN PROGRESS", name), ("", length), ("", -4), ("DONE", -23)], rows)

    def _upcoming(self, width: int) -> _Section:
        due = [(j.next_run, j.name, f"job, {j.type}") for j in self._view.jobs if j.next_run]
        due += [
            (t.next_due, t.name, "message")
            for t in self._view.targets
            if t.next_due and t.next_due > self._view.status.now
        ]
        name = _name_width(width)
        columns = [("DUE NEXT", name), ("", max(width - name - 27, 5)), ("UTC", -15), ("", -9)]
        rows = [
            [whose, what, f"{at:%b %d %H:%M:%S}", self._when(at)]
            for at, whose, what in sorted(due)[:_MOST_UPCOMING]
        ]
        return _Section(columns, rows, counts_the_rest=False)

    def _failures(self, width: int) -> _Section:
        failures, name = self._view.failures, _name_width(width)
        digits = max([7, *(len(str(failure.id)) for failure in failures)])
        error = max(width - name - digits - 12, 8)
        rows: list[list[Cell]] = [
            [f.target, str(f.id), Text(plain(f.error), "red"), self._when(f.ended)]
            for f in failures
        ]
        columns = [("FAILED", name), ("MESSAGE", digits), ("ERROR", error), ("", -9)]
        return _Section(columns, rows, counts_the_rest=False)

    def _until(self, moment: datetime) -> float:
        return (moment - self._view.status.now).total_seconds()

    def _when(self, moment: datetime | None) -> str:
        if moment is None:
            return "-"
        seconds = self._until(moment)
        if abs(seconds) < 1:
            return "now"
        return f"in {span(seconds)}" if seconds > 0 else f"{span(-seconds)} ago"


def _name_width(width: int) -> int:
    return min(max(width // 4, 8), 32)


def _share(lines: int, sections: list[_Section]) -> list[int]:
    """Deal the lines out in turns, with two a turn for the first two sections."""
    rooms = [0] * len(sections)
    turns = [*range(len(sections)), *range(min(len(sections), 2))]
    while lines > 0 and any(rooms[n] < len(sections[n].rows) for n in turns):
        for n in turns:
            if lines and rooms[n] < len(sections[n].rows):
                rooms[n] += 1
                lines -= 1
    return rooms
