"""What follows a failure, with each delivery made by hand or by a stub broker."""

import asyncio

import celery
import dramatiq
import kombu
import pytest
from celery.exceptions import Reject, Retry
from dramatiq.brokers.stub import StubBroker

from claimcheck import (
    ClaimCheck,
    ClaimCheckError,
    Encryption,
    InvalidItem,
    InvalidTicket,
    StoreMisconfigured,
)
from claimcheck.adapters.celery import StoppedShort, payload_task
from claimcheck.adapters.dramatiq import payload_actor
from claimcheck.mapping import MapFailed


def unavailable(_):
    raise StoreMisconfigured("denied")  # retryable, with no retries inside the read to wait for


class Queue:
    """One Celery task, and the messages that it publishes."""

    def __init__(self, cc, function, lines, **options):
        app, self.runs = celery.Celery(broker="memory://", set_as_current=False), 0
        self.waiting = [([lines], {"task_id": "task-7"})]
        app.send_task = lambda name, args, kwargs, **sent: self.waiting.append((args, sent))

        def counted(lines):
            self.runs += 1
            return function(lines)

        self.task = payload_task(cc, app, "lines", shared=False, **options)(counted)

    def deliver(self, exchange="", redelivered=False, **headers):
        args, sent = self.waiting.pop(0)
        self.task.push_request(
            id=sent["task_id"],
            args=args,
            kwargs={},
            called_directly=False,
            retries=sent.get("retries", 0),
            headers=(sent.get("headers") or {}) | headers,
            delivery_info={
                "exchange": exchange,
                "routing_key": "orders",
                "redelivered": redelivered,
            },
        )
        try:
            return self.task(*args)
        except Exception as error:
            return error
        finally:
            self.task.pop_request()

    def outcomes(self, deliveries):
        return {type(self.deliver()) for _ in range(deliveries)}


def test_a_task_that_returns_early_fails_once(cc):
    queue = Queue(cc, any, str(cc.put(range(25))))
    assert (queue.outcomes(1), queue.waiting) == ({StoppedShort}, [])


def test_an_async_task_does_not_succeed_unrun(cc):
    queue = Queue(cc, asyncio.sleep, str(cc.put(range(25))))
    assert (queue.outcomes(1), queue.waiting) == ({TypeError}, [])


def test_an_outage_of_any_length_runs_the_function_once_more(cc, store):
    queue = Queue(cc, sum, str(cc.put(range(25))), max_retries=0)
    store.before.update(dict.fromkeys(["get", "size", "entries"], unavailable))
    assert queue.outcomes(30) == {Retry}
    [(_, sent)] = queue.waiting
    assert (sent["retries"], 450 <= sent["countdown"] <= 600) == (0, True)
    store.before.clear()
    assert (queue.deliver(), queue.runs) == (300, 2)


def test_the_first_delay_is_a_whole_second_and_the_callers_headers_stay(cc, store):
    queue = Queue(cc, sum, str(cc.put(range(25))))
    store.before["get"] = unavailable
    queue.deliver(tenant="a")
    [(_, sent)] = queue.waiting
    assert (sent["countdown"], sent["headers"]["tenant"]) == (1, "a")


def test_a_message_that_cannot_be_sent_again_is_given_back(cc, store, monkeypatch):
    queue = Queue(cc, sum, str(cc.put([1])))
    store.before["get"] = unavailable
    queue.task.app.send_task = lambda *_, **__: 1 / 0
    monkeypatch.setattr("time.sleep", lambda _: None)
    outcome = queue.deliver()
    assert isinstance(outcome, Reject) and outcome.requeue


def test_a_copy_never_goes_to_several_queues(cc):
    def failing(kind):
        queue = Queue(cc, sum, "no ticket")
        exchange = kombu.Exchange("events", kind)
        queue.task.app.conf.task_queues = [kombu.Queue("mine", exchange, "#")]
        return type(queue.deliver("events")), [sent for _, sent in queue.waiting]

    outcome, [sent] = failing("topic")
    assert (outcome, sent["exchange"], sent["routing_key"]) == (Retry, "", "mine")
    assert failing("fanout") == (InvalidTicket, [])


def test_a_poison_message_stays_but_runs_the_function_once(cc):
    queue = Queue(cc, sum, str(cc.put([*range(24), "x"])), item_type=int)
    assert (queue.outcomes(5), queue.runs, len(queue.waiting)) == ({Retry}, 1, 1)


def test_an_error_that_is_not_the_payloads_fails_once(cc):
    queue = Queue(cc, lambda lines: cc.put([object()]), str(cc.put(range(25))))
    assert (queue.outcomes(1), queue.waiting) == ({InvalidItem}, [])


def test_a_function_that_always_fails_on_a_sound_payload_is_given_up(cc):
    queue = Queue(cc, unavailable, str(cc.put(range(25))))
    assert queue.outcomes(19) == {Retry}
    assert (queue.outcomes(1), queue.waiting) == ({StoreMisconfigured}, [])


