"""Write each line of each order once, however often its message arrives."""

import asyncio
import os
import signal
from functools import partial

import asyncpg
import pika

from claimcheck import ClaimCheck, Ledger
from claimcheck.adapters import rabbitmq

from .models import QUEUE, Order


async def save(db, order, shipment):
    async def insert(lines):
        rows = [(order.id, shipment.warehouse, x.number, x.sku, x.price) for x in lines]
        await db.copy_records_to_table("picks", records=rows)

    async def announce():
        values = order.id, shipment.warehouse, order.customer.name
        await db.execute("INSERT INTO shipments VALUES ($1, $2, $3)", *values)

    await Ledger(db, "warehouse").aprocess(shipment.lines, insert, on_complete=announce)


async def handle(pool, order):
    async with pool.acquire() as db:
        for shipment in order.shipments:
            await save(db, order, shipment)


async def main():
    async with (
        ClaimCheck(os.environ["CLAIMCHECK_STORE"]) as cc,
        asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1) as pool,
    ):
        with pika.Connection(pika.URLParameters(os.environ["AMQP_URL"])) as broker:
            broker.channel().queue_declare(QUEUE, durable=True)
            consumer = rabbitmq.consumer(cc, broker, QUEUE, model=Order)
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, consumer.stop)
            await consumer.arun(partial(handle, pool))


if __name__ == "__main__":
    asyncio.run(main())
