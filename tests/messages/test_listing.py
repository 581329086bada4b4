"""Listings agree with a plain scan, whichever way the store finds the rows."""

from contextlib import closing
from itertools import product

from tidewheel.actors.calls import Outcome
from tidewheel.actors.rules import Filter
from tidewheel.actors.store import claims, intake, views
from tidewheel.actors.store.database import open_writer
from tidewheel.actors.store.transaction import Transaction


def test_every_filter_pages_rightly_and_a_rare_backlog_costs_no_scan(tmp_path):
    with closing(open_writer(tmp_path / "state.db", 0)) as db:
        db.execute("BEGIN")
        tx = Transaction(db, 10, {})
        targets = ["rare" if n % 3000 == 2999 else "common" for n in range(30_000)]
        intake.insert(tx, [intake.Draft(target, 1, "me") for target in targets])
        rare, common = (claims.claim_due(tx, t, claims.Room(4)) for t in ("rare", "common"))
        claims.record(tx, [Outcome(rare[:2], "refused"), Outcome(common[:3], "done")])
        tx.commit()
        rows = db.execute("SELECT id, target, state FROM messages ORDER BY id").fetchall()
        states = None, "scheduled", "running", "done", "failed", "cancelled"
        for target, state, after in product((None, "rare", "common", "absent"), states, (0, 9000)):
            wanted = [i for i, t, s in rows if target in (None, t) and state in (None, s)]
            found = views.matching_ids(db, Filter(target=target, state=state), after, 5)
            assert found == [i for i in wanted if i > after][:5], (target, state, after)

        steps = []
        db.set_progress_handler(lambda: steps.append(1), 100)
        assert len(views.matching_ids(db, Filter(target="rare"), 0, 100)) == 10
        assert len(steps) < 20
