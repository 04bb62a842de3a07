"""Tell apart what a queue may deliver: a ticket, an AWS pointer, an SNS envelope or plain data."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

import msgspec

from .._limits import Limits
from ..errors import ClaimCheckError, InvalidTicket
from .json_depth import nests_deeper
from .ticket import Ticket, check_ticket, message_bytes

Message = Ticket | str | bytes

_POINTER_CLASSES = (
    "software.amazon.payloadoffloading.PayloadS3Pointer",
    "com.amazon.sqs.javamessaging.MessageS3Pointer",
)
_POINTER = re.compile(rb'\s*\[\s*"(?:%b)"' % "|".join(map(re.escape, _POINTER_CLASSES)).encode())
_OBJECT = re.compile(rb"\s*\{")
_TICKET_MEMBER = re.compile(rb'"claimcheck"\s*:')
_ENVELOPE_MEMBER = re.compile(rb'"Type"\s*:\s*"Notification"')
_MOST_ENVELOPES = 4


class Pointer(msgspec.Struct, frozen=True):
    """What AWS's extended clients send in place of a body."""

    bucket: str = msgspec.field(name="s3BucketName")
    key: str = msgspec.field(name="s3Key")

    def __str__(self) -> str:
        return json.dumps([_POINTER_CLASSES[0], msgspec.to_builtins(self)])


@dataclass(frozen=True)
class Plain:
    """A message that is its own data."""

    body: str | bytes


class _Members(msgspec.Struct):
    claimcheck: msgspec.Raw = msgspec.Raw()
    Type: msgspec.Raw = msgspec.Raw()
    TopicArn: msgspec.Raw = msgspec.Raw()
    Message: msgspec.Raw = msgspec.Raw()


_members = msgspec.json.Decoder(_Members).decode


def classify(message: Message, limits: Limits) -> Ticket | Pointer | Plain:
    """What a message is, once out of its SNS envelopes. Makes no request."""
    if isinstance(message, Ticket):
        check_ticket(message, limits)
        return message
    return _classify(message, limits, _MOST_ENVELOPES)


def is_unmistakable(body: str | bytes, limits: Limits) -> bool:
    """Whether a reader would take this body for plain data, just as it is."""
    try:
        found = classify(body, limits)
    except ClaimCheckError:
        return False
    return isinstance(found, Plain) and found.body is body


def _classify(message: str | bytes, limits: Limits, envelopes: int) -> Ticket | Pointer | Plain:
    data = message_bytes(message, limits)
    if _POINTER.match(data):
        return _pointer(data)
    if not _OBJECT.match(data) or not (
        _TICKET_MEMBER.search(data) or _ENVELOPE_MEMBER.search(data)
    ):
        return Plain(message)
    try:
        return Ticket.parse(data, limits)
    except InvalidTicket:
        try:
            members = _members(data)
        except (ValueError, msgspec.DecodeError):
            raise InvalidTicket(
                "the message looks like a ticket or an SNS envelope, but is not valid JSON;"
                " check whether it was cut or altered on the way"
            ) from None
        if members.claimcheck:
            raise
    if bytes(members.Type) != b'"Notification"' or bytes(members.Message)[:1] != b'"':
        return Plain(message)
    if not envelopes:
        raise InvalidTicket("the message is inside too many SNS envelopes; use raw delivery")
    try:
        text = msgspec.json.decode(members.Message, type=str)
    except (ValueError, msgspec.DecodeError):
        raise InvalidTicket("the SNS envelope holds invalid text; check its publisher") from None
    inner = _classify(text, limits, envelopes - 1)
    # Without a topic this may be the user's own JSON, which must reach them whole.
    return Plain(message) if isinstance(inner, Plain) and not members.TopicArn else inner


def _pointer(data: bytes) -> Pointer:
    try:
        if not nests_deeper(data, 16):
            return msgspec.json.decode(data, type=tuple[str, Pointer])[1]
    except (ValueError, msgspec.DecodeError):
        pass
    raise InvalidTicket("the message is a malformed AWS pointer; check the producer that wrote it")
