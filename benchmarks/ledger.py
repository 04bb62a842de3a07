"""The ledger on real databases: `python -m benchmarks.ledger [overhead | crashes]`.

By default, pages of one parent on PostgreSQL, against locking the parent's row.
`overhead` times each kind of connection beside the same inserts without the ledger.
`crashes` kills workers on each kind, and checks every row.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from statistics import median
from uuid import uuid4

from django.db.transaction import atomic

from benchmarks.report import table
from claimcheck import ClaimCheck, Ledger
from tests.ledger import crashes, databases
from tests.ledger.consumers import KINDS, Consumer, open_consumer
from tests.support import servers
from tests.tasks import crashes as celery_crashes

PAGES, FEW_PAGES, ITEMS_PER_PAGE, WAIT, WORKERS = 20_000, 2_000, 10, 0.005, 12
KILLS = 30
SIZES = {10: 40, 2_000: 11, 50_000: 5}
"""Items in a payload, and how many such payloads are timed."""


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


class Ways:
    """Three ways to insert a payload, with one transaction for each batch."""

    def __init__(self, app):
        self._app, connection = app, app.connection
        self._ledger = Ledger(connection, "orders")
        if app.style == "django":
            self._block = partial(atomic, connection.alias)
        elif app.url.startswith("sqlite") and app.style == "driver":
            self._block = lambda: connection
        else:
            self._block = getattr(connection, "begin", None) or connection.transaction

    def _apply(self, batch):
        return Consumer.execute(self._app, databases.insert_lines(batch))

    def _mark(self):
        return Consumer.execute(self._app, f"INSERT INTO seen VALUES ('{uuid4().hex}')")

    def plain(self, payload, marks=False):
        for batch in payload.batches():
            with self._block():
                if marks:
                    self._mark()
                self._apply(batch)

    async def aplain(self, payload, marks=False):
        async for batch in payload.abatches():
            async with self._block():
                if marks:
                    await self._mark()
                await self._apply(batch)

    def all(self):
        """Plain; the floor, which adds one insert of a unique key; and the ledger."""
        is_async = "async" in self._app.style
        plain = self.aplain if is_async else self.plain
        process = self._ledger.aprocess if is_async else self._ledger.process
        ways = [plain, partial(plain, marks=True), partial(process, apply=self._apply)]
        return [lambda p, way=way: self._app.wait(way(p)) for way in ways] if is_async else ways


def overhead(new_database, folder):
    rows = []
    with ClaimCheck(f"{folder}/store", lifecycle=False) as cc:
        tickets = {size: [cc.put(range(size)) for _ in range(n)] for size, n in SIZES.items()}
        for kind in (kind for kind in KINDS if "autocommit" not in kind):
            rows.append([kind])
            with ExitStack() as stack:
                url = new_database(kind)
                databases.query(url, "CREATE TABLE seen (id CHAR(32) PRIMARY KEY)")
                ways = Ways(open_consumer(url, kind, stack)).all()
                for size in SIZES:
                    turns = [[timed(way, cc.open(t)) for way in ways] for t in tickets[size]]
                    plain, floor, ledger = map(median, zip(*turns, strict=True))
                    rows[-1] += [
                        f"{plain * 1e3:.2f}",
                        f"{floor / plain:.2f}x",
                        f"{ledger / plain:.2f}x",
                    ]
                [[count]] = databases.query(url, "SELECT count(*) FROM lines")
                assert count == 3 * sum(size * n for size, n in SIZES.items())
    headings = [name for size in SIZES for name in (f"{size:,} items, ms", "Floor", "Ledger")]
    table(["Connection", *headings], *rows)


def timed(way, payload):
    began = time.perf_counter()
    way(payload)
    return time.perf_counter() - began


def survive_crashes(new_database, folder):
    def report(name, run, kind):
        killed = run(new_database(kind), tempfile.mkdtemp(dir=folder), 2 * KILLS, KILLS)
        assert killed >= KILLS
        print(f"{name}: {killed} kills, each row once, one completion", flush=True)

    for kind in KINDS:
        report(kind, partial(crashes.run, kind), kind)
    with servers.running("rabbitmq") as broker:
        report("Celery on RabbitMQ", partial(celery_crashes.run, broker), "postgres")


def main(arguments=()):
    servers.isolate_environment()
    with servers.running("postgres") as postgres:
        if not arguments:
            return throughput(postgres)
        mode = {"overhead": overhead, "crashes": survive_crashes}[arguments[0]]
        with servers.running("mariadb") as mariadb, tempfile.TemporaryDirectory() as folder:
            makers = {
                "sqlite": partial(databases.new_sqlite, folder),
                "postgres": partial(databases.new_postgres, postgres),
                "mysql": partial(databases.new_mysql, mariadb),
            }
            mode(lambda kind: makers[kind.split("-")[0]](), folder)


if __name__ == "__main__":
    main(sys.argv[1:])
