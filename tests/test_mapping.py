import asyncio
import contextvars
import itertools
import pickle
import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time

import pytest

from claimcheck import ClaimCheckError, InvalidItem, PayloadMissing
from claimcheck.mapping import MapFailed, amap_batches, map_batches
from tests.support.stores import blob_key


def through_amap(items, call, **options):
    async def in_thread(page):
        return await asyncio.to_thread(call, page)

    return asyncio.run(amap_batches(items, in_thread, **options))


def through_async_source(items, call, **options):
    async def source():
        for item in items:
            yield item

    return through_amap(source(), call, **options)


@pytest.fixture(params=[map_batches, through_amap, through_async_source])
def run(request):
    return request.param


def failure_of(run, *arguments, **options):
    with pytest.raises(MapFailed) as caught:
        run(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("total", [0, 1, 6, 7, 8, 100])
def test_results_come_in_the_order_of_the_pages(run, total):
    def echo(page):
        time.sleep(random.Random(page[0]).random() / 200)
        return page

    items = list(range(total))
    expected = [items[at : at + 7] for at in range(0, total, 7)]
    assert run(iter(items), echo, size=7, concurrency=4) == expected


def test_concurrency_is_reached_and_reading_stays_one_page_ahead(run):
    together, read, done, ahead, active, peaks = threading.Barrier(3), [], [], [], set(), []

    def source():
        for item in range(60):
            read.append(item)
            ahead.append(len(read) - len(done))
            yield item

    def call(page):
        active.add(page[0])
        together.wait(20)
        peaks.append(len(active))
        active.remove(page[0])
        done.extend(page)

    run(source(), call, size=2, concurrency=3)
    assert max(peaks) == 3
    assert max(ahead) <= (3 + 1) * 2


def test_a_slow_page_does_not_hold_up_the_others(run):
    last_done = threading.Event()

    def call(page):
        return last_done.wait(20) if page == [0] else page == [49] and last_done.set()

    assert run(range(50), call, size=1, concurrency=2)[0] is True


def test_a_retry_gets_the_whole_page_again(run):
    attempts = []

    def flaky(page):
        attempts.append(page[0])
        if page[0] == 2 and attempts.count(2) < 3:
            page.clear()
            raise ConnectionError
        return page

    assert run(range(6), flaky, size=2, concurrency=2, retries=2) == [[0, 1], [2, 3], [4, 5]]
    assert sorted(attempts) == [0, 2, 2, 2, 4]


@pytest.mark.parametrize(("error", "calls"), [(ConnectionError(), 2), (InvalidItem("no"), 1)])
def test_retries_end_and_skip_what_cannot_pass(run, error, calls):
    attempts = []

    def call(page):
        attempts.append(page)
        raise error

    failure = failure_of(run, [1], call, size=1, concurrency=1, retries=1)
    assert len(attempts) == calls
    assert failure.retryable is (calls == 2)


def test_the_error_accounts_for_every_call_and_quotes_no_item(run):
    called, later_began = [], threading.Event()

    def call(page):
        called.append(page[0] // 2)
        if page[0] == 6:
            later_began.wait(20)
            raise ValueError("card 4111")
        if page[0] == 8:
            later_began.set()
            time.sleep(0.1)
        return sum(page)

    failure = failure_of(run, itertools.count(), call, size=2, concurrency=2)
    assert isinstance(failure, ClaimCheckError)
    assert failure.succeeded == sorted(set(called) - {3})
    assert 4 in failure.succeeded
    assert failure.results == {page: 4 * page + 1 for page in failure.succeeded}
    assert failure.errors == {3: failure.__cause__}
    assert "batch 3 (from item 6) failed (ValueError)" in str(failure)
    assert "4111" not in str(failure)


def test_no_call_starts_after_a_failure(run):
    called = []
    failure_of(run, range(9), lambda page: 1 / (called.append(page) or 0), size=1, concurrency=1)
    assert called == [[0]]


def test_a_failure_ends_the_retries_of_other_pages(run):
    retrying = threading.Event()

    def call(page):
        if page == [0]:
            retrying.set()
            raise ConnectionError
        retrying.wait(20)
        raise InvalidItem("no")

    failure = failure_of(run, range(2), call, size=1, concurrency=2, retries=10_000)
    assert list(failure.errors) == [0, 1]
    assert type(failure.__cause__) is InvalidItem


def test_a_lost_blob_is_reported_with_the_pages_before_it(run, cc, store):
    ticket = cc.put(range(40))
    store.delete([blob_key(ticket, 2)])
    failure = failure_of(run, cc.open(ticket), sum, size=5, concurrency=3)
    assert failure.succeeded == [0, 1, 2, 3]
    assert type(failure.errors[4]) is PayloadMissing
    assert not failure.retryable
    assert ticket.id in str(failure)


class NeedsTwoArguments(Exception):
    def __init__(self, status, body):
        super().__init__(status)


def test_the_error_pickles_whatever_the_calls_gave():
    results = {0: "fine", 1: threading.Lock()}
    errors = {2: NeedsTwoArguments(500, ""), 3: InvalidItem("no")}
    copy = pickle.loads(pickle.dumps(MapFailed("text", results, errors)))
    assert (str(copy), copy.succeeded, copy.results) == ("text", [0, 1], {0: "fine"})
    assert [str(error) for error in copy.errors.values()] == ["NeedsTwoArguments", "no"]
    assert not copy.retryable


def test_payloads_map_across_their_batches(cc):
    async def total(page):
        return sum(page)

    payload = cc.open(cc.put(range(45)))
    expected = [sum(range(at, min(at + 20, 45))) for at in (0, 20, 40)]
    assert payload.map(sum, size=20, concurrency=2) == expected
    assert asyncio.run(payload.amap(total, size=20, concurrency=2)) == expected
    assert not payload.unfinished


def test_a_cursor_is_read_in_its_own_thread_and_calls_see_the_context():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    cursor = sqlite3.connect(":memory:").execute("values (1), (2), (3)")
    found = map_batches(cursor, lambda page: (tenant.get(), len(page)), size=2, concurrency=2)
    assert found == [("acme", 2), ("acme", 1)]
    assert "claimcheck-map" not in [thread.name for thread in threading.enumerate()]


def test_the_wrong_kind_of_call_is_refused_and_not_retried():
    calls = []
    with pytest.raises(TypeError, match="use amap"):
        map_batches([1], asyncio.sleep, size=1, concurrency=1, retries=3)
    with pytest.raises(TypeError, match="use map"):
        asyncio.run(amap_batches([1, 2], calls.append, size=1, concurrency=2, retries=3))
    assert calls == [[1]]


@pytest.mark.parametrize("bad", [{"size": 0}, {"concurrency": 0}, {"retries": -1}, {"size": 1.5}])
def test_bad_options_are_refused(run, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        run([1], sum, **{"size": 1, "concurrency": 1} | bad)


@pytest.mark.parametrize("items", ["text", b"bytes", {"a": 1}])
def test_what_is_no_list_is_refused(items):
    with pytest.raises(TypeError, match="no list of items"):
        map_batches(items, len, size=1, concurrency=1)


def test_an_exit_in_a_call_reaches_the_caller():
    with pytest.raises(SystemExit):
        map_batches(itertools.count(), sys.exit, size=1, concurrency=2, retries=3)


@pytest.mark.parametrize("total", [3, 1_000])
def test_cancelling_ends_the_calls_and_the_reading(total):
    ended, active = [], []

    class Source:
        async def __aiter__(self):
            try:
                for item in range(total):
                    yield item
            finally:
                ended.append("source")

    async def stall(page):
        active.append(page)
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            ended.append("call")

    async def main():
        task = asyncio.create_task(amap_batches(Source(), stall, size=1, concurrency=3, retries=5))
        while len(active) < 3:
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert sorted(ended) == ["call", "call", "call", "source"]
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_a_call_that_is_cancelled_on_its_own_is_a_failed_page():
    async def call(page):
        if page == [1]:
            raise asyncio.CancelledError

    with pytest.raises(MapFailed) as caught:
        asyncio.run(amap_batches(range(2), call, size=1, concurrency=1))
    assert (caught.value.succeeded, list(caught.value.errors)) == ([0], [1])


def test_ctrl_c_does_not_wait_for_a_stalled_call():
    program = (
        "import signal, time; from claimcheck.mapping import map_batches\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "stall = lambda page: (print(flush=True), time.sleep(200))\n"
        "map_batches(range(9), stall, size=1, concurrency=2)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
