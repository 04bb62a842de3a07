import json
import time
from types import SimpleNamespace

import pytest

from claimcheck import PayloadMissing
from claimcheck.adapters import aws_lambda, current_delivery
from tests.support.stores import blob_key


def sqs_event(bodies, queue="orders"):
    common = {
        "eventSource": "aws:sqs",
        "eventSourceARN": f"arn:aws:sqs:us-east-1:123456789012:{queue}",
        "attributes": {"ApproximateReceiveCount": "2"},
    }
    records = [{"messageId": f"m{n}", "body": str(body), **common} for n, body in enumerate(bodies)]
    return {"Records": records}


def sns_event(body):
    return {"Records": [{"EventSource": "aws:sns", "Sns": {"Message": str(body)}}]}


def failed(reply):
    return [failure["itemIdentifier"] for failure in reply["batchItemFailures"]]


@pytest.fixture
def tickets(cc, store):
    """Four payloads, of which the second has lost its blob."""
    made = [cc.put([n]) for n in range(4)]
    store.delete([blob_key(made[1], 0)])
    return made


@pytest.fixture
def seen():
    return []


@pytest.fixture
def handle(seen):
    return lambda payload: seen.extend(payload)


def test_by_default_a_failure_fails_the_invocation(cc, tickets, handle, seen):
    with pytest.raises(aws_lambda.RecordsFailed, match="1 of 4"):
        aws_lambda.handler(cc)(handle)(sqs_event(tickets), None)
    assert seen == [0, 2, 3]


def test_failures_are_reported_by_record(cc, tickets, handle, seen):
    function = aws_lambda.handler(cc, report_failures=True)(handle)
    assert failed(function(sqs_event([*tickets, "garbage"]), None)) == ["m1", "m4"]
    assert seen == [0, 2, 3]


def test_fifo_stops_at_the_first_failure(cc, tickets, handle, seen):
    function = aws_lambda.handler(cc, report_failures=True)(handle)
    assert failed(function(sqs_event(tickets, "orders.fifo"), None)) == ["m1", "m2", "m3"]
    assert seen == [0]


def test_on_error_takes_a_bad_record_over(cc, tickets, handle, seen):
    bad = []

    def on_error(delivery, error):
        bad.append((delivery.message["messageId"], type(error)))

    function = aws_lambda.handler(cc, on_error=on_error)(handle)
    assert failed(function(sqs_event(tickets, "orders.fifo"), None)) == []
    assert (seen, bad) == ([0, 2, 3], [("m1", PayloadMissing)])


def test_sns_has_no_partial_reply(cc, tickets, handle, seen):
    function = aws_lambda.handler(cc, report_failures=True)(handle)
    function(sns_event(tickets[0]), None)
    with pytest.raises(aws_lambda.RecordsFailed):
        function(sns_event(tickets[1]), None)
    assert seen == [0]


def test_an_async_handler_sees_its_record_and_context(cc, tickets, seen):
    @aws_lambda.handler(cc, item_type=float, plain=json.loads)
    async def function(payload):
        items = [item async for item in payload]
        seen.append((repr(items), current_delivery().attempt, aws_lambda.current_context()))

    envelope = {"Type": "Notification", "TopicArn": "arn", "Message": str(tickets[2])}
    function(sqs_event([json.dumps(envelope), "[7]"]), "context")
    assert seen == [("[2.0]", 2, "context"), ("[7.0]", 2, "context")]


def test_records_that_would_outlast_the_timeout_are_not_started(cc, seen):
    @aws_lambda.handler(cc, report_failures=True)
    def function(payload):
        seen.extend(payload)
        time.sleep(0.2)

    context = SimpleNamespace(get_remaining_time_in_millis=lambda: 600)
    assert failed(function(sqs_event([cc.put([1]), cc.put([2])]), context)) == ["m1"]
    assert seen == [1]


def test_stopping_short_is_a_failure(cc):
    function = aws_lambda.handler(cc, report_failures=True)(lambda payload: next(iter(payload)))
    assert failed(function(sqs_event([cc.put([1, 2])]), None)) == ["m0"]


@pytest.mark.parametrize("event", [None, {}, {"Records": [{"eventSource": "aws:s3"}]}, []])
def test_another_trigger_is_refused(cc, event):
    with pytest.raises(ValueError, match="check the function"):
        aws_lambda.handler(cc)(list)(event, None)
