"""Amazon SQS, standard and FIFO, through a boto3 client."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from claimcheck import ClaimCheck

from . import _aws
from ._calls import require_blocking
from ._consumer import Consumer
from ._loop import Rules
from ._producer import Options, Producer
from ._source import Held, Source, Take, require_between

_LONGEST_LEASE = 12 * 3600
_SNS_ENVELOPE = re.compile(r'"Type"\s*:\s*"Notification"')


def producer(cc: ClaimCheck, client: Any, queue_url: str, *, limit: int | None = None) -> Producer:
    """`send(items, **options of send_message)`. Asks the queue for its limit unless given one."""
    return Producer(cc, _Outlet(client, queue_url, limit))


def pointer_producer(
    cc: ClaimCheck, client: Any, queue_url: str, *, legacy: bool = False, limit: int | None = None
) -> Callable[..., Any]:
    """`send(text, **options of send_message)`, for consumers on AWS's extended client."""
    return _aws.pointer_producer(cc, _Outlet(client, queue_url, limit), legacy)


def consumer(
    cc: ClaimCheck,
    client: Any,
    queue_url: str,
    *,
    lease: int | None = None,
    prefetch: int = 1,
    wait: int = 5,
    **rules: Any,
) -> Consumer:
    """`lease` is the queue's visibility timeout unless given; `wait` is the long poll's seconds."""
    checked = Rules(**rules)
    require_blocking(client)
    require_between("prefetch", prefetch, 1, 10)
    require_between("wait", wait, 1, 20)
    if lease is None:
        lease = int(_settings(client, queue_url)["VisibilityTimeout"]) or 30
    seconds = require_between("lease", lease, 1, _LONGEST_LEASE)
    return Consumer(cc, lambda: _Source(client, queue_url, seconds, prefetch, wait), checked)


def _settings(client: Any, queue_url: str) -> Any:
    return client.get_queue_attributes(QueueUrl=queue_url, AttributeNames=["All"])["Attributes"]


class _Outlet(_aws.AwsOutlet):
    body_name = "MessageBody"

    def __init__(self, client: Any, queue_url: str, limit: int | None) -> None:
        require_blocking(client)
        settings = {} if limit else _settings(client, queue_url)
        most = min(limit or int(settings["MaximumMessageSize"]), _aws.MIB)
        super().__init__(queue_url, most, settings)
        self._client = client

    def send(self, request: Options) -> Any:
        return self._client.send_message(QueueUrl=self.target, **request)

    def send_batch(self, entries: list[Options]) -> Any:
        return self._client.send_message_batch(QueueUrl=self.target, Entries=entries)


@dataclass
class _Source(Source):
    name = "sqs"
    client: Any
    url: str
    seconds: int
    prefetch: int
    wait: int

    def __post_init__(self) -> None:
        self.lease, self.tick = self.seconds, self.seconds / 3

    def receive(self, take: Take) -> None:
        reply = self.client.receive_message(
            QueueUrl=self.url,
            MaxNumberOfMessages=self.prefetch,
            WaitTimeSeconds=self.wait,
            VisibilityTimeout=self.seconds,
            MessageSystemAttributeNames=["All"],
            MessageAttributeNames=["All"],
        )
        for message in reply.get("Messages", ()):
            facts = message.get("Attributes", {})
            # A standard queue's group ids are for fairness, and promise no order.
            group = facts.get("MessageGroupId") if self.url.endswith(".fifo") else None
            take(
                Held(message, message["Body"], int(facts.get("ApproximateReceiveCount", 1)), group)
            )

    def renew(self, held: Collection[Held]) -> None:
        ours = {str(n): one for n, one in enumerate(held) if not one.lost}
        if not ours:
            return
        entries = [
            {
                "Id": n,
                "ReceiptHandle": one.message["ReceiptHandle"],
                "VisibilityTimeout": self.lease,
            }
            for n, one in ours.items()
        ]
        reply = self.client.change_message_visibility_batch(QueueUrl=self.url, Entries=entries)
        failed = reply.get("Failed", ())
        for entry in failed:
            ours[entry["Id"]].lost = bool(entry.get("SenderFault"))
        if failed:
            raise RuntimeError(f"SQS answered {failed[0].get('Code')}")

    def ack(self, held: Held) -> None:
        self.client.delete_message(QueueUrl=self.url, ReceiptHandle=held.message["ReceiptHandle"])

    def give_back(self, held: Held, delay: float) -> None:
        if not held.lost:
            self.client.change_message_visibility(
                QueueUrl=self.url,
                ReceiptHandle=held.message["ReceiptHandle"],
                VisibilityTimeout=math.ceil(delay),
            )

    def fans_out(self, held: Held) -> bool:
        return _SNS_ENVELOPE.search(held.message["Body"]) is not None

    def recovers(self, error: Exception) -> bool:
        from botocore import exceptions

        if isinstance(error, exceptions.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return bool(status >= 500 or "Throttl" in error.response["Error"].get("Code", ""))
        return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
