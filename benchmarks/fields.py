"""`dumps` and `loads` beside `put` and `open` of the same lines, and beside pydantic's JSON.

python -m benchmarks.fields
"""

import time
from collections import deque
from decimal import Decimal
from uuid import UUID, uuid4

from pydantic import BaseModel

from claimcheck import ClaimCheck, Payload


class Line(BaseModel):
    sku: UUID
    quantity: int
    price: Decimal


class Order(BaseModel):
    id: int
    lines: Payload[Line]


class PlainOrder(BaseModel):
    id: int
    lines: list[Line]


def microseconds(calls, repeats):
    """The least CPU time of each call, over rounds in which they take turns."""
    best = [float("inf")] * len(calls)
    for _ in range(7):
        for number, call in enumerate(calls):
            start = time.process_time()
            for _ in range(repeats):
                call()
            best[number] = min(best[number], (time.process_time() - start) / repeats * 1e6)
    return best


def compare(cc, count):
    lines = [Line(sku=uuid4(), quantity=n, price=Decimal(n) / 100) for n in range(count)]
    order, plain = Order(id=1, lines=lines), PlainOrder(id=1, lines=lines)
    writers = [
        lambda: cc.dumps(order),
        lambda: str(cc.put(lines, header={"id": 1})),
        plain.model_dump_json,
    ]
    text, ticket, whole = (write() for write in writers)
    assert list(cc.loads(text, Order).lines) == lines
    readers = [
        lambda: deque(cc.loads(text, Order).lines, 0),
        lambda: deque(cc.open(ticket, Line), 0),
        lambda: PlainOrder.model_validate_json(whole),
    ]
    for name, calls in ("dumps", writers), ("loads", readers):
        field, alone, json = microseconds(calls, max(1, 600 // count))
        print(
            f"{name} {count:>6,} lines: {field:9,.0f} µs, {field / alone:.2f}x the list alone,"
            f" {field / json:.2f}x pydantic's JSON"
        )


if __name__ == "__main__":
    with ClaimCheck("memory://") as cc:
        for count in 3, 100, 20_000:
            compare(cc, count)
