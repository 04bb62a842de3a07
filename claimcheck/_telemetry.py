"""Spans and metrics through the OpenTelemetry API, if the application has imported it."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ._format.ticket import Ticket
from ._limits import MIB

_SIZE_CLASSES = (("small", 64 * 1024), ("medium", 8 * MIB), ("large", 256 * MIB))
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
_ENTRY_POINTS = {"trace": "get_tracer", "metrics": "get_meter"}
_TRACEPARENT = re.compile(r"00-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})")


def size_class(raw_bytes: int) -> str:
    return next((name for name, most in _SIZE_CLASSES if raw_bytes <= most), "huge")


def _api(name: str) -> Any:
    """An application that has set a provider has imported its API; we never need to."""
    module = sys.modules.get(f"opentelemetry.{name}")
    return module if hasattr(module, _ENTRY_POINTS[name]) else None  # not while it is loading


@cache
def _tracer() -> Any:
    return _api("trace").get_tracer("claimcheck")


@cache
def _counter(name: str, unit: str) -> Any:
    return _api("metrics").get_meter("claimcheck").create_counter(f"claimcheck.{name}", unit)


@cache
def _durations() -> Any:
    meter = _api("metrics").get_meter("claimcheck")
    try:
        return meter.create_histogram(
            "claimcheck.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
    except TypeError:  # another package may have brought in an API too old for bucket advice
        return meter.create_histogram("claimcheck.duration", "s")


def count(name: str, amount: int = 1, unit: str = "", **labels: str) -> None:
    """Add to the counter `claimcheck.<name>`."""
    if _api("metrics"):
        _counter(name, unit).add(amount, labels)


class Operation:
    """One put or read. A read links to the put that `trace` names."""

    def __init__(self, name: str, trace: str | None = None) -> None:
        self.trace: str | None = None
        self.ticket: Ticket | None = None
        self.items = self.raw_bytes = 0
        self._name = name
        self._start = time.perf_counter()
        self._span = self._start_span(api, trace) if (api := _api("trace")) else None

    def _start_span(self, api: Any, trace: str | None) -> Any:
        links = []
        if trace and (match := _TRACEPARENT.fullmatch(trace)):
            trace_id, span_id, flags = (int(part, 16) for part in match.groups())
            links.append(api.Link(api.SpanContext(trace_id, span_id, True, api.TraceFlags(flags))))
        span = _tracer().start_span(f"claimcheck.{self._name}", links=links)
        if not span.is_recording():
            return None
        own = span.get_span_context()
        self.trace = f"00-{own.trace_id:032x}-{own.span_id:016x}-{own.trace_flags:02x}"
        return span

    def __enter__(self) -> Operation:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._span is None and not _api("metrics"):
            return
        failed = kind is not None and issubclass(kind, Exception)
        outcome = "ok" if kind is None else kind.__name__ if failed else "stopped"
        ticket = self.ticket
        size = size_class(ticket.raw_bytes if ticket else self.raw_bytes)
        items = self.items if ticket is None or ticket.kind == "items" else 0
        if self._span is not None:
            facts = {
                "items": items,
                "bytes": self.raw_bytes,
                "size_class": size,
                "outcome": outcome,
            }
            facts |= {"payload_id": ticket.id, "page": ticket.page} if ticket else {}
            self._span.set_attributes({f"claimcheck.{k}": v for k, v in facts.items()})
            if failed:  # the type only: the text of a caller's error may quote data
                self._span.set_status(_api("trace").StatusCode.ERROR, outcome)
            self._span.end()
        if _api("metrics"):
            labels = {"operation": self._name, "size_class": size}
            count("payloads", 1, "", outcome=outcome, **labels)
            count("items", items, "", **labels)
            count("data", self.raw_bytes, "By", **labels)
            _durations().record(time.perf_counter() - self._start, labels)


@contextmanager
def failures(name: str, ticket: Ticket | None = None) -> Iterator[None]:
    """For a step that comes before an operation: if it fails, so has the operation."""
    try:
        yield
    except Exception:
        with Operation(name, ticket.trace if ticket else None) as operation:
            operation.ticket = ticket
            raise
