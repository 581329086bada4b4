"""What archiving and deleting share: finding the messages, and taking turns at the writer."""

import asyncio
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from tidewheel.actors.store import retention, views
from tidewheel.actors.store.actor import Store
from tidewheel.actors.store.matching import Clause
from tidewheel.actors.store.retention import Window


@dataclass(frozen=True)
class Turns:
    # For a whole run: one that settles a batch must know that no other relies on its copies.
    archiving: asyncio.Lock = field(default_factory=asyncio.Lock)
    # For one window: two in one transaction would keep the queue waiting twice as long.
    removing: asyncio.Lock = field(default_factory=asyncio.Lock)


_turns: WeakKeyDictionary[Store, Turns] = WeakKeyDictionary()


def turns_at(store: Store) -> Turns:
    return _turns.setdefault(store, Turns())


async def survey(
    store: Store, leaving: Clause, after: int = 0, through: int | None = None
) -> list[Window]:
    """Where the leaving messages are. It takes many short reads, so as not to pin the WAL."""
    through = await store.read(views.last_id) if through is None else through
    windows: list[Window] = []
    while after < through:
        found, after = await store.read(retention.find_windows, leaving, after, through)
        windows += found
    return windows
