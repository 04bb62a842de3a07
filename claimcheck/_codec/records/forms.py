"""The forms in which a record can be stored. It gets the first one that passes the proof.

1. Its fields as they are. This is exact and fast, but only for a class whose JSON has the same
   keys and values. A class with a serializer or an excluded field must never be stored like this,
   because that would reveal what the class hides.
2. Its dump in Python mode, which keeps exact values wherever no serializer replaces them.
3. Its JSON data, marked so that the reader validates it in JSON mode.
4. A dump by name or by alias, whichever way the class writes its JSON. With `columns=False`, it
   lacks the values that validation refuses, because rows cannot say that those are defaults.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from pydantic import PydanticUserError, ValidationError
from pydantic_core import to_json

from ..values import columns, user_code
from ..values.column_writer import ColumnWriter
from ..values.columns import Column, build
from ..values.conversions import per_class
from ..values.unstorable import UnknownType
from .choice import Attempt, Choice, Unsuited
from .dumps import call_on_each, drop_invalid, dumper, holders_of
from .kinds import Fields, RecordKind
from .proof import Faults, Proof
from .schemas import Validator, builder_of, validator_for
from .unset import has_altered_defaults, note_all_unset, note_unset

Values = Sequence[Any]


@per_class
def validator_of(kind: RecordKind) -> Validator | None:
    """None for a class that pydantic cannot validate. Its records can only be read as dicts."""
    try:
        if kind.is_foreign:
            builder_of(kind.cls)
        return validator_for(kind.cls)
    except (PydanticUserError, NameError):
        return None


@per_class
def _needs_new_reader(kind: RecordKind) -> bool:
    """Whether release 0.2.0 would misread the class's records, or has stored them otherwise."""
    if kind.tag or kind.is_positional or kind.keys != kind.names:
        return True
    validator = validator_of(kind)
    return validator is not None and (
        validator.schema.has_json_keys
        or validator.has_repairs  # Its JSON is not valid input as it stands: see `own_json.py`.
        or any(map(has_altered_defaults, validator.schema.reachable()))
    )


