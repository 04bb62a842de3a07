import asyncio
import json
import subprocess
import sys
import types

import pytest
from opentelemetry.trace import StatusCode

from claimcheck import ClaimCheck, PayloadMissing
from claimcheck._telemetry import size_class
from tests.support.stores import blob_key

ROUND_TRIP = """
from claimcheck import ClaimCheck
cc = ClaimCheck("memory://")
ticket = cc.put([1, 2])
assert list(cc.open(ticket)) == [1, 2]
"""


def python(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True)


def test_a_read_links_to_its_put_and_each_stays_in_its_own_trace(recorded, cc):
    tracer = recorded.tracers.get_tracer("application")
    with tracer.start_as_current_span("request") as request:
        message = str(cc.put(range(25)))
    with tracer.start_as_current_span("delivery") as delivery:
        list(cc.open(message))
    [put], [read] = recorded.spans("put"), recorded.spans("read")
    assert (put.parent, read.parent) == (request.context, delivery.context)
    assert [link.context[:2] for link in read.links] == [put.context[:2]]
    assert put.attributes == read.attributes
    assert read.attributes["claimcheck.payload_id"] == cc.ticket(message).id


def test_async_calls_pages_and_renewals_are_linked_too(recorded, cc):
    async def main():
        page = cc.pages(cc.renew(await cc.aput(range(25)), "90d"))[2]
        return [item async for item in cc.open(str(page))]

    assert asyncio.run(main()) == [20, 21, 22, 23, 24]
    [put], [read] = recorded.spans("put"), recorded.spans("read")
    assert read.links[0].context.span_id == put.context.span_id
    assert (read.attributes["claimcheck.page"], read.attributes["claimcheck.items"]) == (2, 5)


@pytest.mark.parametrize("inline", [True, False])
def test_a_replay_in_another_trace_gives_the_same_ticket(recorded, store, inline):
    cc = ClaimCheck(store, inline=inline)
    first, second = (cc.put(range(25), idempotency_key="key") for _ in range(2))
    assert first.trace
    assert str(first) == str(second)
    assert len({span.context.trace_id for span in recorded.spans("put")}) == 2


@pytest.mark.parametrize("trace", ["", "junk", "00-" + "0" * 32 + "-" + "0" * 16 + "-01"])
def test_a_damaged_trace_costs_only_the_link(recorded, cc, trace):
    message = json.dumps(json.loads(str(cc.put([1]))) | {"trace": trace})
    assert list(cc.open(message)) == [1]
    assert not recorded.spans("read")[0].links


def test_big_payloads_are_counted_apart_from_small_ones(recorded, store):
    cc = ClaimCheck(store)
    tickets = {"small": cc.put(range(3)), "medium": cc.put(["x" * 100] * 6_000)}
    for size, ticket in tickets.items():
        list(cc.open(ticket))
        for operation in "put", "read":
            labels = {"operation": operation, "size_class": size}
            assert recorded.total("payloads", outcome="ok", **labels) == 1
            assert recorded.total("items", **labels) == ticket.count
            assert recorded.total("data", **labels) == ticket.raw_bytes
            [duration] = recorded.points("duration", **labels)
            assert (duration.count, duration.explicit_bounds[0]) == (1, 0.001)


def test_the_edges_of_the_size_classes():
    sizes = [edge + step for edge in (64 << 10, 8 << 20, 256 << 20) for step in (0, 1)]
    assert list(map(size_class, sizes)) == ["small", "medium", "medium", "large", "large", "huge"]


def test_a_body_has_bytes_but_no_items(recorded, cc):
    cc.restore(cc.offload(b"x" * 500))
    assert (recorded.total("data"), recorded.total("items")) == (1_000, 0)


def test_a_failure_is_named_by_its_type_alone(recorded, cc):
    def items():
        yield 1
        raise KeyError("card 4111-x")

    with pytest.raises(KeyError):
        cc.put(items())
    [span] = recorded.spans("put")
    assert span.status.status_code is StatusCode.ERROR
    assert "4111-x" not in span.to_json()
    assert recorded.total("payloads", outcome="KeyError") == 1


def test_a_missing_blob_is_counted_with_what_was_read_before(recorded, cc, store):
    ticket = cc.put(range(25))
    store.delete([blob_key(ticket, 1)])
    with pytest.raises(PayloadMissing):
        list(cc.open(ticket))
    assert recorded.total("payloads", operation="read", outcome="PayloadMissing") == 1
    assert recorded.total("items", operation="read") == 10


def test_a_missing_index_is_counted_as_a_failed_read(recorded, store):
    cc = ClaimCheck(store, batch_size=1, max_message_bytes=1_000)
    ticket = cc.put(range(50))
    store.delete([f"{ticket.folder}/index"])
    with pytest.raises(PayloadMissing):
        list(cc.open(ticket))
    assert recorded.total("payloads", operation="read", outcome="PayloadMissing") == 1


def test_an_abandoned_read_is_stopped_and_no_error(recorded, cc):
    batches = cc.open(cc.put(range(25))).batches()
    next(batches)
    batches.close()
    assert recorded.spans("read")[0].status.is_ok
    assert recorded.total("payloads", operation="read", outcome="stopped") == 1


def test_unused_it_imports_nothing_and_adds_nothing_to_the_ticket():
    check = "import sys; print(ticket.trace, 'opentelemetry' in sys.modules)"
    assert python(ROUND_TRIP + check) == "None False\n"


def test_providers_that_are_set_after_the_first_put_are_used():
    program = f"""
from opentelemetry import metrics, trace
{ROUND_TRIP}
assert ticket.trace is None
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
trace.set_tracer_provider(TracerProvider())
assert cc.put([1]).trace
[scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
print(*sorted(metric.name for metric in scope.metrics))
"""
    names = [f"claimcheck.{name}" for name in ("data", "duration", "items", "payloads")]
    assert python(program).split() == names


def test_an_api_from_before_bucket_advice_works(recorded, cc, monkeypatch):
    meter = recorded.meters.get_meter("claimcheck")
    create = meter.create_histogram
    monkeypatch.setattr(meter, "create_histogram", lambda name, unit="": create(name, unit))
    cc.put([1])
    assert recorded.points("duration")[0].count == 1


def test_an_api_that_another_thread_is_still_importing_is_left_alone(recorded, cc, monkeypatch):
    for name in "opentelemetry.trace", "opentelemetry.metrics":
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    assert cc.put([1]).trace is None
