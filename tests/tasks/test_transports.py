"""Celery on quorum queues, and on moto's mock of SQS."""

import uuid
from contextlib import closing, contextmanager

import pika
import pytest

from tests.support import servers
from tests.support.servers import wait_until
from tests.tasks import apps
from tests.tasks.test_workers import WHOLE, dead_letters, lines
from tests.tasks.workers import Site

pytestmark = pytest.mark.slow


@contextmanager
def working(site):
    with closing(site), site.worker(processes=1):
        site.send("ready", [])
        site.wait_for("ready")
        yield site


@contextmanager
def outage(site):
    root = site.cc.store.root
    away = root.rename(root.with_name("away"))
    try:
        yield
    finally:
        away.rename(root)


@pytest.fixture(scope="module", params=["direct", "topic"])
def quorum(request, rabbitmq_url, tmp_path_factory):
    """A message is dropped at its second requeue, and the worker holds one at a time."""
    folder = tmp_path_factory.mktemp("quorum")
    with working(Site("celery", rabbitmq_url, folder, request.param)) as site:
        yield site


def test_an_outage_spends_no_delivery_of_a_quorum_queue(quorum):
    ticket = quorum.cc.put(lines())
    with outage(quorum):
        quorum.send("outage", ticket)
        wait_until(lambda: len(quorum.failures(ticket.id)) >= 2)
    assert quorum.wait_for("outage") == [WHOLE]
    assert all("is tried again" in line for line in quorum.failures(ticket.id))


def test_the_dead_letter_exchange_is_known_after_a_delayed_delivery(quorum):
    with pika.BlockingConnection(pika.URLParameters(quorum.url)) as connection:
        connection.channel().queue_declare(f"{quorum.queue}.dead", durable=True)
    ticket = quorum.cc.put(lines())
    quorum.cc.delete(ticket)
    quorum.task.apply_async(("dead", ticket), queue=f"{quorum.queue}.guarded", countdown=1)
    assert wait_until(lambda: dead_letters(quorum, "dead")) == [["dead", str(ticket)]]


def test_waiting_tasks_do_not_use_up_the_prefetch(quorum):
    late = {"claimcheck_attempts": 20}  # so that each waits for minutes
    bad = [quorum.app.send_task("save", ["bad", "no ticket"], headers=late) for _ in range(3)]
    wait_until(lambda: all(quorum.failures(task.id) for task in bad), seconds=30)
    quorum.send("good", lines())
    assert quorum.wait_for("good") == [WHOLE]


@pytest.fixture(scope="module", params=["", ".fifo"])
def sqs(request, moto_url, tmp_path_factory):
    """On a queue that exists already, with a visibility timeout that Celery does not know."""
    queue = f"q{uuid.uuid4().hex}{request.param}"
    attributes = {"VisibilityTimeout": str(apps.LEASE_SECONDS)}
    attributes |= {"FifoQueue": "true"} if request.param else {}
    servers.aws_client("sqs", moto_url).create_queue(QueueName=queue, Attributes=attributes)
    url = moto_url.replace("http://", f"sqs://{servers.ACCESS_KEY}:{servers.SECRET_KEY}@")
    with working(Site("celery", url, tmp_path_factory.mktemp("sqs"), queue=queue)) as site:
        yield site


def test_on_sqs_neither_a_waiting_task_nor_a_slow_one_multiplies(sqs):
    bad = sqs.app.send_task("save", ["bad", "no ticket"], headers={"claimcheck_attempts": 3})
    wait_until(lambda: sqs.failures(bad.id))
    sqs.send("slow", lines(), "dawdle")
    assert sqs.wait_for("slow") == [WHOLE]
    wait_until(lambda: len(sqs.failures(bad.id)) >= 2)  # after four visibility timeouts
    sqs.send("after", lines())  # any copy is ahead of this one
    sqs.wait_for("after")
    attempts = [line.partition("attempt")[2] for line in sqs.failures(bad.id)]
    assert len(attempts) == len(set(attempts))
    assert len(sqs.events("slow.began")) == 1
