"""The message. `Payload[...]` stands where a smaller order would have `list[...]`."""

from decimal import Decimal
from uuid import UUID

from pydantic import BaseModel

from claimcheck import Payload

QUEUE = "orders"


class Customer(BaseModel):
    id: int
    name: str


class Line(BaseModel):
    number: int
    sku: str
    price: Decimal


class Shipment(BaseModel):
    warehouse: str
    lines: Payload[Line]


class Order(BaseModel):
    id: UUID
    customer: Customer
    shipments: list[Shipment]
