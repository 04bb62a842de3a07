"""Cause each event that an alert watches, then print what Prometheus would scrape.

A program of its own, since a process can set its meter provider only once.
"""

import sys
from contextlib import suppress

from opentelemetry import metrics
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import generate_latest

from claimcheck import ClaimCheck, ClaimCheckError, StoreMisconfigured, StoreUnavailable
from claimcheck.adapters import sqs
from tests.support.servers import aws_client, wait_until
from tests.support.stores import SpyStore, blob_key


def read(cc, ticket):
    with suppress(ClaimCheckError):
        list(cc.open(ticket))


def fail_reads(cc, store):
    ticket = cc.put([1])
    for kind in (StoreUnavailable, StoreMisconfigured):

        def refuse(_, kind=kind):
            raise kind("refused")

        store.before["get"] = refuse
        read(cc, ticket)
    store.before.clear()
    store.put(blob_key(ticket, 0), b"other bytes")
    read(cc, ticket)
    cc.delete(ticket)
    read(cc, ticket)

    brief = ClaimCheck(store, ttl="2s", inline=False).put([1])
    wait_until(lambda: cc.sweep().payloads)
    read(cc, brief)


def fail_deliveries(cc, moto_url):
    client = aws_client("sqs", moto_url)
    queue = client.create_queue(QueueName="alerts")["QueueUrl"]
    client.send_message(QueueUrl=queue, MessageBody="no ticket")
    sqs.producer(cc, client, queue)([1])
    for delivery in sqs.consumer(cc, client, queue, wait=1, retry_delay=60):
        with suppress(ConnectionError), delivery:
            raise ConnectionError
        break


if __name__ == "__main__":
    metrics.set_meter_provider(MeterProvider(metric_readers=[PrometheusMetricReader()]))
    spy = SpyStore()
    with ClaimCheck(spy, inline=False) as claim_check:
        fail_reads(claim_check, spy)
        fail_deliveries(claim_check, sys.argv[1])
    print(generate_latest().decode())
