"""Send an order to the warehouses, streaming its lines from PostgreSQL."""

import os
from contextlib import asynccontextmanager, closing
from uuid import UUID

import asyncpg
import pika
from fastapi import FastAPI, HTTPException, Request

from claimcheck import ClaimCheck, KeyConflict
from claimcheck.adapters import rabbitmq

from .models import QUEUE, Customer, Order, Shipment

WAREHOUSES = "SELECT DISTINCT warehouse FROM order_lines WHERE order_id = $1 ORDER BY 1"
LINES = """
    SELECT number, sku, price FROM order_lines
    WHERE order_id = $1 AND warehouse = $2 ORDER BY number"""


@asynccontextmanager
async def lifespan(app):
    async with (
        ClaimCheck(os.environ["CLAIMCHECK_STORE"]) as cc,
        asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1) as pool,
    ):
        with pika.Connection(pika.URLParameters(os.environ["AMQP_URL"])) as broker:
            broker.channel().queue_declare(QUEUE, durable=True)
            with closing(rabbitmq.producer(cc, broker, QUEUE)) as producer:
                yield {"pool": pool, "send": producer.aio}


app = FastAPI(lifespan=lifespan)


@app.post("/orders/{order_id}/dispatch", status_code=202)
async def dispatch(order_id: UUID, request: Request):
    """Safe to repeat: the key gives the same payload ids, which the worker's ledger knows."""
    async with request.state.pool.acquire() as db, db.transaction(isolation="repeatable_read"):
        row = await db.fetchrow("SELECT * FROM orders WHERE id = $1", order_id)
        if row is None:
            raise HTTPException(404, "no such order")
        order = Order(
            id=order_id,
            customer=Customer(id=row["customer_id"], name=row["customer_name"]),
            shipments=[
                Shipment(warehouse=name, lines=db.cursor(LINES, order_id, name, prefetch=5_000))
                for (name,) in await db.fetch(WAREHOUSES, order_id)
            ],
        )
        try:
            await request.state.send(order, idempotency_key=f"dispatch-{order_id}")
        except KeyConflict:
            raise HTTPException(409, "the order has changed since it was dispatched") from None
    return {"shipments": len(order.shipments)}
