"""Turn stored data into the reader's item type.

An item is first validated as the Python values that were stored, which is exact. If that fails,
it is tried in lax mode, then with its named tuples as dicts, then without the defaults that it
refuses, and last as JSON. So whatever the item type could have read from JSON, it reads here too.
Before each try, `text_forms.py` may turn a few values into their JSON text.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from typing import Any

import msgspec
from pydantic import ValidationError
from pydantic_core import to_json

from ...errors import InvalidItem
from ..invalid import Invalid
from ..values import user_code
from ..values.columns import NAMED, json_positions
from ..values.runs import MODELS_PER_CHUNK, Chunk, FromColumns, StoredRun, TypedItems, chunk_of
from .core_schemas import Form
from .faults import describe as describe
from .faults import why_invalid as why_invalid
from .refused_defaults import RefusedDefaults
from .schemas import Validator, copy_of, faults_of, validator_for, without_frames
from .text_forms import WithTexts, text_forms
from .unions import may_hide_failure, picks_better_members
from .unset import UnsetRestorer

# A named tuple is offered as a tuple, then as a dict, then with those inside it as dicts too.
_DICT_LEVELS = (1, 1000)
# One value can cost pydantic a fault for each field of a model, so listing all the faults of an
# item in a larger run than this could take gigabytes.
_LARGE_RUN_VALUES = 100_000
_FAILED = object()
Failures = dict[int, Exception]


class RunValidator:
    """Validates the chunks of one run, in order."""

    def __init__(
        self,
        run: StoredRun,
        validator: Validator,
        retries_as_json: bool = True,
        restores_defaults: bool = True,
    ) -> None:
        self.run = run
        self.has_restored_defaults = False
        self._restores_defaults = restores_defaults
        self._validator = validator
        self._retries_as_json = retries_as_json
        column = run.column
        self._json_items = json_positions(column) if column else set()
        self._restorer = UnsetRestorer(column) if column else None
        self._restored = 0
        self._sent: dict[int, Any] = {}
        self._may_hide_failures = may_hide_failure(validator.schema, run)
        structs = validator.structs
        self._structs = structs if structs and structs.can_read(run) else None
        # A record class never takes a tuple, so the first try would be wasted on every item.
        schema = validator.schema
        wants_dict = schema.form == Form.RECORD and not schema.shows_input_to_user_code
        self._names = column.data if column and column.tag == NAMED and wants_dict else None

    def validate(self, chunk: Chunk) -> tuple[list[Any], Failures]:
        """Give the typed items, with None for each that fails, and the failures by position."""
        failures: Failures = {}
        typed = self._structs.convert(chunk) if self._structs and not self._json_items else None
        if typed is None:
            typed = self._validate_each(chunk, failures)
        if self._restorer:
            if skipped := chunk.start - self._restored:
                self._restorer.restore([None] * skipped)
            self._restorer.restore(typed)
            self._restored = chunk.start + len(chunk)
        return typed, failures

    def _validate_each(self, chunk: Chunk, failures: Failures) -> list[Any]:
        typed: list[Any] = []
        items = iter(
            [dict(zip(self._names, row, strict=True)) for row in chunk] if self._names else chunk
        )
        if self._with_texts:
            modes = map(self._json_items.__contains__, count(chunk.start))
            items = map(self._with_texts, modes, count(chunk.start), items)
        append, first_try = typed.append, self._validator.first_try
        while len(typed) < len(chunk):
            try:
                if self._json_items or self._may_hide_failures or self._structs:
                    for position, item in enumerate(items, chunk.start + len(typed)):
                        append(self._first_try(position, item))
                else:
                    for item in items:
                        append(first_try(item))
            except Exception as error:
                try:
                    append(self._retry(chunk.start + len(typed), error))
                except user_code.UserCodeFailed as failure:
                    failures[len(typed)] = failure.error
                    self._sent[chunk.start + len(typed)] = self.run.item(chunk.start + len(typed))
                    append(None)
        return typed

    def as_sent(self, position: int) -> Any:
        """The data of an item that has failed, untouched by its validators."""
        return self._sent.pop(position)

    def _first_try(self, position: int, item: Any) -> Any:
        if position not in self._json_items:
            if self._structs and (converted := self._structs.convert([item])):
                return converted[0]
            typed = self._validator.first_try(item)
            return self._or_from_json(position, typed) if self._may_hide_failures else typed
        if structs := self._validator.structs:
            with suppress(msgspec.DecodeError):
                return structs.from_json(to_json(item))
        return self._validator.as_json(item)

    def _or_from_json(self, position: int, typed: Any) -> Any:
        """A union's catch-all may have taken what its proper member reads only from JSON."""
        with suppress(user_code.UserCodeFailed):
            other = _call(lambda: self._validator.as_json(self._fresh(position, in_json=True)))
            if picks_better_members(other, typed):
                # Exact values that only this rescues fail the proof, and are stored as JSON.
                return other if self._retries_as_json else _FAILED
        return typed

    def _fresh(self, position: int, dict_levels: int = 0, in_json: bool = False) -> Any:
        item = copy_of(self.run.item(position, dict_levels or bool(self._names)))
        return self._with_texts(in_json, position, item) if self._with_texts else item

    @cached_property
    def _with_texts(self) -> WithTexts | None:
        return text_forms(self.run, self._validator.place, self._validator.may_round)

    @cached_property
    def _has_named_tuples(self) -> bool:
        column = self.run.column
        return column is not None and any(inner.tag == NAMED for inner in column.tree())

    @cached_property
    def _refused_defaults(self) -> list[RefusedDefaults]:
        """One for Python mode, and one for JSON mode."""
        run, schema, with_texts = self.run, self._validator.schema, self._with_texts
        if with_texts is None:
            return [RefusedDefaults(run, schema)] * 2
        return [RefusedDefaults(run.mapped(partial(with_texts, m)), schema) for m in (False, True)]

    def _with_defaults(self, position: int, as_json: bool, error: Exception) -> Any:
        """Give an item that failed only because of its class's own defaults, or else `_FAILED`."""
        if self._restores_defaults:
            validate = self._validator.as_json if as_json else self._validator
            with suppress(user_code.UserCodeFailed):
                typed = self._refused_defaults[as_json].validate(position, validate, error)
                self.has_restored_defaults = True
                return typed
        return _FAILED

    def _retry(self, position: int, error: Exception) -> Any:
        """Give the item by another way, or raise `UserCodeFailed` with the most telling error."""
        validator, fresh = self._validator, partial(self._fresh, position)
        is_json = position in self._json_items
        if isinstance(error, ValidationError):
            error = without_frames(error)
        else:
            user_code.require_recurring(
                error, lambda: self._first_try(position, fresh(in_json=is_json))
            )
        first = error
        tries: list[Callable[[], Any]] = []
        if is_json:  # The item may also hold values that JSON cannot.
            tries.append(lambda: validator(fresh()))
        elif isinstance(first, ValidationError):
            tries.append(lambda: validator.second_try(fresh(), first))
        for levels in _DICT_LEVELS if self._has_named_tuples else ():
            tries.append(partial(lambda levels: validator(fresh(levels)), levels))
        for attempt in tries:
            try:
                return _call(attempt)
            except user_code.UserCodeFailed as failure:
                error = failure.error if _names_a_field(failure.error) else error
        if (typed := self._with_defaults(position, is_json, first)) is not _FAILED:
            return typed
        if self._retries_as_json and not is_json:
            try:
                return _call(lambda: validator.as_json(fresh(in_json=True)))
            except user_code.UserCodeFailed as failure:
                if (typed := self._with_defaults(position, True, failure.error)) is not _FAILED:
                    return typed
                # A validator that expects text may have crashed on the exact value.
                if isinstance(failure.error, ValidationError):
                    error = error if isinstance(error, ValidationError) else failure.error
        if isinstance(error, StopIteration):  # It would silently end a loop of the caller's.
            cause, error = error, RuntimeError("a validator raised StopIteration")
            error.__cause__ = cause
        raise user_code.UserCodeFailed(error)


