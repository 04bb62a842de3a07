"""AWS's own extended clients. They patch boto3 on import, so they get a process of their own.

Reads one JSON request from standard input, and prints the bodies that it received.
"""

import importlib
import json
import sys

import boto3


def main(service, url, bucket, target, legacy, send=(), receive=0):
    importlib.import_module(f"{service}_extended_client")
    client = boto3.client(service, endpoint_url=url)
    client.large_payload_support = bucket
    client.use_legacy_attribute = legacy
    for body in send:
        if service == "sqs":
            client.send_message(QueueUrl=target, MessageBody=body)
        else:
            client.publish(TopicArn=target, Message=body)
    bodies = []
    while len(bodies) < receive:
        reply = client.receive_message(QueueUrl=target, WaitTimeSeconds=1)
        bodies += [message["Body"] for message in reply.get("Messages", ())]
    print(json.dumps(bodies))


if __name__ == "__main__":
    main(**json.load(sys.stdin))
