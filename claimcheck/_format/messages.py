"""Tell apart what a queue may deliver: a ticket, an AWS pointer, an envelope or plain data."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from .._limits import Limits
from ..errors import ClaimCheckError, InvalidTicket
from .json_depth import nests_deeper
from .ticket import BOM, Ticket, check_ticket, message_bytes

Message = Ticket | str | bytes | Mapping[str, Any]

_POINTER_CLASSES = (
    "software.amazon.payloadoffloading.PayloadS3Pointer",
    "com.amazon.sqs.javamessaging.MessageS3Pointer",
)
_POINTER = re.compile(rb'\s*\[\s*"(?:%b)"' % "|".join(map(re.escape, _POINTER_CLASSES)).encode())
_OBJECT = re.compile(rb"\s*\{")
_TICKET_MEMBER = re.compile(rb'"claimcheck"\s*:')
_NOTIFICATION = re.compile(rb'"Type"\s*:\s*"Notification"')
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
    detail: msgspec.Raw = msgspec.Raw()
    detail_type: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="detail-type")


_members = msgspec.json.Decoder(_Members).decode


def classify(message: Message, limits: Limits) -> Ticket | Pointer | Plain:
    """What a message is, once out of its SNS and EventBridge envelopes. Makes no request."""
    if isinstance(message, Ticket):
        check_ticket(message, limits)
        return message
    if not isinstance(message, Mapping):
        return _classify(message, limits, _MOST_ENVELOPES)
    found = _classify(text := json_of(message), limits, _MOST_ENVELOPES)
    if isinstance(found, Plain) and found.body is text:
        raise InvalidTicket("the dict holds no ticket; pass an ordinary message as text")
    return found


def json_of(message: Mapping[str, Any]) -> bytes:
    """The text of a message that a client or a router has already parsed."""
    try:
        return msgspec.json.encode(dict(message))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        raise InvalidTicket("the dict is not plain JSON; pass the message as it arrived") from None


def detail_of(data: bytes) -> bytes | None:
    """The content of an EventBridge event; None for any other message."""
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        if (members := _members(data)).detail_type:
            return bytes(members.detail)
    return None


def message_kind(message: str | bytes) -> Literal["ticket", "pointer", "envelope", "plain"]:
    """What a message looks like from outside, whether or not it is valid. Parses nothing.

    An "envelope" is from SNS, or from EventBridge with a ticket, so it may have other subscribers.
    A "pointer" is from AWS's extended clients. A reader takes any "plain" message just as it is.
    """
    data = message.encode("utf-8", "surrogatepass") if isinstance(message, str) else message
    data = data.removeprefix(BOM)
    if _POINTER.match(data):
        return "pointer"
    if not _OBJECT.match(data):
        return "plain"
    if b'"Notification"' in data and _NOTIFICATION.search(data):
        return "envelope"
    if _TICKET_MEMBER.search(data):
        return "envelope" if b'"detail-type"' in data else "ticket"
    return "plain"


def is_unmistakable(body: str | bytes, limits: Limits) -> bool:
    """Whether a reader would take this body for plain data, just as it is."""
    try:
        found = classify(body, limits)
    except ClaimCheckError:
        return False
    return isinstance(found, Plain) and found.body is body


def _classify(message: str | bytes, limits: Limits, envelopes: int) -> Ticket | Pointer | Plain:
    data = message_bytes(message, limits)
    kind = message_kind(data)
    if kind == "pointer":
        return _pointer(data)
    if kind == "plain":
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
    if detail := detail_of(data):
        content: str | bytes = detail
    elif bytes(members.Type) == b'"Notification"' and bytes(members.Message)[:1] == b'"':
        try:
            content = msgspec.json.decode(members.Message, type=str)
        except (ValueError, msgspec.DecodeError):
            raise InvalidTicket("the SNS envelope's text is invalid; check its publisher") from None
    else:
        return Plain(message)
    if not envelopes:
        raise InvalidTicket("the message is inside too many SNS envelopes; use raw delivery")
    inner = _classify(content, limits, envelopes - 1)
    # Without a topic this may be the user's own JSON, which must reach them whole.
    return Plain(message) if isinstance(inner, Plain) and not members.TopicArn else inner


def _pointer(data: bytes) -> Pointer:
    try:
        if not nests_deeper(data, 16):
            return msgspec.json.decode(data, type=tuple[str, Pointer])[1]
    except (ValueError, msgspec.DecodeError):
        pass
    raise InvalidTicket("the message is a malformed AWS pointer; check the producer that wrote it")
