import json
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

import pytest
import requests

from claimcheck import ClaimCheck, StoreMisconfigured
from examples.report_export import database, worker
from examples.report_export.service import create_app
from tests.support import servers
from tests.support.stores import keys_in

YEAR = {"from": "2026-01-01", "to": "2026-12-31"}
SALES = [
    {"id": n, "day": str(date(2025, 12, 1) + timedelta(n // 3)), "sku": f"箱-{n}", "cents": n}
    for n in range(1_300)
    if not 500 < n < 600
]


def between(first, last):
    return [sale for sale in SALES if first <= sale["day"] <= last]


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.fixture
def path(tmp_path):
    database.create(path := str(tmp_path / "reports.db"))
    with database.transaction(path, writes=True) as db:
        db.executemany("INSERT INTO sales VALUES (:id, :day, :sku, :cents)", SALES)
    return path


@pytest.fixture
def client(path, store):
    return create_app(path, store).test_client()


@pytest.fixture
def work(path, cc):
    return lambda: worker.relay(path, lambda job_id: worker.export(path, cc, job_id))


def post(client, key="key", days=YEAR, base=""):
    return client.post(f"{base}/exports", json=days, headers={"Idempotency-Key": key})


def count(path, table):
    with database.transaction(path) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@contextmanager
def running(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def service(path):
    port, app = servers.free_port(), f"examples.report_export.service:create_app{path, path + '.d'}"
    with running("flask", "--app", app, "run", "--port", port):
        until(lambda: servers.port_open(port))
        yield f"http://127.0.0.1:{port}"


def test_a_lost_reply_and_a_crash_before_publishing_leave_one_job_that_runs(path):
    with service(path) as url:
        body = json.dumps(YEAR)
        head = "POST /exports HTTP/1.0\r\nIdempotency-Key: key\r\nContent-Type: application/json"
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as connection:
            connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            until(lambda: count(path, "jobs"))
    with service(path) as url, running("examples.report_export.worker", path, path + ".d"):
        until(lambda: not count(path, "outbox"))
        again = post(requests, base=url)
        assert (again.status_code, count(path, "jobs")) == (202, 1)
        status = requests.get(url + again.headers["Location"]).json()
        assert rows_of(requests.get(url + status["result"]).text) == between(*YEAR.values())


def test_of_a_burst_of_sixteen_nine_are_accepted(path, work):
    together = threading.Barrier(16)

    def submit(number):
        together.wait(30)
        return post(requests, f"key-{number}", base=url)

    with service(path) as url, ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(submit, range(16)))
        codes = [reply.status_code for reply in replies]
        assert sorted(codes) == [202] * 9 + [429] * 7
        accepted, refused = codes.index(202), codes.index(429)
        assert replies[refused].headers["Retry-After"] == "5"
        assert post(requests, f"key-{accepted}", base=url).json() == replies[accepted].json()
        work()
        assert post(requests, f"key-{refused}", base=url).status_code == 202


@pytest.mark.parametrize(
    "days",
    [
        ("2026-01-01", "2026-01-01"),
        ("2026-01-01", "2026-01-08"),
        ("2026-05-20", "2026-07-01"),
        ("2030-01-01", "2030-12-31"),
        ("0001-01-01", "9999-12-31"),
    ],
)
def test_status_then_exactly_the_rows_of_the_dates(client, work, days):
    job = post(client, days=dict(zip(YEAR, days, strict=True))).location
    assert client.get(job).json == {"status": "waiting"}
    assert client.get(f"{job}/result").status_code == 409
    work()
    status = client.get(job).json
    assert (status["status"], status["rows"]) == ("done", len(between(*days)))
    assert rows_of(client.get(status["result"]).text) == between(*days)


def test_bad_requests(client, path):
    assert post(client).status_code == 202
    assert post(client, days=YEAR | {"to": "2026-06-30"}).status_code == 409
    assert post(client, key="").status_code == 400
    for days in [], {}, YEAR | {"to": 3}, YEAR | {"to": "soon"}, YEAR | {"to": "2020-01-01"}:
        assert post(client, "new", days).status_code == 400
    assert client.get("/exports/unknown").json == {"error": "there is no such export"}
    assert count(path, "jobs") == 1


def test_no_job_commits_without_its_outbox_row(client, path):
    with sqlite3.connect(path) as db:
        db.execute("CREATE TRIGGER x BEFORE INSERT ON outbox BEGIN SELECT raise(FAIL, ''); END")
    assert (post(client).status_code, count(path, "jobs")) == (500, 0)


def test_a_job_that_is_published_twice_is_exported_once(client, path, cc, store):
    job_id, published = post(client).json["id"], []

    def crash_after(job_id):
        published.append(job_id)
        raise SystemExit

    with pytest.raises(SystemExit):
        worker.relay(path, crash_after)
    for _ in range(2):
        worker.relay(path, published.append)
    assert published == [job_id, job_id]
    for job_id in published:
        worker.export(path, cc, job_id)
    assert len({key.split("/")[1] for key in keys_in(store)}) == 1


@pytest.mark.parametrize(("failures", "status"), [(4, "done"), (5, "failed")])
def test_a_failing_job_is_tried_five_times(client, work, store, monkeypatch, failures, status):
    def refuse(key):
        raise StoreMisconfigured("no permission")

    monkeypatch.setattr(worker, "PUBLISH_AGAIN_SECONDS", -1)
    job, store.before["put"] = post(client).location, refuse
    for _ in range(failures):
        work()
        assert client.get(job).json == {"status": "waiting"}
    store.before.clear()
    work()
    assert client.get(job).json["status"] == status


def test_a_result_that_is_lost_or_expired_is_gone(client, path, work, store):
    lost = post(client, "lost").location
    work()
    store.delete(keys_in(store)[-1:])
    assert client.get(f"{lost}/result").status_code == 410
    reply = post(client, "expires", YEAR | {"to": "2026-01-02"})
    worker.export(path, ClaimCheck(store, ttl="2s"), reply.json["id"])
    until(lambda: client.get(reply.location).json["status"] == "expired")
    assert client.get(f"{reply.location}/result").status_code == 410
