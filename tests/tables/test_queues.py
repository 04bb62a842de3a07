"""Tables through every broker, and as arguments and results of tasks."""

from contextlib import suppress

import celery
import dramatiq
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from celery.contrib.testing.worker import start_worker
from dramatiq.brokers.stub import StubBroker
from dramatiq.results import Results
from dramatiq.results.backends import StubBackend

from claimcheck import PayloadMissing
from claimcheck.adapters.celery import payload_task
from claimcheck.adapters.dramatiq import payload_actor
from tests.adapters.conftest import broker  # noqa: F401
from tests.support.servers import wait_until
from tests.support.stores import blob_key

TABLE = pa.table({"n": range(25)})
SOURCES = [
    TABLE.to_pandas,
    TABLE.to_reader,
    lambda: pl.LazyFrame({"n": range(25)}),
    lambda: duckdb.sql("select range as n from range(25)"),
]


def test_a_table_arrives_and_a_broken_one_is_never_acked(broker, cc, store):  # noqa: F811
    send, sums, failures = broker.producer(cc), [], []
    broken = cc.put(TABLE)
    store.delete([blob_key(broken, 2)])
    send(broken)
    send(TABLE.to_pandas())

    def handle(payload):
        with duckdb.connect() as db, suppress(duckdb.Error):
            sums.append(db.sql("select sum(n) from payload").fetchall()[0][0])

    with broker.consuming(cc, handle, on_error=lambda _, error: failures.append(type(error))):
        wait_until(lambda: sums and failures)
    assert (sums, failures) == ([300], [PayloadMissing])


def double(rows):
    return pl.DataFrame(rows).select(pl.col("n") * 2)


def total(rows):
    return sum(pa.table(rows)["n"].to_pylist())


@pytest.mark.slow
def test_celery(cc):
    app = celery.Celery(set_as_current=False, broker="memory://", backend="cache+memory://")
    app.conf.update(
        broker_transport_options={"polling_interval": 0.01},
        worker_hijack_root_logger=False,
        accept_content=["json", "pickle"],
    )
    doubling = payload_task(cc, app, "rows", shared=False, returns_payload=True)(double)
    adding = payload_task(cc, app, "rows", shared=False)(total)
    waiting = {"timeout": 60, "interval": 0.01}
    with start_worker(app, perform_ping_check=False, shutdown_timeout=60):
        for source in SOURCES:
            assert total(doubling.delay(source()).get(**waiting)) == 600
            assert (doubling.s(source()) | adding.s()).delay().get(**waiting) == 600
            assert adding(source()) == adding.apply([source()]).get() == 300
        frame = pd.DataFrame({"n": [1, 2]})
        assert app.send_task(adding.name, [frame], serializer="pickle").get(**waiting) == 3


@pytest.mark.parametrize("source", SOURCES)
def test_dramatiq(cc, source):
    stub = StubBroker()
    stub.add_middleware(Results(backend=StubBackend(), store_results=True))
    doubling = payload_actor(cc, stub, "rows", returns_payload=True)(double)
    adding = payload_actor(cc, stub, "rows")(total)
    steps = dramatiq.pipeline([doubling.message(source()), adding.message()], broker=stub).run()
    worker = dramatiq.Worker(stub, worker_timeout=10, worker_threads=1)
    worker.start()
    try:
        stub.join("default", timeout=60_000)
    finally:
        worker.stop()
    doubled, summed = steps.get_results()
    assert total(doubled) == summed == 600
