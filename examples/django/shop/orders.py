from contextlib import suppress
from functools import partial

from django.conf import settings
from django.db import transaction

from shop.models import Order
from tidewheel import Client, Conflict

# One for the process: it connects when first used, and is safe across threads and forks.
tidewheel = Client(settings.TIDEWHEEL_SOCKET, timeout=10)


@transaction.atomic
def place(item: str) -> Order:
    order = Order.objects.create(item=item)
    # Sent any sooner, the handler could miss the row, or run for one that was rolled back.
    transaction.on_commit(partial(confirm_later, order))
    return order


def confirm_later(order: Order) -> None:
    tidewheel.send("confirm-order", {"order": order.pk}, delay="15m", key=f"order-{order.pk}")


def send_missed() -> None:
    """Covers a crash between a commit and its send. The keys make the other sends do nothing."""
    for order in Order.objects.filter(confirmed=False):
        with suppress(Conflict):  # Its message has been cancelled.
            confirm_later(order)
