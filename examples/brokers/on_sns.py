"""Run with a topic and a queue subscribed to it: python on_sns.py STORE TOPIC_ARN QUEUE_URL"""

import sys

import boto3

from claimcheck import ClaimCheck
from claimcheck.adapters import sns, sqs

cc, topic_arn, queue_url = ClaimCheck(sys.argv[1]), sys.argv[2], sys.argv[3]

send = sns.producer(cc, boto3.client("sns"), topic_arn)
send(({"line": n} for n in range(100_000)), header={"order": 42}, Subject="new order")

consumer = sqs.consumer(cc, boto3.client("sqs"), queue_url)  # raw delivery or not
for delivery in consumer:
    with delivery as payload:
        print(f"order {payload.header['order']}: {sum(1 for _ in payload)} lines")
    consumer.stop()
