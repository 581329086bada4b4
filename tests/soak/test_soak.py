"""A short soak, and proof that its ledger can fail."""

from tests.soak.run import soak


async def test_no_promise_is_broken_under_every_fault_at_once(rig):
    complaints, figures = await soak(rig, kills=10, seed=1)
    assert complaints == {}
    assert all(figures.values()), figures


async def test_the_ledger_catches_a_daemon_that_is_broken_on_purpose(rig):
    complaints, _ = await soak(rig, kills=3, seed=1, sabotage=True)
    assert complaints.keys() >= {
        "message lost",
        "ran though cancelled",
        "ran early",
        "slot doubled",
        "greeted twice",
        "row lost",
    }
