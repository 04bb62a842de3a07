"""What SQS and SNS share: attribute sizes, batches, FIFO ids and the extended clients' format."""

from __future__ import annotations

import hashlib
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from claimcheck import ClaimCheck, InvalidItem, TooLarge
from claimcheck.errors import quoted

from ._producer import NotSent, Options, Outgoing, Outlet, byte_size, require_budget, room_beside

MIB = 1 << 20
_MOST_ATTRIBUTES = 10
_DEDUPLICATION_ID = "MessageDeduplicationId"
_SIZE_ATTRIBUTE, _LEGACY_SIZE_ATTRIBUTE = "ExtendedPayloadSize", "SQSLargePayloadSize"
_POINTER_CLASS = "software.amazon.payloadoffloading.PayloadS3Pointer"
_LEGACY_POINTER_CLASS = "com.amazon.sqs.javamessaging.MessageS3Pointer"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MISTAKABLE = re.compile('S3Pointer"|"claimcheck"|"Notification"')


class AwsOutlet(Outlet):
    batch = 10
    body_name: str

    def __init__(self, target: str, limit: int, settings: Options) -> None:
        self.target = target
        self.limit = limit
        self.fifo = target.endswith(".fifo")
        self.hashes_bodies = settings.get("ContentBasedDeduplication") == "true"

    @abstractmethod
    def send(self, request: Options) -> Any: ...

    @abstractmethod
    def send_batch(self, entries: list[Options]) -> Any: ...

    def overhead(self, options: Options) -> int:
        if self.body_name in options:
            raise ValueError(f"leave out {self.body_name}; the producer writes it")
        if self.fifo and not options.get("MessageGroupId"):
            raise ValueError("a FIFO queue or topic needs MessageGroupId=...")
        attributes = options.get("MessageAttributes") or {}
        if len(attributes) > _MOST_ATTRIBUTES:
            raise TooLarge(
                f"the message would have {len(attributes)} attributes, but SQS takes"
                f" {_MOST_ATTRIBUTES}; move some into the header"
            )
        return sum(
            byte_size(name) + sum(map(byte_size, attribute.values()))
            for name, attribute in attributes.items()
        )

    def own_id(self, options: Options) -> object:
        return options.get(_DEDUPLICATION_ID)

    def publish(self, message: Outgoing) -> Any:
        return self.send(self.request(message.text, message.id, message.options))

    def publish_batch(self, messages: Sequence[Outgoing]) -> list[Any]:
        reply = self.send_batch(
            [
                {**self.request(m.text, m.id, m.options), "Id": str(n)}
                for n, m in enumerate(messages)
            ]
        )
        results = {entry["Id"]: entry for entry in reply.get("Successful", ())}
        for entry in reply.get("Failed", ()):
            results[entry["Id"]] = NotSent(
                f"AWS refused a message of the batch ({quoted(entry.get('Code'))});"
                " the error's `unsent` has the tickets to send again",
                retryable=not entry.get("SenderFault"),
            )
        return [
            results.get(str(n)) or NotSent("AWS did not answer for a message; send it again")
            for n in range(len(messages))
        ]

    def request(self, body: str, deduplication_id: str | None, options: Options) -> Options:
        ours = {_DEDUPLICATION_ID: deduplication_id} if self.fifo and deduplication_id else {}
        return {**ours, **options, self.body_name: body}


def pointer_producer(cc: ClaimCheck, outlet: AwsOutlet, legacy: bool) -> Callable[..., Any]:
    require_budget(cc, outlet.limit)
    size_attribute = _LEGACY_SIZE_ATTRIBUTE if legacy else _SIZE_ATTRIBUTE

    def send(text: str, /, **options: Any) -> Any:
        if not isinstance(text, str):
            raise InvalidItem("AWS's clients read only text; pass a str, such as json.dumps(items)")
        attributes = options.get("MessageAttributes") or {}
        if _SIZE_ATTRIBUTE in attributes or _LEGACY_SIZE_ATTRIBUTE in attributes:
            raise ValueError("leave out the payload size attribute; the producer writes it")
        data = text.encode(errors="replace")
        size = {size_attribute: {"DataType": "Number", "StringValue": str(len(data))}}
        marked = {**options, "MessageAttributes": {**attributes, **size}}
        room = room_beside(cc, outlet.overhead(marked))
        # Pointers differ each time, so AWS's own hash of the body would not see a repeat.
        digest = hashlib.sha256(data).hexdigest() if outlet.hashes_bodies else None
        if 0 < len(data) <= room and not (_NOT_XML.search(text) or _MISTAKABLE.search(text)):
            return outlet.send(outlet.request(text, digest, options))
        pointer = cc.put_pointer(text)
        if legacy:
            pointer = pointer.replace(_POINTER_CLASS, _LEGACY_POINTER_CLASS, 1)
        room_beside(cc, outlet.overhead(marked) + len(pointer) - 1)
        return outlet.send(outlet.request(pointer, digest, marked))

    return send
