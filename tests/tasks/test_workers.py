"""Both frameworks on both brokers, with real workers."""

import json
import os
import random
import signal
import time

import pika
import pytest
import redis

from tests.support.servers import wait_until
from tests.support.stores import blob_key, keys_in
from tests.tasks.apps import LEASE_SECONDS

pytestmark = pytest.mark.slow
WHOLE = {"total": sum(range(2500)), "count": 2500}


def only(*pairings):
    return pytest.mark.parametrize("pairing", pairings, indirect=True)


def lines(count=2500):
    return ({"n": n} for n in range(count))


def dead_letters(site, name):
    """The arguments of the dead letters that have `name` as their first."""
    queue = site.queue + (".XQ" if site.framework == "dramatiq" else ".dead")
    if site.url.startswith("redis"):
        with redis.Redis.from_url(site.url) as client:
            bodies = client.hvals(f"dramatiq:{queue}.msgs")
    else:
        with pika.BlockingConnection(pika.URLParameters(site.url)) as connection:
            channel = connection.channel()
            channel.queue_declare(queue, durable=True, passive=True)
            bodies = list(iter(lambda: channel.basic_get(queue)[2], None))
    calls = [json.loads(body)["args" if site.framework == "dramatiq" else 0] for body in bodies]
    return [args for args in calls if args[0] == name]


def test_a_payload_over_the_brokers_limit(site):
    rng = random.Random(1)  # 4 MB that hardly compress; the RabbitMQ here takes 1 MiB
    site.send("big", lines=(line | {"scan": rng.randbytes(1600)} for line in lines()))
    assert site.wait_for("big") == [WHOLE]


def test_pages_in_one_call(site):
    assert len(site.task.send_pages("paged", lines())) == 3
    done = site.wait_for("paged", 3)
    assert sorted(page["count"] for page in done) == [500, 1000, 1000]
    assert sum(page["total"] for page in done) == WHOLE["total"]


def test_a_retry_uploads_nothing_again(site):
    before = len(keys_in(site.cc.store))
    site.send("retried", lines(), "raise")
    assert site.wait_for("retried") == [WHOLE]
    first, second = site.events("retried.began")
    assert first["ticket"] == second["ticket"]
    assert len(keys_in(site.cc.store)) == before + 3


def test_stopping_short_fails_once(site):
    ticket = site.cc.put(lines())
    site.send("short", ticket, "stop")
    site.send("skipped", lines(), "skip")
    [line] = wait_until(lambda: site.failures(ticket.id))
    assert "failed" in line and "StoppedShort" in line and site.queue in line
    assert site.wait_for("skipped") == [{"total": 0, "count": 2500}]
    assert [len(site.events(f"{name}.began")) for name in ("short", "skipped")] == [1, 1]
    if site.framework == "dramatiq":
        assert wait_until(lambda: dead_letters(site, "short"))


def test_a_store_outage_fails_attempts_but_keeps_the_task(site):
    ticket, root = site.cc.put(lines()), site.cc.store.root
    away = root.rename(root.with_name("away"))
    try:
        site.send("outage", ticket)
        wait_until(lambda: len(site.failures(ticket.id)) >= 2)  # past the task's max_retries
        assert site.events("outage") == []
    finally:
        away.rename(root)
    assert site.wait_for("outage") == [WHOLE]


@only("celery-redis", "dramatiq-redis")
def test_a_handler_three_times_as_slow_as_the_lease_runs_once(site):
    for number in range(2):
        site.send(f"slow{number}", lines(), "dawdle")
    site.send("waiting", lines())
    for name in "slow0", "slow1", "waiting":
        assert site.wait_for(name) == [WHOLE]
    site.send("after", lines())  # any copy is ahead of this one
    site.wait_for("after")
    assert [len(site.events(f"{name}.began")) for name in ("slow0", "slow1", "waiting")] == [1] * 3


