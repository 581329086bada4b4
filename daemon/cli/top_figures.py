"""Numbers in a few characters: counts, spans, graphs and bars."""

from collections.abc import Sequence
from math import ceil

_HEIGHTS = "▁▂▃▄▅▆▇█"
_SPANS = ((86_400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def count(number: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= max(size, 1e4) * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.1f}" if number < 10 and number % 1 else f"{number:,.0f}"


def span(seconds: float) -> str:
    for size, unit in _SPANS:
        if seconds >= size * (2 if size > 1 else 1):
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds * 1000:.0f}ms"


def graph(values: Sequence[float], width: int) -> str:
    """The latest values, a column each, scaled to the largest. Only zero is at the floor."""
    shown = list(values)[-width:]
    top = max(shown, default=0) or 1
    return "".join(_HEIGHTS[ceil(value / top * 7)] for value in shown).rjust(width)


def bar(share: float, width: int) -> str:
    return ("█" * round(min(share, 1) * width)).ljust(width, "░")
