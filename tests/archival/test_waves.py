"""The supervisor's rules, on work that is only numbers."""

import anyio

from tidewheel.actors.archival.waves import Limits, Verdict, run_waves
from tidewheel.errors import Conflict
from tidewheel.times import MILLISECOND


class Numbers:
    """Task n moves one row, after the mishaps listed for it."""

    def __init__(self, count, mishaps=None):
        self.waiting = list(range(count))
        self.mishaps = mishaps or {}
        self.moved, self.waves, self.turns, self.running = [], [], [], set()

    async def draw(self, count):
        drawn, self.waiting = self.waiting[:count], self.waiting[count:]
        return drawn

    async def prepare(self, tasks):
        self.waves.append(list(tasks))

    async def run(self, task, turn):
        self.turns.append((task, turn.failures))
        self.running.add(task)
        try:
            await anyio.lowlevel.checkpoint()
            mishap = self.mishaps[task].pop(0) if self.mishaps.get(task) else None
            if isinstance(mishap, Exception):
                raise mishap
            if mishap == "hang":
                await anyio.sleep_forever()
            if mishap == "dawdle":
                await anyio.sleep_until(turn.wind_down + 0.002)
            if mishap is None:
                self.moved.append(task)
            return "done"
        finally:
            self.running.remove(task)

    async def check(self, task, result):
        assert not self.running
        if task in self.moved:
            return Verdict(rows=1)
        return Verdict(rest=task, problem="not there")


async def run(work, **limits):
    return await run_waves(work, Limits(backoff=0, **limits), job="numbers")


async def test_the_last_wave_has_only_as_many_children_as_there_is_work_for():
    work = Numbers(10)
    outcome = await run(work, workers=4)
    assert work.waves == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert (outcome.rows, outcome.waves, outcome.error, outcome.abandoned) == (10, 3, "", [])


async def test_a_failure_cancels_no_sibling_and_narrows_the_waves_for_a_while():
    work = Numbers(16, {0: [OSError("lost")]})
    outcome = await run(work, workers=4)
    assert [len(wave) for wave in work.waves] == [4, 2, 3, 4, 4]
    assert (work.moved[:4], outcome.rows) == ([1, 2, 3, 0], 16)
    assert (0, 1) in work.turns
    assert outcome.steps[1].items() >= {"outcome": "failed", "problem": "OSError: lost"}.items()


async def test_a_stuck_child_is_stopped_before_anything_is_checked():
    outcome = await run(Numbers(2, {1: ["hang"]}), workers=2, wave_timeout=200 * MILLISECOND)
    assert [step.get("outcome") for step in outcome.steps] == [
        None,
        "done",
        "timed out",
        None,
        "done",
    ]


async def test_a_childs_word_is_not_evidence_and_its_attempts_are_bounded():
    work = Numbers(3, {1: ["lie"] * 9})
    outcome = await run(work, attempts=3)
    assert [failures for task, failures in work.turns if task == 1] == [0, 1, 2]
    assert (outcome.rows, outcome.abandoned, outcome.error) == (2, ["not there"], "")


async def test_a_refusal_stops_the_run_once_its_wave_is_counted():
    outcome = await run(Numbers(9, {0: [Conflict("unsafe")]}), workers=3)
    assert (outcome.rows, outcome.waves, outcome.error) == (2, 1, "unsafe")


async def test_a_run_that_only_fails_stops_early():
    outcome = await run(Numbers(99, {task: [OSError("full")] * 9 for task in range(99)}), workers=4)
    assert (outcome.waves, outcome.error) == (4, "4 waves in a row moved nothing: OSError: full")


async def test_no_wave_starts_after_the_time_is_up():
    outcome = await run(Numbers(9, {0: ["dawdle"]}), workers=2, max_run_time=200 * MILLISECOND)
    assert (outcome.rows, outcome.waves, outcome.out_of_time) == (1, 1, True)


async def test_the_steps_of_a_long_run_keep_its_start_and_its_end():
    steps = (await run(Numbers(500))).steps
    assert (len(steps), steps[0]["wave"], steps[-1]["wave"]) == (401, 1, 500)
    assert steps[200] == {"step": "omitted", "count": 600}
