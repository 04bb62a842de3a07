"""The Django and Celery shop, on PostgreSQL, RabbitMQ and Ceph."""

import subprocess
import sys
import uuid

import psycopg
import pytest

from tests.support.servers import wait_until
from tests.tasks.workers import ROOT, process_group, worker_command

SHOP = ROOT / "examples/django_shop"
LINES = 200_000
FILL_CART = f"""
    INSERT INTO shop_order VALUES (1, NULL);
    INSERT INTO shop_cartline (order_id, sku, quantity, price)
    SELECT 1, n, n % 7, n / 100.0 FROM generate_series(1, {LINES}) n
"""
# Holds a worker in the middle of a batch, for as long as the test has the lock.
ADD_GATE = """
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
    CREATE TRIGGER gate BEFORE INSERT ON shop_orderline
    FOR EACH ROW WHEN (NEW.sku = 105000) EXECUTE FUNCTION gate();
    SELECT pg_advisory_lock(1)
"""
AT_GATE = """
    SELECT count(*) FROM pg_stat_activity
    WHERE wait_event = 'advisory' AND datname = current_database()
"""
LINES_IN = "SELECT order_id, sku, quantity, price FROM shop_{}"


@pytest.mark.slow
def test_each_line_goes_in_once_despite_a_killed_worker(
    postgres_url, rabbitmq_url, bucket, tmp_path
):
    name = f"shop_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        environment = bucket.environment | {
            "PGHOST": server.info.host,
            "PGPORT": str(server.info.port),
            "PGUSER": server.info.user,
            "PGPASSWORD": server.info.password,
            "PGDATABASE": name,
            "CLAIMCHECK_STORE": bucket.url,
            "RABBITMQ_URL": rabbitmq_url,
            "SHOP_QUEUE": name,
        }

    def manage(*arguments):
        command = [sys.executable, "manage.py", *arguments]
        subprocess.run(command, cwd=SHOP, env=environment, check=True)

    def worker():
        command = worker_command("celery", "shop", processes=1)
        return process_group(command, environment, tmp_path / "log", SHOP)

    def value(query):
        return db.execute(query).fetchone()[0]

    with psycopg.connect(postgres_url, dbname=name, autocommit=True) as db:
        manage("migrate", "--run-syncdb")
        db.execute(FILL_CART)
        db.execute(ADD_GATE)
        manage("shell", "-c", "from shop.tasks import check_out; check_out(1)")
        with worker():
            wait_until(lambda: value(AT_GATE), seconds=120, pause=0.2)
        db.execute("SELECT pg_advisory_unlock(1)")
        assert 0 < value("SELECT count(*) FROM shop_orderline") < LINES
        assert value("SELECT placed FROM shop_order") is None
        with worker():
            wait_until(lambda: value("SELECT placed FROM shop_order"), seconds=120, pause=0.2)
        assert value("SELECT count(*) FROM shop_orderline") == LINES
        missing = f"{LINES_IN.format('cartline')} EXCEPT {LINES_IN.format('orderline')}"
        assert db.execute(missing).fetchall() == []
    assert bucket.keys()
