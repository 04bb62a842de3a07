"""The Celery and Dramatiq adapters against the bare framework with `put` and `open`.

Each round times tasks from the first send until a real worker has read the last item.
"""

import os
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

from claimcheck import ClaimCheck
from tests.support import servers
from tests.tasks.workers import process_group, worker_command

SIZES = {"10 items, inline": (10, 300), "100,000 items, on Ceph": (100_000, 2)}
"""Items in a task, and tasks in a round."""
ROUNDS = 9


def build(settings):
    """The app, and a function that sends a list for each side."""
    cc, url, queue = ClaimCheck(settings["STORE"]), settings["BROKER"], settings["QUEUE"]

    def adapted(lines, expected):
        assert sum(1 for _ in lines) == expected
        with open(settings["DONE"], "ab") as file:
            file.write(b".")

    def bare(ticket, expected):
        adapted(cc.open(ticket), expected)

    if settings["FRAMEWORK"] == "celery":
        from celery import Celery

        from claimcheck.adapters.celery import payload_task

        app = Celery(broker=url, set_as_current=False)
        app.conf.task_default_queue = queue
        app.conf.broker_transport_options = {"confirm_publish": True}
        theirs = app.task(name="bare", shared=False)(bare).delay
        ours = payload_task(cc, app, "lines", name="adapted", shared=False)(adapted).delay
    else:
        import dramatiq
        from dramatiq.brokers.rabbitmq import RabbitmqBroker
        from dramatiq.brokers.redis import RedisBroker

        from claimcheck.adapters.dramatiq import payload_actor

        on_redis = url.startswith("redis")
        app = RedisBroker(url=url) if on_redis else RabbitmqBroker(url=url, confirm_delivery=True)
        theirs = dramatiq.actor(bare, broker=app, queue_name=queue).send
        ours = payload_actor(cc, app, "lines", queue_name=queue)(adapted).send
    return app, [lambda items, count: theirs(str(cc.put(items)), count), ours]


def timed_round(send, items, tasks, done):
    done.write_bytes(b"")
    start = time.perf_counter()
    for _ in range(tasks):
        send(items, len(items))
    servers.wait_until(lambda: done.stat().st_size == tasks, pause=0.002)
    return (time.perf_counter() - start) / tasks


def compare(framework, url, store, folder, lists):
    """For each size: the median seconds a task of each side, and the median of their ratios."""
    done = Path(folder, "done")
    settings = {"FRAMEWORK": framework, "BROKER": url, "STORE": store, "DONE": str(done)}
    settings["QUEUE"] = f"q{uuid.uuid4().hex}"
    # An idle Dramatiq worker polls Redis once a second, which would drown the difference.
    environment = os.environ | settings | {"AS_WORKER": "1", "dramatiq_worker_timeout": "10"}
    command = worker_command(framework, "benchmarks.tasks:app", processes=1)
    app, sides = build(settings)
    with closing(app), process_group(command, environment, Path(folder, "log")):
        for name, (_, tasks) in SIZES.items():
            times = [], []
            for number in range(ROUNDS + 1):
                for side in (number % 2, 1 - number % 2):
                    times[side].append(timed_round(sides[side], lists[name], tasks, done))
            bare, adapted = (side[1:] for side in times)  # the first round warms up
            ratios = [ours / theirs for theirs, ours in zip(bare, adapted, strict=True)]
            yield name, *map(statistics.median, (bare, adapted, ratios))


def main(frameworks=("celery", "dramatiq")):
    from benchmarks import report, shapes

    servers.isolate_environment()
    lists = {name: list(shapes.generate("flat", size)) for name, (size, _) in SIZES.items()}
    with (
        servers.running("rgw", RGW_DAY_SECONDS=0) as s3,
        servers.running("redis") as redis,
        servers.running("rabbitmq") as rabbitmq,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.environ["AWS_ENDPOINT_URL"] = s3
        store = servers.Bucket.create(s3).url
        rows = [
            [framework, broker, size, f"{bare * 1e3:.2f}", f"{ours * 1e3:.2f}", f"{ratio - 1:+.0%}"]
            for framework in frameworks
            for broker, url in {"Redis": redis, "RabbitMQ": rabbitmq}.items()
            for size, bare, ours, ratio in compare(framework, url, store, folder, lists)
        ]
    report.table(["Framework", "Broker", "Payload", "Bare, ms", "Adapter, ms", "Difference"], *rows)


if __name__ == "__main__":
    main(sys.argv[1:] or ("celery", "dramatiq"))
elif os.environ.get("AS_WORKER"):
    app, _ = build(os.environ)