def test_a_task_that_kills_each_worker_is_given_up(cc):
    errors = []
    queue = Queue(cc, sum, str(cc.put(range(25))), on_error=lambda error, _: errors.append(error))
    for _ in range(19):
        assert type(queue.deliver(redelivered=True)) is Retry
        assert queue.waiting[0][1]["countdown"] == 1
    assert type(queue.deliver(redelivered=True)) is ClaimCheckError
    assert (len(errors), queue.waiting, queue.runs) == (1, [], 0)


def test_a_task_that_retries_itself_outlasts_any_number_of_restarts(cc):
    def poll(_):
        raise queue.task.retry()

    queue = Queue(cc, poll, str(cc.put(range(25))), max_retries=None)
    for _ in range(25):
        assert [type(queue.deliver(redelivered=lost)) for lost in (True, False)] == [Retry] * 2
    assert queue.runs == 25


def test_a_redelivered_task_runs_if_the_broker_takes_no_copy(cc):
    queue = Queue(cc, sum, str(cc.put(range(25))))
    queue.task.app.send_task = lambda *_, **__: 1 / 0
    assert queue.deliver(redelivered=True) == 300


def test_a_result_that_cannot_be_stored_yet_is_tried_again(cc, store):
    queue = Queue(cc, list, str(cc.put(range(25))), returns_payload=True)
    store.before["put"] = unavailable
    assert queue.outcomes(1) == {Retry}
    store.before.clear()
    assert list(cc.open(queue.deliver())) == list(range(25))


def test_a_read_error_that_the_task_wraps_is_still_an_outage(cc, store):
    def wraps(lines):
        try:
            return sum(lines)
        except Exception:
            raise RuntimeError from None

    queue = Queue(cc, wraps, str(cc.put(range(25))))
    store.before["get"] = unavailable
    assert queue.outcomes(1) == {Retry}


def test_a_plain_list_from_the_queue_is_refused_under_encryption(store):
    cc, errors = ClaimCheck(store, encryption=Encryption({"a": bytes(32)})), []
    queue = Queue(cc, sum, [1, 2], on_error=lambda error, _: errors.append(error))
    assert (queue.outcomes(1), queue.runs, len(errors)) == ({InvalidTicket}, 0, 1)


def fields_of(caplog):
    records = [record for record in caplog.records if record.name == "claimcheck.adapters"]
    return [(r.queue, r.message_id, r.payload_id, r.attempt) for r in records], records


@pytest.mark.parametrize("details", [False, True])
def test_celery_logs_name_the_delivery(cc, store, caplog, details):
    ticket = cc.put(["secret"])
    queue = Queue(cc, lambda lines: int(*lines), str(ticket), log_details=details)
    store.before["get"] = unavailable
    queue.deliver()
    store.before.clear()
    queue.deliver()
    fields, records = fields_of(caplog)
    assert fields == [("orders", "task-7", ticket.id, attempt) for attempt in (1, 2)]
    assert ("secret" in records[1].getMessage(), bool(records[1].exc_info)) == (details, details)


def run_actor(cc, function, ticket):
    broker, runs = StubBroker(), []

    @payload_actor(cc, broker, "lines", max_retries=2, min_backoff=1, max_backoff=1)
    def counted(lines):
        runs.append(1)
        function(lines)

    message = counted.send(ticket)
    worker = dramatiq.Worker(broker, worker_timeout=10, worker_threads=1)
    worker.start()
    try:
        broker.join("default", timeout=60_000, fail_fast=False)
    finally:
        worker.stop()
    assert len(broker.dead_letters) == 1
    return len(runs), message


@pytest.mark.parametrize(("cause", "runs"), [(InvalidItem("bad"), 1), (OSError(), 3)])
def test_dramatiq_retries_by_retryable(cc, caplog, cause, runs):
    def fail(_):
        raise MapFailed("a call failed", errors={0: cause})

    ticket = cc.put(range(25))
    seen, message = run_actor(cc, fail, ticket)
    assert seen == runs
    expected = [("default", message.message_id, ticket.id, n + 1) for n in range(runs)]
    assert fields_of(caplog)[0] == expected


def test_an_actor_that_returns_early_fails_once(cc):
    assert run_actor(cc, any, cc.put(range(25)))[0] == 1


def test_dramatiqs_own_log_shows_no_ticket(store, caplog):
    cc = ClaimCheck(store)
    caplog.set_level("DEBUG", "dramatiq")
    run_actor(cc, lambda _: 1 / 0, ticket := cc.put(["secret"]))
    assert "Failed to process message counted('<payload>')" in caplog.text
    assert ticket.data is not None and '"data"' in str(ticket) and '"data"' not in caplog.text
