from django.conf import settings
from django.db import OperationalError, connection
from django.utils import timezone

from claimcheck import ClaimCheck, Ledger
from claimcheck.adapters.celery import payload_task

from .celery import app
from .models import CartLine, Order, OrderLine

cc = ClaimCheck(settings.CLAIMCHECK_STORE)


@payload_task(cc, app, "lines", autoretry_for=[OperationalError], max_retries=None)
def place_order(order_id, lines):
    def insert(batch):
        OrderLine.objects.bulk_create(OrderLine(order_id=order_id, **line) for line in batch)

    def finish():
        Order.objects.filter(id=order_id).update(placed=timezone.now())

    Ledger(connection, "shop").process(lines, insert, on_complete=finish)


def check_out(order_id):
    cart = CartLine.objects.filter(order_id=order_id).values("sku", "quantity", "price")
    place_order.delay_on_commit(order_id, cart.iterator())
