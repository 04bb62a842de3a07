"""Full disks, killed and interrupted producers, slow generators, wrong clocks and races."""

import errno
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from types import SimpleNamespace

import botocore.auth
import minio.time
import pytest

from claimcheck import ClaimCheck, PayloadExpired, StoreMisconfigured, StoreUnavailable
from claimcheck._format import layout as keys
from tests.stores.kinds import rules_of
from tests.support.proxy import Proxy
from tests.support.servers import wait_until

SDKS = pytest.mark.parametrize("sdk", ["boto3", "minio"])


@contextmanager
def process(program, *arguments, environment=None):
    start = "import signal, sys, time\nfrom claimcheck import *\n"
    start += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", start + textwrap.dedent(program), *map(str, arguments)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=environment, text=True, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def files_in(folder):
    return [name for _, _, names in os.walk(folder) for name in names]


def shift_clock(monkeypatch, **shift):
    """For the library alone: requests are still signed with the right time."""
    seconds = timedelta(**shift).total_seconds()
    monkeypatch.setattr(keys, "time", SimpleNamespace(time=lambda: time.time() + seconds))


def test_a_full_disk_fails_the_put_and_gives_the_space_back(tmp_path, monkeypatch):
    fsync = os.fsync

    def fsync_unless_full(descriptor):
        if len(files_in(tmp_path)) > 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync_unless_full)
    with ClaimCheck(tmp_path, batch_size=10) as cc:
        earlier = cc.put(range(20))
        with pytest.raises(StoreUnavailable, match=r"No space left.*check the disk"):
            cc.put(range(1000))
        wait_until(lambda: len(files_in(tmp_path)) == 2)
        assert list(cc.open(earlier)) == list(cc.open(cc.put(range(20)))) == list(range(20))


def test_a_write_that_the_kernel_cuts_short_leaves_nothing(tmp_path):
    program = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        ClaimCheck(sys.argv[1], batch_size=1).put([b"small", os.urandom(200_000)])
    """
    with process(program, tmp_path) as child:
        assert "StoreUnavailable" in child.communicate(timeout=60)[1]
    assert files_in(tmp_path) == []


ENDLESS_PRODUCER = """
    import itertools
    def slowly():
        for n in itertools.count():
            time.sleep(0.001)
            yield n
    cc = ClaimCheck(sys.argv[1], batch_size=10, ttl="1h")
    if sys.argv[2:] == ["async"]:
        import asyncio
        print(asyncio.run(cc.aput(slowly())))
    print(cc.put(slowly()))
