"""One row of the table: what it measures on each side, and how the figures are printed."""

import gc
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import uvloop


@dataclass(frozen=True)
class Noted:
    """A figure, and others that were seen beside it, each under its format. The worst is shown."""

    figure: float
    notes: dict[str, float]


# A side takes the scale, and gives one figure or several under their names.
Side = Callable[[float], Coroutine[Any, Any, float | Noted | dict[str, float]]]


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def heading(*names: str) -> str:
    return f"{line(*names)}\n{'|---' * len(names)}|"


def shown(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


HEADER = heading("Row", "Workload", "Tidewheel", "Beside", "Ratio", "Must", "Aim", "Also")


@dataclass(frozen=True)
class Row:
    """A unit that ends in "/s" is better when higher; any other, when lower.

    `must` and `aim` bound the ratio to the best peer or, if `absolute`, the figure itself.
    """

    name: str
    workload: str
    ours: Side
    peers: Mapping[str, Side] = field(default_factory=dict)
    must: float | None = None
    aim: float | None = None
    unit: str = "/s"
    absolute: bool = False
    repeats: int = 3
    header = HEADER

    def run(self, scale: float, repeats: int | None, alone: bool) -> Iterator[str]:
        sides = {"": self.ours, **({} if alone else self.peers)}
        figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        notes: dict[str, float] = {}
        # The sides take turns, so that a drift in the machine's speed falls on all alike.
        for _ in range(repeats or self.repeats):
            for who, side in sides.items():
                gc.collect()
                gc.freeze()  # No side pays for collecting what the others imported.
                found = uvloop.run(side(scale))
                if isinstance(found, Noted):
                    notes |= {n: max(seen, notes.get(n, seen)) for n, seen in found.notes.items()}
                    found = found.figure
                for part, figure in (found if isinstance(found, dict) else {"": found}).items():
                    figures[part][who].append(figure)
        for part, taken in figures.items():
            medians = {who: median(values) for who, values in taken.items()}
            yield self._line(part, medians, [note.format(seen) for note, seen in notes.items()])

    def _line(self, part: str, peers: dict[str, float], notes: list[str]) -> str:
        sign = 1 if self.unit.endswith("/s") else -1
        ours = peers.pop("")
        ranked = sorted(peers, key=lambda who: -sign * peers[who])
        ratio = ours / peers[ranked[0]] if ranked else None
        judged = ours if self.absolute else ratio
        missed = None not in (judged, self.must) and sign * judged < sign * self.must
        best, *others = [f"{who} {self._shown(peers[who])}" for who in ranked] or [""]
        figures = [self._shown(ours), "" if ratio is None else f"{ratio:.2f}×"]
        if missed:
            figures[not self.absolute] = f"**{figures[not self.absolute]}**"
        return line(
            f"`{self.name}`",
            f"{self.workload}: {part}" if part else self.workload,
            figures[0],
            best,
            figures[1],
            *map(self._bound, (self.must, self.aim)),
            "; ".join(others + notes),
        )

    def _bound(self, bound: float | None) -> str:
        return "" if bound is None else self._shown(bound) if self.absolute else f"{bound:g}×"

    def _shown(self, figure: float) -> str:
        return shown(figure) + (self.unit if self.unit[0] in "/%" else f" {self.unit}")
