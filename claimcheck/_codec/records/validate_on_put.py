"""Validation at the producer: store what a reader with the same item type will get back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import cached_property, partial
from operator import attrgetter, is_
from typing import Any, NamedTuple, SupportsFloat

from pydantic import ValidationError

from ..settings import CodecSettings
from ..values.column_packer import pack_columns
from ..values.column_writer import ColumnWriter
from ..values.columns import LEAVES, MIXED, Column, each, split
from ..values.conversions import SCALARS
from ..values.runs import whole_run
from ..values.unstorable import UnknownType, Unstorable, unknown
from .alignment import Alignment, member_of
from .bytes_encodings import note_encodings
from .comparison import Comparison, unequal
from .declared_input import DeclaredInput
from .faults import why_invalid
from .hidden_values import dump_of, require_nothing_hidden
from .item_config import ConfiguredType
from .kinds import UTF8, conversion, field_names, origin_of
from .schemas import validator_for
from .snapshots import Snapshots
from .validate_on_read import Failures, RunValidator

_CHANGES = (
    "would not come back as it is through `item_type`; look for a subclass with more fields,"
    " two members of a union that fit it, or a validator that changes its own output"
)


class Validated(NamedTuple):
    """An object that only validation can turn into data, such as an ORM's, and its result."""

    given: Any
    valid: Any


class DumpsOf(NamedTuple):
    """An item type whose serializers have been applied to the items, and must not be again."""

    item_type: Any


