"""What the tests of greetings share."""

from pathlib import Path

from hypothesis import settings

from tidewheel.actors.mail.compose import Stationery
from tidewheel.times import parse_instant

ROOT = Path(__file__).parents[2]
NOW = parse_instant("2027-03-20T13:00:00Z")
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def mail(to="sydney@example.com", *, sender="Front Desk <hello@example.com>", **changes):
    parts = {"subject": "Happy equinox", "text": "Good morning", "key": to, "now": NOW}
    return Stationery(sender).compose(to=to, **parts | changes)
