"""Timed waits end. Before Python 3.13, those of `queue.SimpleQueue` sometimes do not."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from claimcheck._messaging.calls import finish
from claimcheck._messaging.workers import ThreadWorkers
from claimcheck._runtime import task
from claimcheck._runtime.task import Mailbox, Task
from tests.support.signals import slow_signal


def test_a_wait_for_a_task_ends_although_a_signal_handler_outlasts_it():
    work = Task(lambda: None)
    with slow_signal(rescue=work.settle):
        assert not work.wait(0.2)


def test_a_wait_for_handlers_ends_although_a_signal_handler_outlasts_it():
    workers, release = ThreadWorkers(), threading.Event()

    async def handle():
        release.wait()

    async def job():
        await workers.run(handle)

    workers.start(job())
    with slow_signal(rescue=release.set):
        for _ in range(3):
            finish(workers.wait())
    assert workers.jobs == 1
    release.set()
    finish(workers.close())


def test_each_message_wakes_a_thread_without_its_having_to_poll(monkeypatch):
    monkeypatch.setattr(task, "_SIGNAL_SECONDS", 30)
    mailbox = Mailbox()
    with ThreadPoolExecutor(8) as threads:
        for _ in range(200):
            takers = [threads.submit(mailbox.take, 30) for _ in range(8)]
            time.sleep(0.001)
            for number in range(8):
                mailbox.put(number)
            assert sorted(taker.result(10) for taker in takers) == list(range(8))