"""


@pytest.mark.parametrize("where", ["folder", "ceph"])
def test_sweep_takes_what_a_killed_producer_left(where, request, tmp_path, monkeypatch):
    url, environment, left = tmp_path, None, lambda: files_in(tmp_path)
    if where == "ceph":
        bucket = request.getfixturevalue("bucket")
        url, environment, left = bucket.url, bucket.environment, bucket.keys
    with process(ENDLESS_PRODUCER, url, environment=environment) as child:
        wait_until(lambda: len(left()) > 10)
        child.kill()
        assert child.communicate()[0] == ""
    with ClaimCheck(bucket.store() if where == "ceph" else url) as cc:
        assert cc.sweep().objects == 0
        monkeypatch.setattr(cc.store, "now", lambda: keys.now() + timedelta(minutes=61))
        assert cc.sweep().payloads == 1
    assert left() == []


@pytest.mark.parametrize("api", ["sync", "async"])
def test_ctrl_c_sends_nothing_and_leaves_nothing(bucket, api):
    with process(ENDLESS_PRODUCER, bucket.url, api, environment=bucket.environment) as child:
        wait_until(lambda: len(bucket.keys()) > 10)
        child.send_signal(signal.SIGINT)
        printed, errors = child.communicate(timeout=60)
    assert (printed, errors.split()[-1]) == ("", "KeyboardInterrupt")
    assert bucket.keys() == []


@pytest.mark.parametrize("call", ["cc.put(range(100))", "list(cc.open(sys.argv[2]))"])
@pytest.mark.slow
def test_ctrl_c_ends_a_process_that_waits_for_a_silent_store(bucket, call):
    with ClaimCheck(bucket.store(), inline=False) as cc:
        ticket = cc.put([1])
    program = f"cc = ClaimCheck(sys.argv[1], batch_size=10, lifecycle=False)\n{call}"
    with Proxy(bucket.endpoint, lambda request: "stall") as proxy:
        environment = bucket.via(proxy.url).environment
        with process(program, bucket.url, ticket, environment=environment) as child:
            wait_until(lambda: proxy.requests)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=18)[1].split()[-1] == "KeyboardInterrupt"


@pytest.mark.parametrize("where", ["folder", "boto3", "minio"])
def test_sweeping_during_a_put_takes_nothing_of_it(where, request, tmp_path):
    store = tmp_path if where == "folder" else request.getfixturevalue("bucket").store(where)
    with ClaimCheck(store, batch_size=5, ttl="1h") as cc:

        def sweeping():
            for n in range(100):
                assert n % 5 or cc.sweep().objects == 0
                yield n

        assert list(cc.open(cc.put(sweeping()))) == list(range(100))


@SDKS
@pytest.mark.parametrize("minutes_slow", [0, 10])
@pytest.mark.slow
def test_a_generator_slower_than_the_ttl_gets_no_ticket(bucket, sdk, minutes_slow, monkeypatch):
    """Even if the producer's clock is behind, and a sweep has taken the first blobs."""
    shift_clock(monkeypatch, minutes=-minutes_slow)
    with ClaimCheck(bucket.store(sdk), batch_size=5, ttl=f"{60 * minutes_slow + 1}s") as cc:

        def slow():
            yield from range(12)
            wait_until(lambda: cc.sweep().objects)
            yield from range(12)

        with pytest.raises(PayloadExpired, match="raise `ttl`"):
            cc.put(slow())
    assert bucket.keys() == []


@SDKS
def test_a_sweeper_or_reader_with_a_fast_clock_loses_nothing(bucket, sdk, monkeypatch):
    with ClaimCheck(bucket.store(sdk), inline=False) as cc:
        ticket = cc.put([1])
        shift_clock(monkeypatch, days=365)
        assert cc.sweep().objects == 0
        assert list(cc.open(str(ticket))) == [1]


@SDKS
@pytest.mark.parametrize(("days", "error"), [(-46, PayloadExpired), (3, StoreMisconfigured)])
def test_a_producer_with_a_wrong_clock_promises_nothing(bucket, sdk, days, error, monkeypatch):
    shift_clock(monkeypatch, days=days)
    with ClaimCheck(bucket.store(sdk), inline=False) as cc, pytest.raises(error, match="clock"):
        cc.put([1])
    assert bucket.keys() == []


@SDKS
def test_a_signature_from_a_wrong_clock_names_the_clock(bucket, sdk, monkeypatch):
    store, wrong = bucket.store(sdk), keys.now() + timedelta(hours=1)
    monkeypatch.setattr(minio.time, "utcnow", lambda: wrong)
    monkeypatch.setattr(botocore.auth, "SIGV4_TIMESTAMP", f"{wrong:%Y%m%dT%H%M%SZ}")
    for call in (lambda: store.put("a", b""), lambda: store.size("a")):
        with pytest.raises(StoreMisconfigured, match="set this machine's clock"):
            call()


@pytest.mark.slow
def test_eight_producers_racing_on_rules_end_with_all_of_them(bucket):
    program = """
        cc = ClaimCheck(sys.argv[1], ttl=sys.argv[2], inline=False)
        print(flush=True)
        for _ in sys.stdin:
            cc.put([1])
            print(flush=True)
    """
    with ExitStack() as stack:
        producers = [
            stack.enter_context(
                process(program, bucket.url, f"{n}d", environment=bucket.environment)
            )
            for n in range(1, 9)
        ]

        def all_are_ready():
            assert [producer.stdout.readline() for producer in producers] == ["\n"] * 8

        def all_put_once():
            for producer in producers:
                print(file=producer.stdin, flush=True)
            all_are_ready()
            return len(rules_of(bucket)) == 8

        all_are_ready()
        wait_until(all_put_once, 120)
    days = [rule["Expiration"]["Days"] for rule in rules_of(bucket).values()]
    assert sorted(days) == list(range(1, 9))
