"""Deliver every page twice in random order, to workers that keep being killed."""

import multiprocessing
import os
import random
import signal
import time
from contextlib import closing
from multiprocessing.connection import wait
from pathlib import Path

from claimcheck import ClaimCheck, Ledger
from tests.ledger import databases

ITEMS_PER_BATCH, BATCHES_PER_PAGE = 5, 2


def die_once(marker):
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def consume(connection, payload, folder, pause):
    """Each batch is two statements with a pause between, so that a kill can split them."""

    def apply(batch):
        connection.execute(databases.insert_lines(batch[:2]))
        time.sleep(pause)
        connection.execute(databases.insert_lines(batch[2:]))

    def complete():
        connection.execute(databases.INSERT_COMPLETION)
        die_once(f"{folder}/died-completing")

    Ledger(connection, "orders").process(payload, apply, complete)


def doubled_pages(folder, count, rng):
    with ClaimCheck(f"{folder}/store", batch_size=ITEMS_PER_BATCH, lifecycle=False) as cc:
        ticket = cc.put(range(count * BATCHES_PER_PAGE * ITEMS_PER_BATCH))
        return ticket, rng.sample(cc.pages(ticket, BATCHES_PER_PAGE) * 2, count * 2)


def assert_exactly_once(url, ticket):
    assert databases.lines_in(url) == list(range(ticket.count))
    assert databases.completions_in(url) == [ticket.count]


def _work(pipe, url, folder):
    with ClaimCheck(f"{folder}/store") as cc, closing(databases.connect(url)) as connection:
        while True:
            pipe.send("ready")  # also the ack of the page before
            consume(connection, cc.open(pipe.recv()), folder, 0.002)


class _Worker:
    def __init__(self, context, url, folder):
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(theirs, url, folder), daemon=True)
        self.process.start()
        theirs.close()
        self.page = None

    def kill(self):
        self.process.kill()
        self.process.join()


def run(url, folder, pages, kills, seed=1):
    """Plays the broker: a page without an ack goes back. Gives the number of kills in mid-page."""
    rng, context = random.Random(seed), multiprocessing.get_context("fork")
    ticket, queue = doubled_pages(folder, pages, rng)
    workers = {worker.pipe: worker for worker in (_Worker(context, url, folder) for _ in range(4))}
    killed, idle = 0, []
    try:
        while queue or any(worker.page for worker in workers.values()):
            for pipe in wait(list(workers)):
                try:
                    pipe.recv()
                    workers[pipe].page = None
                    idle.append(workers[pipe])
                except (EOFError, ConnectionResetError):
                    dead = workers.pop(pipe)
                    dead.process.join()
                    assert dead.process.exitcode == -signal.SIGKILL
                    if dead.page:
                        killed += 1
                        queue.insert(rng.randrange(len(queue) + 1), dead.page)
                    fresh = _Worker(context, url, folder)
                    workers[fresh.pipe] = fresh
            while queue and idle:
                worker = idle.pop()
                if worker.process.is_alive():
                    worker.page = queue.pop()
                    worker.pipe.send(str(worker.page))
                    if rng.random() * (len(queue) + 1) < 2 * (kills - killed):
                        time.sleep(rng.uniform(0, 0.015))
                        worker.kill()
    finally:
        for worker in workers.values():
            worker.kill()
    assert_exactly_once(url, ticket)
    return killed
