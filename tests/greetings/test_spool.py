from contextlib import closing
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from tidewheel.daemon.cli import spool


@given(st.lists(st.tuples(st.text("abé中🙂", max_size=2), st.binary(max_size=4))))
def test_each_persons_last_row_comes_out_in_order_however_the_piles_fall(rows):
    with patch.object(spool, "_PEOPLE_A_PILE", 3), closing(spool.Spool()) as people:
        for person, row in rows:
            people.add(person, row)
        assert list(people.in_order()) == [row for _, row in sorted(dict(rows).items())]
