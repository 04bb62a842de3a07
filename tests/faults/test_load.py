"""Small slices of `python -m benchmarks.load`, judged by counts and not by time."""

import sys

import pytest

from benchmarks import load

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.mark.parametrize("scenario", [load.threads, load.readers])
def test_threads_sockets_and_memory_stay_flat(bucket, scenario):
    first, *later = load.in_own_process(scenario, bucket, 0.1).values()
    assert all(20 < usage.threads <= 41 and usage.sockets < 48 for usage in later)
    assert later[-1].megabytes < first.megabytes * 1.15


def test_payloads_in_a_row_leave_nothing_behind(bucket):
    figures = load.in_own_process(load.series, bucket, 0.01)
    first, last = figures["after 100"], figures["after 1,000"]
    assert last.threads <= 10 and last.sockets <= first.sockets + 2
    assert last.megabytes <= first.megabytes + 2
    assert figures["requests to sweep 10 beside 10"] == figures["requests to sweep 10 beside 1,000"]


def test_small_payloads_pass_huge_and_stalled_ones(bucket):
    assert load.fairness(bucket, 0.05)["beside eight stalled readers"]["worst ms"] < 30_000
