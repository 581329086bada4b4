"""A hierarchical timer wheel. It has no clock and does no I/O."""

from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

_BITS = 6
_SLOTS = 1 << _BITS
_LEVELS = 11


class Wheel(Generic[K]):
    """Holds one deadline for each key, to the tick.

    A deadline sits on the level of the highest base-64 digit in which it differs from the present,
    in the slot that this digit names. So lower levels, and lower slots, always come first, and a
    bitmap for each level finds the earliest without visiting empty slots.
    """

    def __init__(self, now: int) -> None:
        self._now = now
        self._slots: dict[int, dict[K, int]] = {}
        self._occupied = [0] * _LEVELS
        self._places: dict[K, int] = {}

    def __len__(self) -> int:
        return len(self._places)

    def set(self, key: K, deadline: int) -> None:
        self.cancel(key)
        tick = max(deadline, self._now)
        level = max((tick ^ self._now).bit_length() - 1, 0) // _BITS
        slot = (tick >> level * _BITS) % _SLOTS
        place = self._places[key] = level * _SLOTS + slot
        self._slots.setdefault(place, {})[key] = deadline
        self._occupied[level] |= 1 << slot

    def cancel(self, key: K) -> None:
        place = self._places.pop(key, None)
        if place is not None:
            del self._slots[place][key]
            if not self._slots[place]:
                self._empty(place)

    def next_deadline(self) -> int | None:
        place = self._earliest()
        return None if place is None else min(self._slots[place].values())

    def advance(self, now: int) -> list[K]:
        """Move to `now`, forwards or back, and remove the keys that are due, earliest first."""
        loose: dict[K, int] = {}
        while (place := self._earliest()) is not None and (
            now < self._now or self._opens(place) <= now
        ):
            loose |= self._empty(place)
        self._now = now
        for key, deadline in loose.items():
            del self._places[key]
            if deadline > now:
                self.set(key, deadline)
        return sorted((key for key in loose if loose[key] <= now), key=loose.__getitem__)

    def _earliest(self) -> int | None:
        for level, bitmap in enumerate(self._occupied):
            if bitmap:
                return level * _SLOTS + (bitmap & -bitmap).bit_length() - 1
        return None

    def _opens(self, place: int) -> int:
        level, slot = divmod(place, _SLOTS)
        shift = level * _BITS
        return (self._now >> shift + _BITS << _BITS | slot) << shift

    def _empty(self, place: int) -> dict[K, int]:
        level, slot = divmod(place, _SLOTS)
        self._occupied[level] &= ~(1 << slot)
        return self._slots.pop(place)
