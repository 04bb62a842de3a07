"""Deliver every page twice in random order, to workers that keep being killed."""

import multiprocessing
import os
import random
import signal
import threading
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from pathlib import Path
from uuid import uuid4

from claimcheck import ClaimCheck, Ledger
from tests.ledger import databases
from tests.ledger.consumers import open_consumer

ITEMS_PER_BATCH, BATCHES_PER_PAGE, PAUSE = 5, 2, 0.004


def kills_in(folder):
    return len(list(Path(folder).glob("killed-*")))


def _die(folder, name):
    """`kill -9`, unless a process has died under this name before."""
    with suppress(FileExistsError):
        Path(folder, f"killed-{name}").touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)


def consume(connection, payload, folder, kills):
    _consume(Ledger(connection, "orders"), connection.execute, payload, folder, kills)


def _consume(ledger, execute, payload, folder, kills):
    """Until `kills` are reached, two pages in three die at a random time after they begin to write.

    A batch is two statements with a pause between, and the first completion dies before its commit.
    """
    fuse = threading.Timer(random.SystemRandom().uniform(0, 4 * PAUSE), _die, [folder, uuid4()])
    doomed = payload.ticket.page % 3 and kills_in(folder) < kills

    def apply(batch):
        if doomed and fuse.ident is None:
            fuse.start()
        execute(databases.insert_lines(batch[:2]))
        time.sleep(PAUSE)
        execute(databases.insert_lines(batch[2:]))

    def complete():
        execute(databases.INSERT_COMPLETION)
        _die(folder, "completing")

    ledger.process(payload, apply, complete)
    if fuse.is_alive():
        fuse.join()  # dies after the last commit, but before the ack


def doubled_pages(folder, count, rng):
    with ClaimCheck(f"{folder}/store", batch_size=ITEMS_PER_BATCH, lifecycle=False) as cc:
        ticket = cc.put(range(count * BATCHES_PER_PAGE * ITEMS_PER_BATCH))
        return ticket, rng.sample(cc.pages(ticket, BATCHES_PER_PAGE) * 2, count * 2)


def assert_exactly_once(url, ticket):
    assert databases.lines_in(url) == list(range(ticket.count))
    assert databases.completions_in(url) == [ticket.count]


def _work(pipe, kind, url, folder, kills):
    with ClaimCheck(f"{folder}/store") as cc, ExitStack() as stack:
        app = open_consumer(url, kind, stack)
        while True:
            pipe.send("ready")  # also the ack of the page before
            _consume(app.ledger, app.execute, cc.open(pipe.recv()), folder, kills)


def run(kind, url, folder, pages, kills):
    """Plays the broker: a page without an ack goes back. Gives the number of kills."""
    rng, context = random.Random(1), multiprocessing.get_context("fork")
    ticket, queue = doubled_pages(folder, pages, rng)
    workers, held, idle = {}, {}, []
    try:
        while queue or held:
            while len(workers) < 4:
                ours, theirs = context.Pipe()
                workers[ours] = context.Process(
                    target=_work, args=(theirs, kind, url, folder, kills)
                )
                workers[ours].start()
                theirs.close()
            for pipe in wait(list(workers)):
                page = held.pop(pipe, None)
                try:
                    pipe.recv()
                    idle.append(pipe)
                except EOFError:
                    dead = workers.pop(pipe)
                    dead.join()
                    assert dead.exitcode == -signal.SIGKILL
                    queue.insert(rng.randrange(len(queue) + 1), page)
            while queue and idle:
                pipe = idle.pop()
                held[pipe] = queue.pop()
                pipe.send(str(held[pipe]))
    finally:
        for worker in workers.values():
            worker.kill()
            worker.join()
    assert_exactly_once(url, ticket)
    return kills_in(folder)
