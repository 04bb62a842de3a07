"""What the guards cost for each message, and what telemetry costs for each put and read."""

import json
import logging
import timeit
from functools import partial
from typing import Annotated

from pydantic import TypeAdapter

from claimcheck import ClaimCheck
from claimcheck._telemetry import Operation
from claimcheck.guards import Truncate, route, watch


def microseconds(work):
    number = max(1, int(0.05 / timeit.timeit(work, number=1)))
    return min(timeit.repeat(work, number=number, repeat=5)) / number * 1e6


def telemetry(cc, state):
    def operations():
        with Operation("put"), Operation("read"):
            pass

    def round_trip():
        return list(cc.open(str(cc.put([1, 2, 3]))))

    round_trip()
    own, whole = microseconds(operations), microseconds(round_trip)
    print(f"telemetry, {state:26} {own:6.1f} µs of a round trip of {whole:.0f} µs")


def guards(cc):
    watched = watch(id, limit=262_144)
    for lines in 3, 100_000:
        message = {"lines": [{"line": n, "sku": f"SKU-{n}", "price": 1.5} for n in range(lines)]}
        dumps = microseconds(partial(json.dumps, message))
        for form, given in ("objects", message), ("JSON text", json.dumps(message)):
            cost = microseconds(partial(watched, given))
            print(f"watch, {lines:7,} lines as {form:9} {cost:9,.1f} µs, {cost / dumps:.1f}x dumps")
    send = partial(route(small=id, large=id, over_items=1_000), str(cc.put(range(100_000))))
    print(f"route {microseconds(send):.1f} µs")
    validate = TypeAdapter(Annotated[str, Truncate(100, "bytes")]).validate_python
    print(f"Truncate {microseconds(partial(validate, '箱' * 200)):.1f} µs")


def main():
    logging.disable()
    cc = ClaimCheck("memory://")
    guards(cc)
    telemetry(cc, "not imported")

    from opentelemetry import metrics, trace

    telemetry(cc, "imported, with no provider")

    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider

    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    trace.set_tracer_provider(TracerProvider())
    telemetry(cc, "recording through the SDK")


if __name__ == "__main__":
    main()
