import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from claimcheck import _telemetry as telemetry


class Recorded:
    def __init__(self):
        self.reader, self.exporter = InMemoryMetricReader(), InMemorySpanExporter()
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))

    def spans(self, name):
        return [s for s in self.exporter.get_finished_spans() if s.name == f"claimcheck.{name}"]

    def points(self, name, **labels):
        data = self.reader.get_metrics_data()
        scopes = data.resource_metrics[0].scope_metrics if data else []
        return [
            point
            for scope in scopes
            for metric in scope.metrics
            if metric.name == f"claimcheck.{name}"
            for point in metric.data.data_points
            if labels.items() <= dict(point.attributes).items()
        ]

    def total(self, name, **labels):
        return sum(point.value for point in self.points(name, **labels))


def forget_instruments():
    for cached in telemetry._tracer, telemetry._counter, telemetry._durations:
        cached.cache_clear()


@pytest.fixture
def recorded(monkeypatch):
    """The real SDK, for one test: global providers could never be taken back."""
    sdk = Recorded()
    monkeypatch.setattr(metrics, "get_meter", sdk.meters.get_meter)
    monkeypatch.setattr(trace, "get_tracer", sdk.tracers.get_tracer)
    forget_instruments()
    yield sdk
    forget_instruments()
