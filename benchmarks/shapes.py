"""The items that are measured. Each shape is a seeded generator, so any process can remake it."""

import random
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from itertools import count, islice
from uuid import UUID

from pydantic import BaseModel
from typing_extensions import TypedDict

from tests.support import cities as real_data

_START = datetime(2027, 1, 1, tzinfo=timezone.utc)
_WORDS = ["bolt", "washer", "bracket", "hinge", "gasket", "blue", "steel", "brass", "large", "left"]


class RichLine(TypedDict):
    line: int
    id: UUID
    sku: str
    name: str
    quantity: int
    price: Decimal
    ordered: datetime


class OrderLine(BaseModel):
    line: int
    id: UUID
    sku: str
    name: str
    quantity: int
    price: Decimal
    ordered: datetime


def _basics(line, rng):
    return {
        "line": line,
        "sku": f"SKU-{rng.randrange(10**6):06d}",
        "name": " ".join(rng.choices(_WORDS, k=3)),
        "quantity": rng.randrange(1, 100),
    }


def flat(rng):
    for line in count():
        yield _basics(line, rng) | {
            "price": rng.randrange(10**5) / 100,
            "warehouse": f"W{rng.randrange(20)}",
            "picked": rng.random() < 0.5,
            "note": None,
        }


def nested(rng):
    for line in count():
        yield _basics(line, rng) | {
            "price": {"amount": rng.randrange(10**5) / 100, "currency": "EUR"},
            "tags": rng.choices(_WORDS, k=2),
            "lots": [
                {"lot": f"L{rng.randrange(10**4)}", "quantity": rng.randrange(50)}
                for _ in range(rng.randrange(1, 3))
            ],
        }


def rich(rng):
    for line in count():
        yield _basics(line, rng) | {
            "id": UUID(int=rng.getrandbits(128), version=4),
            "price": Decimal(rng.randrange(10**5)).scaleb(-2),
            "ordered": _START + timedelta(microseconds=rng.randrange(10**13)),
        }


def models(rng):
    return (OrderLine(**line) for line in rich(rng))


def cities(rng):
    while True:
        yield from real_data.cities()


def documents(rng):
    """Items of 1 MiB that do not compress."""
    for line in count():
        yield {"line": line, "scan": rng.randbytes(1 << 20)}


SHAPES = {f.__name__: f for f in (flat, nested, rich, models, cities, documents)}
ITEM_TYPES = {"rich": RichLine, "models": OrderLine}


def generate(shape, size):
    return islice(SHAPES[shape](random.Random(1)), size)
