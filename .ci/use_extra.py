"""Use one extra as far as that needs no server. With no argument, list the extras."""

import importlib
import sys

from claimcheck import ClaimCheck, Encryption
from claimcheck.stores import MinioStore, ObstoreStore

cc = ClaimCheck("memory://")


def arrow():
    import pyarrow

    table = pyarrow.table({"a": [1]})
    assert pyarrow.table(cc.open(cc.put(table))) == table


def celery(broker="memory://"):
    from celery import Celery

    from claimcheck.adapters.celery import payload_task

    app = Celery(broker=broker)
    app.connection().transport.driver_version()  # imports the broker's transport

    @payload_task(cc, app, "lines")
    def total(lines):
        return sum(lines)

    assert total([1, 2]) == 3


def encryption():
    keyed = ClaimCheck("memory://", encryption=Encryption({"key": bytes(32)}))
    assert list(keyed.open(keyed.put([1]))) == [1]


def minio():
    from minio import Minio

    MinioStore(Minio("127.0.0.1:9", "key", "secret", region="us-east-1"), "bucket")


def obstore():
    keys = {"access_key_id": "key", "secret_access_key": "secret"}
    ObstoreStore("s3://bucket", endpoint="http://127.0.0.1:9", region="us-east-1", **keys)


def telemetry():
    import opentelemetry.metrics
    import opentelemetry.trace  # noqa: F401

    assert list(cc.open(cc.put([1]))) == [1]


def adapter(name):
    return lambda: importlib.import_module(f"claimcheck.adapters.{name}")


USES = {
    **{use.__name__: use for use in (arrow, celery, encryption, minio, obstore, telemetry)},
    **{name: adapter(name) for name in ("dramatiq", "kafka", "nats", "rabbitmq")},
    "redis": adapter("redis_streams"),
    "celery,redis": lambda: celery("redis://127.0.0.1:9"),
}

if sys.argv[1:]:
    USES[sys.argv[1]]()
    print(f"[{sys.argv[1]}] works alone")
else:
    print(*USES)
