"""One large str, bytes or file that is no list."""

from __future__ import annotations

import io
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any

from . import pointers, reader, writer
from .body_source import Body
from .depot import Depot
from .encryption import admit
from .errors import InvalidTicket, PayloadCorrupt, TooLarge
from .messages import Message, Plain, Pointer, classify, is_unmistakable
from .steps import Out, Steps, Stream
from .ticket import Ticket

Found = Ticket | Pointer | Plain


def offload(depot: Depot, body: Any, most: int | None, awaits: bool) -> Steps[str | bytes]:
    budget = depot.budget(most)
    source = Body(body, depot.limits, awaits)
    if depot.inline and depot.encryption is None:
        small = yield from source.whole(budget)
        if small is not None:
            unchanged = body if isinstance(body, str | bytes) else small
            if _can_travel(unchanged) and is_unmistakable(unchanged, depot.limits):
                return unchanged
    return str((yield from writer.write(depot, source, {}, budget)))


def _can_travel(body: str | bytes) -> bool:
    """No broker client can encode a lone surrogate."""
    return isinstance(body, bytes) or body.encode(errors="replace").decode() == body


def find(depot: Depot, message: Message) -> Found:
    """What a message stands for, if this reader may trust it. Makes no request."""
    found = classify(message, depot.limits)
    admit(depot.encryption, found if isinstance(found, Ticket) else None)
    if isinstance(found, Pointer):
        pointers.key_of(depot, found)
    return found


def find_body(depot: Depot, message: Message) -> Found:
    found = find(depot, message)
    if isinstance(found, Ticket) and found.kind == "items":
        raise InvalidTicket(f"payload {found.id} is a list of items; read it with open()")
    return found


def parts(depot: Depot, found: Found, limit: str = "max_payload_bytes") -> Stream[bytes]:
    if isinstance(found, Plain):
        body = found.body
        yield Out(body.encode("utf-8", "surrogatepass") if isinstance(body, str) else bytes(body))
    elif isinstance(found, Pointer):
        yield from pointers.read(depot, pointers.key_of(depot, found), limit)
    else:
        depot.limits.check(limit, found.raw_bytes, f"the size of payload {found.id}")
        entries = yield from reader.blobs_of(depot, found)
        yield from reader.read(depot, found, entries, reader.hand_on)


def verify(depot: Depot, found: Found) -> Steps[None]:
    if isinstance(found, Ticket):
        yield from reader.verify(depot, found)
    elif isinstance(found, Pointer):
        yield from depot.call(partial(depot.store.size, pointers.key_of(depot, found)))


def restore(depot: Depot, found: Found) -> Steps[str | bytes]:
    if isinstance(found, Plain):
        return found.body
    try:
        return (yield from _load(depot, found))
    except MemoryError:
        raise TooLarge("the body does not fit in memory; read it with stream()") from None


def _load(depot: Depot, found: Ticket | Pointer) -> Steps[str | bytes]:
    whole = io.BytesIO()
    with closing(parts(depot, found, "max_restore_bytes")) as steps:
        for step in steps:
            if isinstance(step, Out):
                whole.write(step.value)
                step = None
            yield step
    if isinstance(found, Ticket) and found.kind == "bytes":
        return whole.getvalue()
    try:
        return whole.getvalue().decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise PayloadCorrupt("the stored text is not UTF-8; read its bytes with stream()") from None


class PartsFile(io.RawIOBase):
    """A binary file over parts that arrive on demand."""

    def __init__(self, parts: Generator[bytes, None, None]) -> None:
        self._parts = parts
        self._part = memoryview(b"")
        self._failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def _current(self) -> memoryview:
        if self._failure is not None:  # a second read must not pass for the end of the file
            raise self._failure
        try:
            while not self._part and (part := next(self._parts, None)) is not None:
                self._part = memoryview(part)
        except BaseException as error:
            self._failure = error
            raise
        return self._part

    def readinto(self, buffer: Any) -> int:
        part = self._current()
        size = min(len(buffer), len(part))
        buffer[:size], self._part = part[:size], part[size:]
        return size

    def readall(self) -> bytes:
        whole = io.BytesIO()
        while part := self._current():
            self._part = part[whole.write(part) :]
        return whole.getvalue()

    def close(self) -> None:
        self._parts.close()
        super().close()