class RecordForms:
    """Writes records of one class."""

    def __init__(self, writer: ColumnWriter, kind: RecordKind, depth: int) -> None:
        self._writer, self._kind, self._depth = writer, kind, depth
        self._is_nested = writer.in_record
        self._proof = Proof(writer.settings.custom, restores_defaults=writer.settings.columns)
        self._json_data: dict[int, Any] = {}

    def column(self, records: Values) -> Column:
        kind, validator = self._kind, validator_of(self._kind)
        if validator is None:
            column = self._unproved_column(records)
        else:
            column = Choice(self._writer, kind.cls).column(self._forms(validator), records)
        column.is_extended |= _needs_new_reader(kind)
        return column

    def _unproved_column(self, records: Values) -> Column:
        return self._fields_column(records, by_name=False)

    def _forms(self, validator: Validator) -> list[Attempt]:
        kind, schema = self._kind, validator.schema
        forms: list[Attempt] = []
        if (kind.is_foreign or not schema.dumps_itself) and not schema.has_json_keys:
            forms.append(partial(self._fields, validator))
        if kind.is_foreign:
            return [*forms, partial(self._json, validator)] if kind.as_json else forms
        forms += partial(self._dump, validator, None, False), partial(self._json, validator)
        # One field's alias may be another's name, so a dump by alias is the last resort.
        return forms + [partial(self._dump, validator, by, True) for by in (None, False, True)]

    # The fields as they are

    def _fields(self, validator: Validator, records: Values) -> tuple[Column | None, Faults]:
        if unsuited := self._with_extras(records):
            return None, unsuited
        try:
            column = self._fields_column(records, by_name=False)
        except UnknownType as fault:
            return None, holders_of(fault, zip(*self._kind.fields(records).values(), strict=True))
        # The proof of the outer record covers the records inside it.
        return column, {} if self._is_nested else self._proof.by_field(column, validator)

    def _with_extras(self, records: Values) -> Faults:
        """Only a dump has a model's extra fields. A foreign record has no dump to turn to."""
        extras = {} if self._kind.is_foreign else self._kind.extras(records)
        held = (at for values in extras.values() for at, v in enumerate(values) if v is not ...)
        return dict.fromkeys(held, Unsuited())

    def _fields_column(self, records: Values, by_name: bool) -> Column:
        kind, writer = self._kind, self._writer
        fields = kind.fields(records)
        if not by_name:
            fields = dict(zip(kind.keys, fields.values(), strict=True))
            if kind.tag:
                fields = {kind.tag[0]: [kind.tag[1]] * len(records), **fields}
        # Nothing makes a secret or a URL again for a class that cannot be validated.
        with writer.inside_record(dump=False) if validator_of(kind) else nullcontext():
            column = self._write_fields(fields, len(records), kind.is_positional and not by_name)
        note_unset(column, records)
        column.source, column.kinds = records, {kind.cls}
        return column

    def _write_fields(self, fields: Fields, count: int, as_tuples: bool) -> Column:
        writer, absent = self._writer, self._kind.absent
        if as_tuples:
            return writer.fields(columns.FIELDS, len(fields), fields.values(), count, self._depth)
        try:
            with writer.trial() as keep:
                column = writer.fields(
                    columns.RECORD, list(fields), fields.values(), count, self._depth
                )
                keep()
                return column
        except UnknownType as fault:
            if fault.kind is not type(absent):
                raise
        rows = zip(*fields.values(), strict=True)
        dicts = [
            {k: v for k, v in zip(fields, row, strict=True) if v is not absent} for row in rows
        ]
        return writer.column(dicts, self._depth, convert=False)

    # Dumps

    def _dump(
        self, validator: Validator, by_alias: bool | None, is_last_resort: bool, records: Values
    ) -> tuple[Column | None, Faults]:
        dumps, faults = self._dumps(validator, records, by_alias)
        if faults:
            return None, faults
        try:
            if is_last_resort and not self._writer.settings.columns:
                column = self._valid_dumps_column(dumps, records, validator)
            else:
                column = self._dumps_column(dumps, records)
        except UnknownType as fault:
            return None, holders_of(fault, dumps)
        return column, self._proof.whole(column, validator)

    def _dumps(
        self, validator: Validator, records: Values, by_alias: bool | None
    ) -> tuple[list[Any], Faults]:
        dump = partial(dumper(validator), by_alias=by_alias)
        dumps, faults = call_on_each(dump, records)
        if validator.schema.has_json_serializer and not faults:
            usual = (
                dumps
                if by_alias is None
                else call_on_each(partial(dump, by_alias=None), records)[0]
            )
            for at, record in enumerate(records):
                if not self._matches_json(validator, record, usual[at]):
                    faults[at] = Unsuited()
        return dumps, faults

    def _matches_json(self, validator: Validator, record: Any, dump: Any) -> bool:
        """Whether a dump says what the record's JSON says, if the record has any JSON."""
        try:
            data = self._json_of(validator, record)
        except user_code.UserCodeFailed:
            return True
        try:
            return user_code.call(to_json, dump) == to_json(data)
        except user_code.UserCodeFailed:
            return False

    def _dumps_column(self, dumps: Values, records: Values) -> Column:
        with self._writer.inside_record(dump=True):
            column = self._writer.column(dumps, self._depth, convert=False)
        note_all_unset(column, records)
        column.source, column.kinds, column.is_dump = records, {self._kind.cls}, True
        return column

    def _valid_dumps_column(self, dumps: Values, records: Values, validator: Validator) -> Column:
        with self._writer.trial():
            copies = build(self._dumps_column(dumps, records))
        for at, error in call_on_each(validator, copies)[1].items():
            if isinstance(error, ValidationError):
                drop_invalid(dumps[at], error)
        return self._dumps_column(dumps, records)

    # JSON

    def _json(self, validator: Validator, records: Values) -> tuple[Column | None, Faults]:
        data, faults = [], {}
        for at, record in enumerate(records):
            try:
                data.append(self._json_of(validator, record))
            except user_code.UserCodeFailed as failure:
                faults[at] = failure.error
        if faults:
            return None, dict(faults)
        column = self._json_column(data, records)
        column.is_extended = True
        if self._writer.settings.columns:  # Rows have no room for the mark.
            column.json_positions = set(range(len(records)))
        return column, self._proof.whole(column, validator, as_json=True)

    def _json_column(self, data: Values, records: Values) -> Column:
        return self._dumps_column(data, records)

    def _json_of(self, validator: Validator, record: Any) -> Any:
        if id(record) not in self._json_data:
            dump = self._kind.as_json or partial(dumper(validator), mode="json", by_alias=None)
            self._json_data[id(record)] = user_code.call(dump, record)
        return self._json_data[id(record)]