def _call(attempt: Callable[[], Any]) -> Any:
    """As `user_code.call`, but a `ValidationError` is believed without a second call."""
    try:
        return attempt()
    except Exception as error:
        if isinstance(error, ValidationError):
            raise user_code.UserCodeFailed(without_frames(error)) from None
        user_code.require_recurring(error, attempt)
        raise user_code.UserCodeFailed(error) from None


def _names_a_field(error: Exception) -> bool:
    return isinstance(error, ValidationError) and any(fault["loc"] for fault in faults_of(error))


def _chunks(lists: Iterable[list[Any]], validator: Validator) -> Iterator[Chunk | TypedItems]:
    for items in lists:
        if isinstance(items, Chunk | TypedItems):
            yield items
            continue
        # These items did not come from a blob, so they cannot be built again and must be copied.
        for start in range(0, len(items), MODELS_PER_CHUNK):
            part = items[start : start + MODELS_PER_CHUNK]
            run = StoredRun(partial(lambda part, _: iter(part), part))
            yield chunk_of(map(copy_of, part) if validator.may_change_input else part, run, 0)


def from_columns(item_type: Any) -> FromColumns | None:
    structs = validator_for(item_type).structs
    return structs.from_columns if structs else None


def validated(
    lists: Iterable[list[Any]], index: int, item_type: Any, sets_aside: bool = True
) -> Iterator[list[Any] | Invalid]:
    """Yield lists of typed items, and each invalid item in its turn. The first item has `index`."""
    validator, current = validator_for(item_type), None
    for chunk in _chunks(lists, validator):
        if isinstance(chunk, TypedItems):
            yield chunk[:]
            index += len(chunk)
            continue
        if current is None or current.run is not chunk.run:
            is_large = chunk.run.most_values() > _LARGE_RUN_VALUES
            current = RunValidator(chunk.run, validator.failing_fast if is_large else validator)
        typed, failures = current.validate(chunk)
        start = 0
        for position, error in failures.items():
            if position > start:
                yield typed[start:position]
            if not isinstance(error, ValidationError):
                raise error
            invalid = InvalidItem(f"item {index + position} {why_invalid(error, item_type)}")
            invalid.index, start = index + position, position + 1
            yield Invalid(current.as_sent(chunk.start + position), invalid)
        if start < len(typed):
            yield typed[start:] if start else typed
        index += len(chunk)
