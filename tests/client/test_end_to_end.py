"""Real data on real servers, read by another process; and memory against payload size."""

import subprocess
import sys
import uuid

import pytest

from claimcheck import ClaimCheck
from tests.support.cities import cities
from tests.support.servers import Bucket, aws_client

CONSUMER = """if True:
    import json, sys
    from claimcheck import ClaimCheck
    from tests.support.cities import CITIES
    from tests.support.servers import Bucket, aws_client

    endpoint, name, sdk, sqs_url, queue = sys.argv[1:]
    (message,) = aws_client("sqs", sqs_url).receive_message(QueueUrl=queue)["Messages"]
    payload = ClaimCheck(Bucket(endpoint, name).store(sdk, "geo")).open(message["Body"])
    expected = json.loads(CITIES.read_bytes()).values()
    print(sum(got == city for got, city in zip(payload, expected, strict=True)))
"""


@pytest.mark.parametrize(
    ("server", "writer", "reader"),
    [("rgw", "boto3", "minio"), ("rgw", "minio", "boto3"), ("minio", "boto3", "minio")],
)
def test_the_cities_arrive_equal(request, moto_url, server, writer, reader):
    bucket = Bucket.create(request.getfixturevalue(f"{server}_url"))
    sqs = aws_client("sqs", moto_url)
    queue = sqs.create_queue(QueueName=uuid.uuid4().hex)["QueueUrl"]
    with ClaimCheck(bucket.store(writer, "geo")) as cc:
        sent = cc.wrap(lambda text: sqs.send_message(QueueUrl=queue, MessageBody=text))(cities())
    arguments = bucket.endpoint, bucket.name, reader, moto_url, queue
    equal = int(subprocess.check_output([sys.executable, "-c", CONSUMER, *arguments]))
    assert equal == sent.ticket.count > 200_000


PEAK = """if True:
    import re, sys
    from claimcheck import ClaimCheck

    cc, size, message = ClaimCheck(sys.argv[1]), int(sys.argv[2]), sys.stdin.read()
    if message:
        assert sum(1 for _ in cc.open(message)) == size
    else:
        print(cc.put({"line": n, "sku": f"SKU-{n * 7919 % 999983}"} for n in range(size)))
    print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.slow
def test_memory_at_5_million_items_is_that_at_500_000(bucket):
    def peaks(size):
        command = [sys.executable, "-c", PEAK, bucket.url, str(size)]
        options = {"env": bucket.environment, "text": True}
        message, producer = subprocess.check_output(command, input="", **options).splitlines()
        return int(producer), int(subprocess.check_output(command, input=message, **options))

    for small, large in zip(peaks(500_000), peaks(5_000_000), strict=True):
        assert large < small * 1.15
