"""What the outside world saw, and whatever in it breaks a promise."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

TICK = 0.25
# A call that was rightly started may reach its witness only after the clock has stepped back.
IN_TRANSIT = 2.0


@dataclass
class Promise:
    target: str
    token: int
    due: float
    cancelled: bool | None = False  # None: it may be, as housekeeping took the evidence


@dataclass
class Ledger:
    promised: dict = field(default_factory=dict)  # by id
    calls: list = field(default_factory=list)  # id, payload, due or None, real time
    steps: list = field(default_factory=lambda: [(0, 0)])  # real time, the offset from then on
    people: set = field(default_factory=set)
    greeted: Counter = field(default_factory=Counter)
    rows: Counter = field(default_factory=Counter)
    complaints: defaultdict = field(default_factory=lambda: defaultdict(list))

    def complain(self, kind, cases):
        for case in cases:
            self.complaints[kind].append(case)

    def promise(self, ident, promise):
        if self.promised.setdefault(ident, promise) is not promise:
            self.complain("id reissued", [ident])

    def check_messages(self):
        ran = set()
        for ident, payload, due, at in sorted(self.calls, key=lambda call: call[3]):
            promise = self.promised.get(ident)
            if promise and payload.get("token") != promise.token:
                self.complain("payload altered", [ident])
            # A retry has a due time of its own, which after a step back may precede the first.
            due = max(due or 0, promise.due if promise and ident not in ran else 0)
            ran.add(ident)
            if self._latest_reading(at) < due:
                self.complain("ran early", [(ident, due - self._latest_reading(at))])
        for ident, promise in self.promised.items():
            if promise.cancelled and ident in ran:
                self.complain("ran though cancelled", [ident])
            elif promise.cancelled is False and ident not in ran:
                self.complain("message lost", [ident])

    def slots(self):
        """The messages of the ticking job, by the slot in which each was first due."""
        first_due, found = {}, defaultdict(list)
        for ident, payload, due, _ in self.calls:
            # A repeat after a crash keeps its due time, but a retry does not.
            if payload.get("attempt", 1) == 1 and payload.get("tick"):
                first_due.setdefault(ident, due)
        for ident, due in first_due.items():
            found[round(due * 1e6) // round(TICK * 1e6)].append(ident)
        return found

    def check_slots(self):
        self.complain("slot doubled", (ids for ids in self.slots().values() if len(ids) > 1))

    def check_places(self, places, kept):
        """`places` counts each id in the database and the archive. `kept` targets lose none."""
        self.complain("message in two places", (ident for ident, n in places.items() if n > 1))
        self.complain(
            "message not kept",
            (
                ident
                for ident, promise in self.promised.items()
                if promise.target in kept and promise.cancelled is False and not places[ident]
            ),
        )

    def check_greetings(self, statuses):
        self.complain("greeted twice", (who for who, n in self.greeted.items() if n > 1))
        self.complain(
            "not greeted",
            (w for w in self.people if not self.greeted[w] and statuses.get(w) != "unknown"),
        )

    def check_rows(self, found):
        self.complain("row lost", self.rows - found)
        self.complain("row doubled or stale", found - self.rows)

    def _latest_reading(self, at):
        """The highest that the daemon's clock has read lately."""
        readings, until = [], at
        for since, offset in reversed(self.steps):
            if since <= at:
                readings.append(until + offset)
                if since < at - IN_TRANSIT:
                    break
                until = since + 0.001
        return max(readings)
