import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from uuid import uuid4

import httpx
import pika
import pytest

from tests.ledger.databases import connect, new_postgres, query, someone_waits
from tests.support.servers import free_port, port_open, wait_until

ROOT = Path(__file__).parents[2]
ORDER = uuid4()
FILL = f"""
    INSERT INTO orders VALUES ('{ORDER}', 7, 'Zoë');
    INSERT INTO order_lines
    SELECT '{ORDER}', CASE WHEN n <= 3 THEN 'east' WHEN n <= 50000 THEN 'north' ELSE 'south' END,
        n, '箱-' || n, n / 100.0
    FROM generate_series(1, 200000) AS n;

    CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
    CREATE TRIGGER stall BEFORE INSERT ON picks
    FOR EACH ROW WHEN (NEW.number = 105000) EXECUTE FUNCTION stall()"""


@pytest.mark.slow
def test_each_line_arrives_once_despite_a_killed_worker(postgres_url, rabbitmq_url, bucket):
    url, port = new_postgres(postgres_url), free_port(1)
    query(url, (ROOT / "examples/fastapi_orders/schema.sql").read_text() + FILL)
    settings = {"CLAIMCHECK_STORE": bucket.url, "DATABASE_URL": url, "AMQP_URL": rabbitmq_url}

    def start(*command):
        command = [sys.executable, "-m", *command]
        process = stack.enter_context(
            subprocess.Popen(command, cwd=ROOT, env=bucket.environment | settings)
        )
        stack.callback(process.kill)
        return process

    def dispatch(order):
        address = f"http://127.0.0.1:{port}/orders/{order}/dispatch"
        return httpx.post(address, timeout=120, trust_env=False).status_code

    def waiting_messages():
        with pika.Connection(pika.URLParameters(rabbitmq_url)) as broker:
            return broker.channel().queue_declare("orders", passive=True).method.message_count

    with ExitStack() as stack:
        start("uvicorn", "examples.fastapi_orders.service:app", "--port", str(port))
        wait_until(lambda: port_open(port))
        assert [dispatch(ORDER), dispatch(ORDER), dispatch(uuid4())] == [202, 202, 404]
        assert waiting_messages() == 2

        with closing(connect(url)) as gate:  # stops the worker in the middle of a batch
            gate.execute("SELECT pg_advisory_lock(7)")
            doomed = start("examples.fastapi_orders.worker")
            wait_until(lambda: someone_waits(url))
            doomed.kill()
            doomed.wait()
        assert query(url, "SELECT count(*) FROM picks") == [(100_000,)]

        wait_until(lambda: waiting_messages() == 2)
        while waiting_messages():  # a worker that stops gives back what it has not begun
            worker = start("examples.fastapi_orders.worker")
            wait_until(lambda: not waiting_messages())
            worker.terminate()
            assert worker.wait(60) == 0

        assert query(url, "SELECT count(*) FROM picks") == [(200_000,)]
        assert query(url, "TABLE order_lines EXCEPT TABLE picks") == []
        assert query(url, "SELECT * FROM shipments ORDER BY 2") == [
            (ORDER, warehouse, "Zoë") for warehouse in ("east", "north", "south")
        ]
        query(url, "UPDATE order_lines SET price = 9 WHERE number = 1")
        assert dispatch(ORDER) == 409
