"""The front door. Each call picks the steps of one operation and runs them, sync or async."""

from __future__ import annotations

import io
import os
import re
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterable, Mapping
from datetime import timedelta
from functools import partial
from typing import IO, Any, TypeVar, overload

from ._codec.settings import CodecSettings
from ._expiry.keeper import ensure_rule
from ._format import layout
from ._format.encryption import Encryption
from ._format.messages import Message, Plain, classify
from ._format.ticket import DEFAULT_LIMITS, Ticket, not_a_ticket
from ._limits import Limits, require_count
from ._reading import body as bodies
from ._reading.items import OnInvalid, Parsed, Stored
from ._reading.payload import Payload
from ._runtime import steps
from ._runtime.steps import Steps, arun, run
from ._transfer import aws_pointers
from ._transfer.context import Context
from ._transfer.upload import Upload
from ._upkeep import payloads
from ._upkeep.sweep import Swept, sweep
from ._writing import put, wrap
from ._writing.draft import Draft
from ._writing.draw import Draw
from ._writing.offload import offload
from .errors import InvalidTicket
from .stores import Store, open_store

T = TypeVar("T")
_Parse = Callable[[Any], Any]
_USUAL_BUDGET = 65_536


class ClaimCheck:
    """Sends lists through `store` and reads them back. Safe to share, and to use after a fork."""

    def __init__(
        self,
        store: Store | str | os.PathLike[str],
        *,
        ttl: timedelta | str = "45d",
        batch_size: int = 10_000,
        max_message_bytes: int | None = None,
        inline: bool = True,
        concurrency: int = 10,
        timeout: float | timedelta | str = "60s",
        limits: Limits = DEFAULT_LIMITS,
        lifecycle: bool = True,
        encryption: Encryption | None = None,
        pointer_keys: str | re.Pattern[str] | None = None,
        convert: Mapping[type, Callable[[Any], Any]] | None = None,
        columns: bool = True,
    ) -> None:
        require_count("batch_size", batch_size)
        require_count("concurrency", concurrency)
        if max_message_bytes is None:
            max_message_bytes = min(_USUAL_BUDGET, limits.max_message_bytes)
        if isinstance(timeout, int | float):
            timeout = f"{timeout:f}s"
        require_count("max_message_bytes", max_message_bytes)
        if max_message_bytes > limits.max_message_bytes:
            raise ValueError("max_message_bytes is above Limits.max_message_bytes; lower it")
        if encryption is not None and not isinstance(encryption, Encryption):
            raise TypeError('encryption must be like Encryption({"key-id": key})')
        self._owns_store = not isinstance(store, Store)
        self._context = Context(
            ttl=layout.parse_duration(ttl),
            timeout=layout.parse_duration(timeout, "timeout").total_seconds(),
            codec=CodecSettings.checked(limits, convert, columns),
            store=store if isinstance(store, Store) else open_store(store),
            batch_size=batch_size,
            message_budget=max_message_bytes,
            inline=inline,
            concurrency=concurrency,
            limits=limits,
            lifecycle=lifecycle,
            encryption=encryption,
            pointer_keys=None if pointer_keys is None else re.compile(pointer_keys),
        )

    @property
    def store(self) -> Store:
        return self._context.store

    @property
    def ttl(self) -> timedelta:
        return self._context.ttl

    @property
    def max_message_bytes(self) -> int:
        return self._context.message_budget

    @property
    def limits(self) -> Limits:
        return self._context.limits

    # Lists

    def put(
        self,
        items: Iterable[Any],
        *,
        header: Mapping[str, Any] | None = None,
        item_type: Any = None,
        idempotency_key: str | None = None,
        max_message_bytes: int | None = None,
    ) -> Ticket:
        """Store the items, and return once every blob is stored."""
        options = self._context.budget(max_message_bytes), header, item_type, idempotency_key
        return run(put.put(self._context, Draw(items), False, *options))

    async def aput(
        self,
        items: Iterable[Any] | AsyncIterable[Any],
        *,
        header: Mapping[str, Any] | None = None,
        item_type: Any = None,
        idempotency_key: str | None = None,
        max_message_bytes: int | None = None,
    ) -> Ticket:
        options = self._context.budget(max_message_bytes), header, item_type, idempotency_key
        return await arun(put.put(self._context, Draw(items, True), True, *options))

    @overload
    def open(
        self,
        message: Message,
        item_type: type[T],
        *,
        plain: _Parse | None = None,
        on_invalid: OnInvalid | None = None,
    ) -> Payload[T]: ...

    @overload
    def open(
        self,
        message: Message,
        item_type: Any = None,
        *,
        plain: _Parse | None = None,
        on_invalid: OnInvalid | None = None,
    ) -> Payload[Any]: ...

    def open(
        self,
        message: Message,
        item_type: Any = None,
        *,
        plain: _Parse | None = None,
        on_invalid: OnInvalid | None = None,
    ) -> Payload[Any]:
        """The payload behind a message. Makes no request."""
        found = bodies.find(self._context, message)
        if isinstance(found, Ticket) and found.kind == "items":
            return Payload(Stored(self._context, found), item_type, on_invalid)
        if plain is None:
            if isinstance(found, Plain):
                raise not_a_ticket()
            raise InvalidTicket(
                "the message stands for one body, not for items;"
                " read it with restore() or stream(), or pass plain=json.loads"
            )
        contents = Parsed(self._context, found, plain)
        if isinstance(found, Plain):
            run(contents.load())
        return Payload(contents, item_type, on_invalid)

    @overload
    def wrap(self, send: Callable[..., Coroutine[Any, Any, Any]]) -> wrap.AsyncSend: ...

    @overload
    def wrap(self, send: Callable[..., Any]) -> wrap.Send: ...

    def wrap(self, send: Callable[..., Any]) -> Any:
        """Turn a function that sends text into one that sends lists; async if `send` is."""
        return wrap.wrap(self._context, send)

    def draft(self, items: Any, /, **options: Any) -> Draft:
        """Begin a message, in a producer of your own. Reads and stores nothing yet.

        `items` are those of `put`, or a `Ticket` to forward. `put`'s options are kept for storing,
        and the others become `Draft.options`. Raises `ValueError` for any that do not apply.
        """
        return Draft(self._context, items, options)

    # Bodies

    def offload(
        self,
        body: str | bytes | IO[bytes],
        *,
        header: Mapping[str, Any] | None = None,
        max_message_bytes: int | None = None,
    ) -> str | bytes:
        """The body itself if it fits in a message, else the text of a ticket for it."""
        budget = self._context.budget(max_message_bytes)
        return run(offload(self._context, body, header, budget, False))

    async def aoffload(
        self,
        body: str | bytes | IO[bytes],
        *,
        header: Mapping[str, Any] | None = None,
        max_message_bytes: int | None = None,
    ) -> str | bytes:
        budget = self._context.budget(max_message_bytes)
        return await arun(offload(self._context, body, header, budget, True))

    def restore(self, message: Message) -> str | bytes:
        """What was offloaded, whole."""
        return run(bodies.restore(self._context, bodies.find_body(self._context, message)))

    async def arestore(self, message: Message) -> str | bytes:
        return await arun(bodies.restore(self._context, bodies.find_body(self._context, message)))

    def stream(self, message: Message) -> io.BufferedReader:
        """What was offloaded, as a lazy binary file."""
        parts = bodies.parts(self._context, bodies.find_body(self._context, message))
        return io.BufferedReader(bodies.PartsFile(steps.stream(parts)), 1 << 16)

    def astream(self, message: Message) -> AsyncGenerator[bytes, None]:
        """What was offloaded, as parts of up to 8 MiB."""
        return steps.astream(bodies.parts(self._context, bodies.find_body(self._context, message)))

    def put_pointer(self, text: str) -> str:
        """Store text for a consumer that still uses AWS's extended client; gives its pointer."""
        return run(aws_pointers.write(self._context, text))

    async def aput_pointer(self, text: str) -> str:
        return await arun(aws_pointers.write(self._context, text))

    # Stored payloads

    def ticket(self, message: Message) -> Ticket:
        """The ticket in a message, whatever its kind. Makes no request and needs no key."""
        found = classify(message, self.limits)
        if not isinstance(found, Ticket):
            raise InvalidTicket("the message is not a ticket; pass it as the producer sent it")
        return found

    def verify(self, message: Message) -> None:
        """Raise unless every blob of a list or a body is there. Downloads no batch."""
        run(bodies.verify(self._context, classify(message, self.limits)))

    async def averify(self, message: Message) -> None:
        await arun(bodies.verify(self._context, classify(message, self.limits)))

    def pages(
        self, message: Message, batches: int = 1, *, max_message_bytes: int | None = None
    ) -> list[Ticket]:
        """Tickets for `batches` batches each, which stand alone. Copies nothing."""
        return run(payloads.pages(self._context, self.ticket(message), batches, max_message_bytes))

    async def apages(
        self, message: Message, batches: int = 1, *, max_message_bytes: int | None = None
    ) -> list[Ticket]:
        ticket = self.ticket(message)
        return await arun(payloads.pages(self._context, ticket, batches, max_message_bytes))

    def renew(self, message: Message, ttl: timedelta | str | None = None) -> Ticket:
        """A ticket with the same id and batches that lasts at least `ttl` from now."""
        return run(self._renew(message, ttl))

    async def arenew(self, message: Message, ttl: timedelta | str | None = None) -> Ticket:
        return await arun(self._renew(message, ttl))

    def _renew(self, message: Message, ttl: timedelta | str | None) -> Steps[Ticket]:
        upload = Upload(self._context, self.ttl if ttl is None else layout.parse_duration(ttl))
        return payloads.renew(upload, self.ticket(message), self.max_message_bytes)

    def delete(self, message: Message) -> None:
        """Delete a ticket's blobs now. Does nothing for a plain message or an AWS pointer."""
        run(payloads.delete(self._context, message))

    async def adelete(self, message: Message) -> None:
        await arun(payloads.delete(self._context, message))

    # The store

    def sweep(self, dry_run: bool = False) -> Swept:
        """Delete every expired payload in the store, whatever its TTL was."""
        return run(sweep(self._context, dry_run))

    async def asweep(self, dry_run: bool = False) -> Swept:
        return await arun(sweep(self._context, dry_run))

    def ensure_lifecycle(self) -> bool:
        """Add the bucket rule for this TTL unless one covers it; True if it was added."""
        return run(self._context.call(partial(ensure_rule, self.store, self.ttl)))

    async def aensure_lifecycle(self) -> bool:
        return await arun(self._context.call(partial(ensure_rule, self.store, self.ttl)))

    def close(self) -> None:
        """End idle threads, and close a store that was given as a URL."""
        self._context.close()
        if self._owns_store:
            self.store.close()

    async def aclose(self) -> None:
        import asyncio

        await asyncio.to_thread(self.close)

    def __enter__(self) -> ClaimCheck:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> ClaimCheck:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<ClaimCheck {self.store.url}>"
