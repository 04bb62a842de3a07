"""Start `celery -A celery_orders worker`, then run `python celery_orders.py`."""

import os

from celery import Celery

from claimcheck import ClaimCheck
from claimcheck.adapters.celery import payload_task

cc = ClaimCheck(os.environ["CLAIMCHECK_STORE"])
app = Celery(broker=os.environ["REDIS_URL"])


@payload_task(cc, app, "lines", name="import_order")
def import_order(order, lines):
    print(f"order {order}: {sum(line['quantity'] for line in lines)} units", flush=True)


if __name__ == "__main__":
    import_order.delay(42, ({"sku": n, "quantity": 2} for n in range(200_000)))
    import_order.send_pages(43, ({"sku": n, "quantity": 2} for n in range(20_000)))
