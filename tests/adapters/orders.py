"""A message with lists at two depths."""

from pydantic import BaseModel

from claimcheck import Payload


class Box(BaseModel):
    parcels: Payload[str]


class Order(BaseModel):
    customer: str
    lines: Payload[int]
    boxes: list[Box]


def order():
    return Order(customer="Zoë", lines=iter(range(35)), boxes=[Box(parcels=list("abcdefghijkl"))])


def contents(one):
    return one.customer, list(one.lines), [list(box.parcels) for box in one.boxes]
