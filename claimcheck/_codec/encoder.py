"""Turn items into encoded runs, or name the item that cannot be stored."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cached_property
from itertools import islice
from operator import length_hint
from typing import TYPE_CHECKING, Any, NamedTuple

from ormsgpack import packb

from . import blame
from .records.bytes_encodings import note_encodings
from .records.snapshots import Snapshots
from .records.writer import RecordWriter
from .settings import CodecSettings
from .values import columns, msgpack_depth
from .values.column_packer import pack_columns
from .values.column_writer import keeps_plain
from .values.row_reader import decode_rows
from .values.row_writer import (
    EXACT,
    NOT_PLAIN,
    SORTED,
    append_packed,
    array_header,
    as_rows,
    members_of,
    pack_plain,
    pack_rows,
)
from .values.unstorable import PastLimit, UnknownType, Unstorable

if TYPE_CHECKING:
    from .records.validate_on_put import ProducerValidator

# Each column of a run has a fixed cost, so longer runs are faster, up to about these lengths.
_RUN_BYTES = 16_000
_FEWEST_ITEMS, _MOST_ITEMS = 1024, 4096
_ITEMS_PER_COLUMN = 20
_MOST_RUN_BYTES = 1 << 20
RUN_OVERHEAD = 48
"""More bytes than a batch spends on holding one run."""
# These iterators run none of the user's code between two items, so the items need no snapshots.
_BUILT_IN_ITERATORS = {
    type(iter(items)) for items in ([0], (0,), range(1), {0}, deque([0]), {0: 0}.values())
}


class EncodedRun(NamedTuple):
    size: int
    data: bytes
    """Columns, or rows without the header of their array."""
    values: int | None = None
    """What columns count for against `max_values`; None for rows."""
    column_count: int = 0
    extended: bool = False
    """Whether release 0.2.0 would misread it, so that the ticket must name a newer codec."""


class Encoder:
    """Encodes the items of one payload. Finished runs collect in `runs`.

    `digest` is given the items as rows with sorted keys and set members, which is the same
    however they are divided into runs.
    """

    def __init__(
        self,
        settings: CodecSettings,
        item_type: Any = None,
        digest: Callable[[bytes], None] | None = None,
    ) -> None:
        self.runs: deque[EncodedRun] = deque()
        self.digests_as_first_release = False
        """Release 0.1.0 hashed the validated item when the original needed converting.

        This does the same, so that its idempotency keys still match.
        """
        self._settings = settings
        self._digest = digest
        self._validator: ProducerValidator | None = None
        if item_type is not None:
            from .records.validate_on_put import ProducerValidator

            self._validator = ProducerValidator(item_type, settings)
        self._tries_plain = item_type is None and keeps_plain(settings)
        limits = settings.limits
        self._room = min(
            _MOST_RUN_BYTES,
            limits.max_item_bytes,
            limits.max_values,
            limits.max_batch_bytes - RUN_OVERHEAD,
        )
        self._length = _FEWEST_ITEMS
        self._index = 0
        self._waiting: list[Sequence[Any]] = []
        """A stack of the items that are still to be encoded, with the earliest on top."""
        self._packed = bytearray()
        self._exact: list[bytes] = []
        """The gathered plain items as ormsgpack packs them, which the digest uses."""
        self._copies: list[Any] = []

    @cached_property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self._settings)

    def wanted(self, room: int) -> int:
        """How many items to take for the next run, if its batch has room for `room`."""
        return min(self._length, room)

    def take(self, items: Iterator[Any], room: int) -> bool:
        """Encode one more run at most. False if the iterator has ended."""
        wanted = self.wanted(room)
        if type(items) not in _BUILT_IN_ITERATORS:
            start = self._index
            is_full = any(map(self.gatherer(), islice(items, wanted)))
            self.flush()
            return is_full or self._index - start == wanted
        if not self._waiting:
            self._waiting.append(list(islice(items, wanted)))
        self._encode_next()
        return bool(self._waiting or length_hint(items))

    def gatherer(self) -> Callable[[Any], bool]:
        """Give a function that keeps an item as it is now, and says if it is time to `flush`."""
        gathering = self._gather()
        next(gathering)
        return gathering.send

    def _gather(self) -> Generator[bool, Any, None]:
        """Pack the items that are sent in while they are plain, and take snapshots of the rest.

        It is a generator so that its state stays in local variables from one item to the next.
        """
        item, size, end, room = (yield False), 0, 0, self._room
        if self._tries_plain and type(item) in (dict, list):
            packed, keep = self._packed, self._exact.append
            options = SORTED if self._digest else EXACT
            while True:
                try:
                    append_packed(item, packed, -1)  # `pack_plain` says why there are two.
                    if len(packed) > room:
                        size = len(packed)
                        break
                    keep(packb(item, None, options))
                except (*NOT_PLAIN, MemoryError):
                    break
                end = len(packed)
                item = yield False
            del packed[end:]
        snapshots = self._snapshots
        small, keep, copied = snapshots.small, self._copies.append, snapshots.size
        copied[0] = 0
        while size <= room:
            kind = type(item)
            if kind is str:
                size += len(item)
            elif kind not in small:
                try:
                    item = snapshots[kind](item)
                except (Unstorable, PastLimit, RecursionError) as fault:
                    held = self._validated(item) if isinstance(fault, UnknownType) else None
                    if held is None:
                        break
                    item = held
                size += copied[0]
                copied[0] = 0
            keep(item)
            item = yield size > room
        keep(item)  # It needs no copy, because it is encoded before the next item is taken.
        yield True

    def _validated(self, item: Any) -> Any:
        if self._validator is None:
            return None
        try:
            held = self._validator.validated(item)
            return held._replace(valid=self._snapshots.inside.of(held.valid))
        except (Unstorable, PastLimit, RecursionError):
            return None

    def flush(self) -> None:
        """Encode what has been gathered."""
        packed, exact, copies = self._packed, self._exact, self._copies
        self._packed, self._exact, self._copies = bytearray(), [], []
        self._waiting.append(copies)
        if exact:
            array = array_header(len(exact)) + packed
            if msgpack_depth.nests_deeper(array, self._settings.limits.max_depth + 1):
                self._waiting.append(decode_rows(array))  # The slow path finds the item.
            else:
                if self._digest:
                    self._digest(b"".join(exact))
                self._emit(EncodedRun(len(exact), bytes(packed)))
        while self._waiting:
            self._encode_next()

    def _encode_next(self) -> None:
        """Encode the next items that wait, or else leave them waiting in halves."""
        if not (items := self._waiting.pop()):
            return
        try:
            return self._emit(self._run(items))
        except (RecursionError, MemoryError) as error:
            deep = isinstance(error, RecursionError)
            fault: Exception = PastLimit("max_depth" if deep else "max_item_bytes")
        except (Unstorable, PastLimit) as error:
            fault = error.with_traceback(None)
        if len(items) > 1:
            self._waiting += items[len(items) // 2 :], items[: len(items) // 2]
        elif isinstance(fault, Unstorable):
            raise blame.invalid(items[0], self._index, fault, self._write_alone)
        else:
            raise blame.too_large(items[0], self._index, fault.args[0], self._settings.limits)

    def _emit(self, run: EncodedRun) -> None:
        self.runs.append(run)
        self._index += run.size
        per_item = max(1, len(run.data) // run.size)
        length = min(
            _MOST_ITEMS,
            max(_FEWEST_ITEMS, _RUN_BYTES // per_item, _ITEMS_PER_COLUMN * run.column_count),
        )
        self._length = max(1, min(length, self._room // 2 // per_item))

    def _write_alone(self, values: Sequence[Any]) -> RecordWriter:
        writer = RecordWriter(self._settings, self._settings.limits.max_item_bytes)
        writer.column(values)
        return writer

    def _run(self, items: Sequence[Any]) -> EncodedRun:
        limits = self._settings.limits
        room = self._room if len(items) > 1 else limits.max_item_bytes
        may_be_plain = self._tries_plain and type(items[0]) in (dict, list)
        if may_be_plain and (array := pack_plain(items, room, limits.max_depth)):
            run = self._checked(EncodedRun(len(items), members_of(array)), room)
            if self._digest:
                self._digest(members_of(pack_rows(list(items), True)))
            return run
        if self._validator is None:
            given = stored = RecordWriter(self._settings, room).column(items)
        else:
            given, stored = self._validator.columns(
                items, lambda: RecordWriter(self._settings, room)
            )
        if stored.count != len(items):
            raise RuntimeError("a validator raised StopIteration")
        if self._settings.columns:
            (self._validator.note_encodings if self._validator else note_encodings)(stored)
        is_bare = not (stored.json_positions or stored.encodings)
        if stored.tag == columns.NATIVE and is_bare:
            run = EncodedRun(len(items), members_of(stored.stored))
        elif stored.tag == columns.ROWS and is_bare:
            run = EncodedRun(len(items), members_of(stored.data))
        elif self._settings.columns:
            run = EncodedRun(len(items), *pack_columns(stored, limits.max_values))
        else:
            run = EncodedRun(len(items), members_of(pack_rows(as_rows(stored))))
        extended = any(column.is_extended for column in stored.tree())
        run = self._checked(run._replace(extended=extended), room)
        if self._digest:
            rows = as_rows(given, True)
            if self.digests_as_first_release and given is not stored:
                pairs = zip(items, rows, as_rows(stored, True), strict=True)
                rows = [new if self._write_alone([it]).widened else old for it, old, new in pairs]
            self._digest(members_of(pack_rows(rows, True)))
        return run

    def _checked(self, run: EncodedRun, room: int) -> EncodedRun:
        limits = self._settings.limits
        if len(run.data) > room:
            raise PastLimit("max_item_bytes")
        if len(run.data) + RUN_OVERHEAD > limits.max_batch_bytes:
            raise PastLimit("max_batch_bytes")
        values = run.values or msgpack_depth.bound_on_values(run.data, limits.max_values)
        if values > limits.max_values:
            raise PastLimit("max_values")
        return run
