from django.db import close_old_connections

from shop.models import Order
from tidewheel import Fail, Message


def confirm(message: Message) -> None:
    # Django does this around each request. A worker outlives its database connection too.
    close_old_connections()
    # It may run twice after a crash, so it sets a state rather than adding to one.
    if not Order.objects.filter(pk=message.payload["order"]).update(confirmed=True):
        raise Fail("the order no longer exists")