class ProducerValidator:
    """Validates the items of `put(..., item_type=...)`, and chooses what to store for each.

    That is the validated value, unless validating it again would change it. Then the input of
    its fields is stored, so that the reader's validation is the only one that takes effect.
    Neither is stored if the item type hides a part of the value.
    """

    def __init__(self, item_type: Any, settings: CodecSettings) -> None:
        self._are_dumps = isinstance(item_type, DumpsOf)
        self._item_type = item_type = item_type.item_type if self._are_dumps else item_type
        self._settings = settings
        self._validator = validator_for(item_type)
        self._snapshots = Snapshots(settings)
        self._comparison = Comparison(settings.custom)
        records = (cls for cls in self._validator.schema.classes if field_names(cls) is not None)
        self._classes = tuple(map(origin_of, records))
        # Writing records of the item type itself proves that they come back.
        self._own = {item_type} if item_type in self._classes else set()

    @cached_property
    def _input(self) -> DeclaredInput:
        return DeclaredInput(self._validator, self._settings)

    def note_encodings(self, stored: Column) -> None:
        is_configured = isinstance(self._item_type, ConfiguredType)
        outer = self._item_type.bytes_encoding if is_configured else UTF8
        note_encodings(stored, self._validator, outer)

    def validated(self, item: Any) -> Validated:
        try:
            return Validated(item, self._validator(item))
        except ValidationError as error:
            raise Unstorable(why_invalid(error, self._item_type)) from None
        except StopIteration as error:  # It would silently end a loop of the caller's.
            raise RuntimeError("a validator raised StopIteration") from error

    def columns(
        self, items: Sequence[Any], new_writer: Callable[[], ColumnWriter]
    ) -> tuple[Column, Column]:
        """Give two columns: the items as they were given, for the digest, and as they are stored.

        An object that is not data, such as an ORM's, counts as its validated value in both.
        """
        if Validated not in set(map(type, items)):
            with suppress(UnknownType):
                return self._of_data(items, new_writer().column(items), new_writer)
            items = [self._if_no_data(item) for item in items]
        held = [int(type(item) is Validated) for item in items]
        if not any(held):
            return self._of_data(items, new_writer().column(items), new_writer)  # This raises.
        if not all(held):
            parts = [self.columns(part, new_writer) for part in split(items, held, 2)]
            givens, kept = zip(*parts, strict=True)
            return Column(MIXED, len(held), held, givens), Column(MIXED, len(held), held, kept)
        given, valid = zip(*items, strict=True)
        self._require_bare_values_shown(valid)
        stored = self._stored(valid, new_writer())
        _require_same_numbers(stored, given)
        return stored, stored

    def _if_no_data(self, item: Any) -> Any:
        self._snapshots.size[0] = 0
        try:
            return self._snapshots.of(item)
        except UnknownType:
            return self.validated(item)

    def _of_data(
        self, items: Sequence[Any], given: Column, new_writer: Callable[[], ColumnWriter]
    ) -> tuple[Column, Column]:
        if set(map(type, items)) == self._own:
            return given, given
        valid = self._read(given)
        self._require_same_classes(given, valid)
        self._require_bare_values_shown(valid)
        with suppress(Unstorable):
            return given, self._stored(valid, new_writer(), given)
        # Some validator changes or rejects its own output. The input will do instead, but
        # only if it validates to the same value each time.
        if self._comparison.differences(valid, self._read(given)):
            raise Unstorable(_CHANGES)
        returns = self._which_return(valid, new_writer)
        if all(returns) and len(items) > 1:
            raise Unstorable(_CHANGES)  # The encoder halves the run to find the item.
        if len(set(returns)) < 2:
            return given, self._stored_input(items, valid, given, new_writer)
        inputs, (changing, returning) = split(items, returns, 2)[0], split(valid, returns, 2)
        as_input = self._stored_input(inputs, changing, new_writer().column(inputs), new_writer)
        as_valid = self._stored(returning, new_writer())
        return given, Column(MIXED, len(items), returns, [as_input, as_valid])

    def _require_bare_values_shown(self, valid: Sequence[Any]) -> None:
        """The writer applies the serializers of records, but knows nothing of any others."""
        schema = self._validator.schema
        if schema.serializes_bare_values and schema.hides_values and not self._are_dumps:
            require_nothing_hidden(valid, self._validator)

    def _which_return(
        self, valid: Sequence[Any], new_writer: Callable[[], ColumnWriter]
    ) -> list[int]:
        """1 for each value that validation leaves as it is, else 0. Empty if that is unknown."""
        with suppress(Unstorable), (writer := new_writer()).inside_record(dump=False):
            changed = self._changed(valid, writer.column(valid))
            return [int(at not in changed) for at in range(len(valid))]
        # The writer has refused some record, perhaps because its dump hides a value.
        if not self._are_dumps:
            require_nothing_hidden(valid, self._validator)
        with suppress(Unstorable), (writer := new_writer()).inside_record(dump=True):
            dumps = writer.column([dump_of(value, self._validator) for value in valid])
            changed = {*unequal(valid, self._try_reading(dumps)[0])}
            return [int(at not in changed) for at in range(len(valid))]
        return []

    def _stored_input(
        self,
        items: Sequence[Any],
        valid: Sequence[Any],
        given: Column,
        new_writer: Callable[[], ColumnWriter],
    ) -> Column:
        """The column `given` of the items, without the keys that validation does not need."""

        def comes_back(value: Any, data: Any) -> bool:
            return not self._changed([value], new_writer().column([data]))

        for may_learn in (True, False):
            cut = items if self._are_dumps else list(map(self._input.of, items, each(given)))
            if all(map(is_, cut, items)):
                return given
            if not (changed := self._changed(valid, column := new_writer().column(cut))):
                return column
            for at in sorted(changed) if may_learn else ():
                self._input.learn_keys(items[at], partial(comes_back, valid[at]))
        raise Unstorable(_CHANGES)

    def _stored(
        self, valid: Sequence[Any], writer: ColumnWriter, given: Column | None = None
    ) -> Column:
        if set(map(type, valid)) == self._own:
            return writer.column(valid)
        with writer.inside_record(dump=False):
            column = writer.column(valid)
        if given and pack_columns(given, sys.maxsize) == pack_columns(column, sys.maxsize):
            return column
        if self._changed(valid, column):
            raise Unstorable(_CHANGES)
        return column

    def _try_reading(self, column: Column) -> tuple[list[Any], Failures]:
        chunk = whole_run(column)
        reader = RunValidator(chunk.run, self._validator, restores_defaults=self._settings.columns)
        results = reader.validate(chunk)
        column.is_extended |= reader.has_restored_defaults
        return results

    def _read(self, column: Column) -> list[Any]:
        valid, failures = self._try_reading(column)
        for error in failures.values():
            if not isinstance(error, ValidationError):
                raise error
            raise Unstorable(why_invalid(error, self._item_type))
        return valid

    def _changed(self, valid: Sequence[Any], column: Column) -> set[int]:
        """The positions of the values that a reader would not get back from their column."""
        again, failures = self._try_reading(column)
        return {*failures, *self._comparison.differences(valid, again)}

    def _require_same_classes(self, given: Column, valid: list[Any]) -> None:
        """A record of a class that the item type names must not turn into another, or change."""
        for column, _, values in Alignment(given, attrgetter("children")).pairs(valid):
            kind = next(iter(column.kinds)) if len(column.kinds) == 1 else None
            if kind and issubclass(kind, self._classes):
                pairs = [p for p in zip(column.source, values, strict=True) if p[1] is not None]
                before, after = [p[0] for p in pairs], [p[1] for p in pairs]
                changed = set(self._comparison.differences(before, after))
                if changed and column.is_dump and column.is_extended:  # As in `Proof.whole`.
                    changed.intersection_update(unequal(before, after))
                if changed:
                    raise Unstorable(_CHANGES)


def _require_same_numbers(stored: Column, given: Sequence[Any]) -> None:
    """Refuse a number of another library that pydantic has rounded by way of a float."""
    for column, _, values in Alignment(stored, lambda _: True, _attribute_of).pairs(given):
        foreign = {
            kind
            for kind in set(map(type, values)) - SCALARS
            if column.tag in LEAVES and issubclass(kind, SupportsFloat | date | timedelta)
        }
        for value, kept in zip(values, column.source, strict=True) if foreign else ():
            if type(value) in foreign and isinstance(kept, SupportsFloat | date | timedelta):
                plain = value
                with suppress(UnknownType):
                    [plain] = (conversion(type(value)) or list)([value])
                if plain != kept and kept == kept:
                    cause = unknown(type(value))
                    raise Unstorable(f"holds a value that `item_type` would change: it {cause}")


def _attribute_of(holder: Any, key: Any) -> Any:
    if type(key) is str and not isinstance(holder, dict):
        return getattr(holder, key, None)
    return member_of(holder, key)
