"""Start `dramatiq dramatiq_orders:broker`, then run `python dramatiq_orders.py`."""

import os

from dramatiq.brokers.redis import RedisBroker

from claimcheck import ClaimCheck
from claimcheck.adapters.dramatiq import payload_actor

cc = ClaimCheck(os.environ["CLAIMCHECK_STORE"])
broker = RedisBroker(url=os.environ["REDIS_URL"])


@payload_actor(cc, broker, "lines")
def import_order(order, lines):
    print(f"order {order}: {sum(line['quantity'] for line in lines)} units", flush=True)


if __name__ == "__main__":
    import_order.send(42, ({"sku": n, "quantity": 2} for n in range(200_000)))
    import_order.send_pages(43, ({"sku": n, "quantity": 2} for n in range(20_000)))