def test_a_lost_blob_fails_alone_and_is_not_dropped(site):
    lost = site.cc.put(lines())
    path = site.cc.store.root / blob_key(lost, 1)
    blob = path.read_bytes()
    path.unlink()
    for number in range(10):
        site.send(*(("lost", lost) if number == 3 else ("healthy", lines())))
    assert site.wait_for("healthy", 9) == [WHOLE] * 9
    if site.framework == "dramatiq":
        assert wait_until(lambda: dead_letters(site, "lost")) == [["lost", str(lost)]]
        assert len(site.events("lost.began")) == 1
    else:
        wait_until(lambda: len(site.failures(lost.id)) >= 2)
        assert len(site.events("lost.began")) == 1
        site.cc.store.put(blob_key(lost, 1), blob)
        assert site.wait_for("lost") == [WHOLE]


def test_a_list_from_a_sender_without_the_adapter_is_read_and_retried_as_it_is(site):
    args = ["plain", [{"n": 4}, {"n": 5}], "raise"]
    if site.framework == "celery":
        site.app.send_task("save", args)
    else:
        site.app.enqueue(site.task.message("plain", []).copy(args=args))
    assert site.wait_for("plain") == [{"total": 9, "count": 2}]
    assert [attempt["ticket"] for attempt in site.events("plain.began")] == [None, None]


def test_kill_9_midway_then_redelivery(idle_site):
    site = idle_site
    site.send("killed", lines(), "hang")
    with site.worker(processes=1):
        site.wait_for("killed.hung")
    # kombu 5.5 looks for expired leases on Redis when a worker starts, and then only every 100 s.
    time.sleep(LEASE_SECONDS + 1)
    with site.worker(processes=1):
        assert site.wait_for("killed") == [WHOLE]


@only("celery-redis", "celery-rabbitmq")
def test_kill_9_of_one_prefork_child(site):
    site.send("child", lines(), "hang")
    os.kill(site.wait_for("child.hung")[0]["pid"], signal.SIGKILL)
    assert site.wait_for("child") == [WHOLE]


@only("celery-redis", "celery-rabbitmq")
def test_a_task_that_kills_each_process_ends(site):
    earlier = {"claimcheck_runs": 18}
    sent = site.app.tasks["crash"].apply_async([lines()], headers=earlier)
    wait_until(lambda: [line for line in site.failures(sent.id) if "crash failed" in line])
    assert len(site.events("crash")) == 2


@only("celery-redis", "celery-rabbitmq")
def test_on_error_takes_over_garbage_and_the_task_stays_until_it_succeeds(site):
    site.app.send_task("save_or_report", ["garbage", "no ticket"])
    reports = site.wait_for("errors", 2)  # the first call raises
    assert reports == [{"kind": "InvalidTicket", "args": ["garbage", "no ticket"]}] * 2
    log = site.folder / "worker.log"
    wait_until(lambda: "raised unexpected: InvalidTicket" in log.read_text())


@only("celery-rabbitmq")
def test_a_lost_blob_goes_to_the_queues_dead_letter_exchange(site):
    with pika.BlockingConnection(pika.URLParameters(site.url)) as connection:
        connection.channel().queue_declare(f"{site.queue}.dead", durable=True)
    ticket = site.cc.put(lines())
    site.cc.delete(ticket)
    site.task.apply_async(("dead", ticket), queue=f"{site.queue}.guarded")
    assert wait_until(lambda: dead_letters(site, "dead")) == [["dead", str(ticket)]]


@only("celery-redis")
@pytest.mark.parametrize("pool", ["solo", "threads"])
def test_other_pools_keep_their_lease_too(idle_site, pool):
    site = idle_site
    with site.worker(pool=pool), site.worker(pool=pool):
        site.send("slow", lines(), "dawdle")
        assert site.wait_for("slow") == [WHOLE]
        assert len(site.events("slow.began")) == 1
