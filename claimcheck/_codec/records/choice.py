"""Write each record in the first of several forms that can carry it.

The choice is made for each record, so that none is stored worse because of its neighbours. But
forms are tried on many records at once, so the usual run costs a single try.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from ...errors import quoted
from ..values.column_writer import ColumnWriter
from ..values.columns import Column
from ..values.unstorable import Unstorable
from .faults import describe
from .proof import Faults

Values = Sequence[Any]
Attempt = Callable[[Values], tuple[Column | None, Faults]]
"""Writes some records in one form, and says which of them it cannot carry."""


class Unsuited(Exception):
    """A form does not apply to a record. This is never the reason that the user is given."""


class Choice:
    """For records of one class. If no form carries one, the first form's fault is reported."""

    def __init__(self, writer: ColumnWriter, cls: type) -> None:
        self._writer = writer
        self._cls = cls

    def column(self, forms: list[Attempt], records: Values) -> Column:
        column, faults = self._accepted(forms[0], records)
        if column is not None and not faults:
            return column
        rest = [records[at] for at in sorted(faults)]
        try:
            if len(forms) == 1:
                raise self._refusal(faults[min(faults)])
            if len(rest) > 1:  # If all are hopeless, as is usual, one is enough to find that out.
                with self._writer.trial():
                    self.column(forms[1:], rest[:1])
            others = self.column(forms[1:], rest)
        except Unstorable:
            if isinstance(fault := faults[min(faults)], Unsuited):
                raise
            cause = fault.__cause__ if isinstance(fault, Unstorable) else None
            raise self._refusal(fault) from cause
        if column is None:
            return others
        return self._writer.mixed(
            [int(at in faults) for at in range(len(records))], [column, others]
        )

    def _accepted(self, form: Attempt, records: Values) -> tuple[Column | None, Faults]:
        """The column of the records that a form can carry, and the faults of the others."""
        positions = list(range(len(records)))
        faults: Faults = {}
        while positions:
            some = [records[at] for at in positions] if faults else records
            with self._writer.trial() as keep:
                try:
                    column, found = form(some)
                except Unstorable:
                    column, found = None, {}
                if column is not None and not found:
                    keep()
                    return column, faults
            found = found or self._search(form, some)
            for fault in found.values():
                if isinstance(fault, PydanticSerializationError):  # See `without_frames`.
                    fault.__traceback__ = fault.__cause__ = fault.__context__ = None
            if not found:  # They fail only together. The encoder will try shorter runs.
                raise self._refusal("")
            faults |= {positions[at]: fault for at, fault in found.items()}
            positions = [at for at in positions if at not in faults]
        return None, faults

    def _search(self, form: Attempt, records: Values) -> Faults:
        """Halve the records to find those that a form cannot even write."""
        try:
            with self._writer.trial():
                return form(records)[1]
        except Unstorable as fault:
            if len(records) == 1:
                return {0: fault}
        half = len(records) // 2
        later = self._search(form, records[half:])
        return self._search(form, records[:half]) | {half + at: f for at, f in later.items()}

    def _refusal(self, fault: str | Exception) -> Unstorable:
        if isinstance(fault, Unstorable):
            return fault
        if isinstance(fault, str):
            why = f"{quoted(fault.lstrip('.') or 'its value')} would change"
        elif isinstance(fault, ValidationError):
            why = f"its dump fails validation ({describe(fault, self._cls)})"
        else:  # The exception's text may quote the data.
            why = f"dumping and validating it raised {type(fault).__name__}"
        return Unstorable(
            f"is a {self._cls.__name__} that would not come back as it is: {why}; look for a"
            " value of another type than declared, an excluded or private field, a subclass, or a"
            " serializer or validator that changes the value; or accept what JSON makes of it,"
            ' with ClaimCheck(..., format="json")'
        )
