"""Pages of one parent through the ledger on PostgreSQL, against locking the parent's row.

`python -m benchmarks.ledger crashes` instead kills workers, and checks every row.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from contextlib import closing

from benchmarks.rig import table
from claimcheck import ClaimCheck, Ledger
from tests.ledger import crashes, databases
from tests.support import servers
from tests.tasks import crashes as celery_crashes

PAGES, FEW_PAGES, ITEMS_PER_PAGE, WAIT, WORKERS = 20_000, 2_000, 10, 0.005, 12
KILLS = 100


def with_ledger(connection, apply, complete):
    ledger = Ledger(connection, "orders")
    return lambda payload: ledger.process(payload, apply, complete)


def with_parent_lock(connection, apply, complete):
    """Count pages in the parent's row. The page is fetched before the lock is taken."""

    def process(payload):
        batch, ticket = list(payload), payload.ticket
        with connection.transaction():
            [[done]] = connection.execute("UPDATE parent SET done = done + 1 RETURNING done")
            connection.execute("INSERT INTO seen VALUES (%s)", [ticket.page])
            apply(batch)
            if done == ticket.page_count:
                complete()

    return process


def work(method, url, folder, pages, start, results):
    with ClaimCheck(folder) as cc, closing(databases.connect(url)) as connection:

        def apply(batch):
            array = "{" + ",".join(map(str, batch)) + "}"
            connection.execute("INSERT INTO lines SELECT unnest(%s::bigint[])", [array])
            time.sleep(WAIT)

        process = method(connection, apply, lambda: connection.execute(databases.INSERT_COMPLETION))
        ends, failures = [], 0
        start.wait()
        began = time.monotonic()
        for page in pages:
            try:
                process(cc.open(page))
            except Exception:
                failures += 1
            ends.append(time.monotonic())
        results.put((began, ends, failures))


def measure(method, server, folder, pages):
    """Pages a second: overall, in the first fifth and in the last. Then the failed attempts."""
    url, context = databases.new_postgres(server), multiprocessing.get_context("fork")
    databases.query(url, "CREATE TABLE parent AS SELECT 0 AS done")
    databases.query(url, "CREATE TABLE seen (page BIGINT PRIMARY KEY)")
    start, results = context.Barrier(WORKERS), context.Queue()
    workers = [
        context.Process(target=work, args=(method, url, folder, pages[n::WORKERS], start, results))
        for n in range(WORKERS)
    ]
    for worker in workers:
        worker.start()
    starts, own_ends, failures = zip(*(results.get(timeout=600) for _ in workers), strict=True)
    for worker in workers:
        worker.join()
    assert databases.lines_in(url) == list(range(len(pages) * ITEMS_PER_PAGE))
    assert databases.completions_in(url) == [len(pages) * ITEMS_PER_PAGE]
    times, fifth = [min(starts), *sorted(end for ends in own_ends for end in ends)], len(pages) // 5
    spans = [(0, len(pages)), (0, fifth), (len(pages) - fifth, len(pages))]
    return [round((b - a) / (times[b] - times[a])) for a, b in spans], sum(failures)


def throughput(server):
    with tempfile.TemporaryDirectory() as folder:
        with ClaimCheck(folder, batch_size=ITEMS_PER_PAGE, concurrency=32, lifecycle=False) as cc:
            few, many = (
                [str(page) for page in cc.pages(cc.put(range(count * ITEMS_PER_PAGE)))]
                for count in (FEW_PAGES, PAGES)
            )
        runs = [
            ("lock on the parent", with_parent_lock, few),
            ("ledger", with_ledger, few),
            ("ledger", with_ledger, many),
            ("ledger, random order", with_ledger, random.Random(1).sample(many, PAGES)),
        ]
        measured = [measure(method, server, folder, pages) for _, method, pages in runs]
    base = measured[0][0][0]
    table(
        ["Method", "Pages", "Pages/s", "First fifth", "Last fifth", "Failed", "Against the lock"],
        *(
            [name, f"{len(pages):,}", *rates, failed, f"{rates[0] / base:.1f}x"]
            for (name, _, pages), (rates, failed) in zip(runs, measured, strict=True)
        ),
    )


def survive_crashes(server):
    with servers.running("rabbitmq") as broker:
        for name, run, new_database in [
            ("SQLite", crashes.run, databases.new_sqlite),
            ("PostgreSQL", crashes.run, lambda _: databases.new_postgres(server)),
            (
                "PostgreSQL, Celery on RabbitMQ",
                lambda *given: celery_crashes.run(broker, *given),
                lambda _: databases.new_postgres(server),
            ),
        ]:
            with tempfile.TemporaryDirectory() as folder:
                killed = run(new_database(folder), folder, 200, KILLS)
            assert killed >= KILLS
            print(f"{name}: {killed} kills, each row once, one completion", flush=True)


def main(arguments=()):
    servers.isolate_environment()
    with servers.running("postgres") as server:
        (survive_crashes if "crashes" in arguments else throughput)(server)


if __name__ == "__main__":
    main(sys.argv[1:])
