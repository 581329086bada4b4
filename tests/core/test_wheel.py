"""The timer wheel, against a plain table of deadlines."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tidewheel.actors.wheel import Wheel

KEYS = st.integers(0, 11)
# Near the edges of every level's slots, where a wheel goes wrong.
SPANS = st.builds(
    lambda level, slots, off: slots * 64**level + off,
    st.integers(0, 8),
    st.integers(-3, 65),
    st.integers(-2, 2),
)


class WheelAndTable(RuleBasedStateMachine):
    @initialize(now=SPANS | st.just(1_900_000_000_000_000))
    def start(self, now):
        self.now = max(now, 0)
        self.wheel, self.table = Wheel(self.now), {}

    @rule(key=KEYS, span=SPANS)
    def set(self, key, span):
        self.wheel.set(key, self.now + span)
        self.table[key] = self.now + span

    @rule(key=KEYS)
    def cancel(self, key):
        self.wheel.cancel(key)
        self.table.pop(key, None)

    @rule(span=SPANS, direction=st.sampled_from([1, 1, -1]))
    def move(self, span, direction):
        self.now = max(self.now + span * direction, 0)
        due = sorted(deadline for deadline in self.table.values() if deadline <= self.now)
        assert [self.table.pop(key) for key in self.wheel.advance(self.now)] == due

    @rule(off=st.integers(-1, 1))
    def move_to_the_next_deadline(self, off):
        self.move(min(self.table.values(), default=self.now) + off - self.now, 1)

    @invariant()
    def both_agree_on_what_is_next(self):
        assert self.wheel.next_deadline() == min(self.table.values(), default=None)
        assert len(self.wheel) == len(self.table)


TestTheWheelFiresWhatASortedListWould = WheelAndTable.TestCase
TestTheWheelFiresWhatASortedListWould.settings = settings(max_examples=60, stateful_step_count=40)
