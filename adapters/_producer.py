"""What every producer does: fit the budget, store, publish, and say what was not confirmed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from claimcheck import ClaimCheck, ClaimCheckError, Sent, Ticket, TooLarge

from ._calls import Calls, ThreadCalls, finish

Options = Mapping[str, Any]
LONGEST_ID = "0" * 32 + "-1000000" * 2 + f"-{1 << 62}" * 2
_PUT_OPTIONS = ("header", "item_type", "idempotency_key")


class NotSent(ClaimCheckError):
    """The broker refused a message, or did not confirm it."""

    def __init__(self, message: str, retryable: bool = True) -> None:
        super().__init__(message)
        self.retryable = retryable


class Outgoing(NamedTuple):
    ticket: Ticket
    text: str
    options: Options
    size: int

    @property
    def id(self) -> str:
        """For deduplication. Two ways to cut a payload can share a page number and count, so
        it also says which items the page holds."""
        t = self.ticket
        return f"{t.id}-{t.page}-{t.page_count}-{t.first_item}-{t.count}"


class Outlet(ABC):
    """What is particular to sending on one broker."""

    limit: int
    """The most bytes in a message, and in a batch of them."""
    batch = 1

    @abstractmethod
    def overhead(self, options: Options) -> int:
        """The bytes that the broker counts beside the body. Raises for options it would refuse."""

    @abstractmethod
    def publish(self, message: Outgoing) -> Any:
        """Return once the broker has confirmed the message."""

    def publish_batch(self, messages: Sequence[Outgoing]) -> list[Any]:
        """A result or a `NotSent` for each message; needed if `batch` is above 1."""
        raise NotImplementedError

    def own_id(self, options: Options) -> object:
        """The deduplication id that the caller chose, if any."""
        return None

    def close(self) -> None:  # noqa: B027
        pass


def byte_size(value: object) -> int:
    if isinstance(value, bytes | bytearray | memoryview):
        return memoryview(value).nbytes
    return 0 if value is None else len(str(value).encode())


def require_known(options: Options, *names: str) -> None:
    if unknown := options.keys() - names:
        raise TypeError(f"unknown option {min(unknown)!r}; this broker takes {', '.join(names)}")


def require_budget(cc: ClaimCheck, limit: int) -> None:
    if cc.max_message_bytes > limit:
        raise ValueError(
            f"max_message_bytes is {cc.max_message_bytes:,}, but this broker takes {limit:,};"
            f" use ClaimCheck(..., max_message_bytes={limit})"
        )


def room_beside(cc: ClaimCheck, overhead: int) -> int:
    if overhead >= cc.max_message_bytes:
        raise TooLarge(
            f"the attributes take {overhead:,} of the message's {cc.max_message_bytes:,} bytes;"
            " shorten them, or raise `max_message_bytes`"
        )
    return cc.max_message_bytes - overhead


def _note_unsent(error: BaseException, tickets: list[Ticket]) -> None:
    """Their blobs stay, since a message that was not confirmed may have got through."""
    error.__dict__.update(ticket=tickets[0] if tickets else None, unsent=tickets)


class _Draft(NamedTuple):
    """A message whose options have been checked, before anything is stored."""

    items: Any
    put_options: dict[str, Any]
    options: Options
    overhead: int
    room: int

    def carrying(self, ticket: Ticket) -> Outgoing:
        text = str(ticket)
        if len(text) > self.room:
            raise TooLarge(
                f"the ticket needs {len(text):,} bytes, but the message has {self.room:,} left;"
                f" send it as pages, or make it with put(..., max_message_bytes={self.room})"
            )
        return Outgoing(ticket, text, self.options, len(text) + self.overhead)


class AsyncProducer:
    """`await send(items)`. Options that are not `put`'s go to the broker's client."""

    def __init__(self, cc: ClaimCheck, outlet: Outlet, calls: Calls) -> None:
        require_budget(cc, outlet.limit)
        self._cc = cc
        self._outlet = outlet
        self._calls = calls

    async def __call__(self, items: Any, /, **options: Any) -> Sent:
        """Send a list or a Ticket as one message."""
        draft = self._draft(items, options)
        message = draft.carrying(await self._ticket(draft))
        try:
            return Sent(message.ticket, await self._calls.broker(self._outlet.publish, message))
        except BaseException as error:
            _note_unsent(error, [message.ticket])
            raise

    async def pages(self, items: Any, /, batches: int = 1, **options: Any) -> list[Sent]:
        """Send a list or a Ticket as one message for every `batches` batches."""
        if type(batches) is not int or batches < 1:
            raise ValueError(f"batches must be a whole number, 1 or more; got {batches!r}")
        draft = self._draft(items, options)
        self._require_distinct_ids([draft, draft])
        whole = await self._ticket(draft)
        if self._calls.awaits:
            pages = await self._cc.apages(whole, batches, max_message_bytes=draft.room)
        else:
            pages = self._cc.pages(whole, batches, max_message_bytes=draft.room)
        return await self._publish([draft.carrying(page) for page in pages])

    async def many(
        self, payloads: Iterable[Any], /, each: Iterable[Options] | None = None, **options: Any
    ) -> list[Sent]:
        """Send several lists or Tickets. `each` has the options that differ between them."""
        payloads = list(payloads)
        extras = [{}] * len(payloads) if each is None else list(each)
        if len(extras) != len(payloads):
            raise ValueError(f"`each` has {len(extras)} entries for {len(payloads)} payloads")
        pairs = zip(payloads, extras, strict=True)
        drafts = [self._draft(items, {**options, **extra}) for items, extra in pairs]
        self._require_distinct_ids(drafts)
        return await self._publish([draft.carrying(await self._ticket(draft)) for draft in drafts])

    def _draft(self, items: Any, options: dict[str, Any]) -> _Draft:
        ours = {name: options.pop(name) for name in _PUT_OPTIONS if name in options}
        if isinstance(items, Ticket) and any(value is not None for value in ours.values()):
            raise ValueError("a ticket is sent as it is; leave out header, item_type and the key")
        overhead = self._outlet.overhead(options)
        return _Draft(items, ours, options, overhead, room_beside(self._cc, overhead))

    def _require_distinct_ids(self, drafts: Sequence[_Draft]) -> None:
        ids = [own for draft in drafts if (own := self._outlet.own_id(draft.options))]
        if len(set(ids)) < len(ids):
            raise ValueError(
                "these messages share a deduplication id, so the broker would keep only one;"
                " leave it out, and pass idempotency_key instead"
            )

    async def _ticket(self, draft: _Draft) -> Ticket:
        if isinstance(draft.items, Ticket):
            return draft.items
        if self._calls.awaits:
            return await self._cc.aput(
                draft.items, max_message_bytes=draft.room, **draft.put_options
            )
        return self._cc.put(draft.items, max_message_bytes=draft.room, **draft.put_options)

    async def _publish(self, messages: list[Outgoing]) -> list[Sent]:
        outlet, call = self._outlet, self._calls.broker
        results: list[Any] = []
        try:
            for batch in self._batches(messages):
                if len(batch) == 1:
                    results.append(await call(outlet.publish, batch[0]))
                    continue
                results += await call(outlet.publish_batch, batch)
                for result in results[-len(batch) :]:
                    if isinstance(result, NotSent):
                        raise result
        except BaseException as error:
            unsent = [
                message.ticket
                for at, message in enumerate(messages)
                if at >= len(results) or isinstance(results[at], NotSent)
            ]
            _note_unsent(error, unsent)
            raise
        return [Sent(m.ticket, result) for m, result in zip(messages, results, strict=True)]

    def _batches(self, messages: list[Outgoing]) -> Iterator[list[Outgoing]]:
        batch: list[Outgoing] = []
        size = 0
        for message in messages:
            if len(batch) == self._outlet.batch or size + message.size > self._outlet.limit:
                yield batch
                batch, size = [], 0
            batch.append(message)
            size += message.size
        if batch:
            yield batch


class Producer:
    """`send(items)`. Options that are not `put`'s go to the broker's client."""

    def __init__(self, cc: ClaimCheck, outlet: Outlet) -> None:
        self._outlet = outlet
        self._blocking = AsyncProducer(cc, outlet, Calls())
        self.aio = AsyncProducer(cc, outlet, ThreadCalls())
        """The same producer for async code."""

    def __call__(self, items: Any, /, **options: Any) -> Sent:
        """Send a list or a Ticket as one message."""
        return finish(self._blocking(items, **options))

    def pages(self, items: Any, /, batches: int = 1, **options: Any) -> list[Sent]:
        """Send a list or a Ticket as one message for every `batches` batches."""
        return finish(self._blocking.pages(items, batches, **options))

    def many(
        self, payloads: Iterable[Any], /, each: Iterable[Options] | None = None, **options: Any
    ) -> list[Sent]:
        """Send several lists or Tickets. `each` has the options that differ between them."""
        return finish(self._blocking.many(payloads, each, **options))

    def close(self) -> None:
        """Free what the producer opened. The caller's client stays open."""
        self._outlet.close()
