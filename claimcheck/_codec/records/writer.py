"""The column writer that also takes records."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from ..settings import CodecSettings
from ..values.column_writer import ColumnWriter, Values
from ..values.columns import Column
from ..values.conversions import Conversion
from .kinds import conversion, record_kind


@dataclass(frozen=True)
class JsonData:
    """An item that is stored as this data, and marked so that a reader validates it as JSON."""

    data: Any


class RecordWriter(ColumnWriter):
    def __init__(self, settings: CodecSettings, room: int, for_digest: bool = False) -> None:
        super().__init__(settings, room)
        self._for_digest = for_digest

    def conversion_of(self, kind: type) -> Conversion | None:
        return conversion(kind, self.in_record)

    def record_column(self, records: Values, depth: int) -> Column:
        if type(records[0]) is JsonData:
            column = self.column([record.data for record in records], depth, convert=False)
            if self.settings.columns:  # Rows have no room for the mark.
                column.json_positions, column.is_extended = set(range(len(records))), True
            column.is_converted = True
            return column
        # Importing pydantic is slow, and plain items need none.
        from .digest_forms import DigestForms
        from .forms import RecordForms

        kind = record_kind(type(records[0]))
        assert kind is not None
        forms = DigestForms if self._for_digest else RecordForms
        column = forms(self, kind, depth).column(records)
        if not self._for_digest and any(inner.is_extended for inner in column.tree()):
            column.as_digested = partial(self._as_digested, records, depth, self.in_record)
        return column

    def _as_digested(self, records: Values, depth: int, in_record: bool) -> Column:
        """Write the records again as release 0.2.0 did, so that its idempotency keys match."""
        writer = RecordWriter(self.settings, self.settings.limits.max_item_bytes, for_digest=True)
        writer.in_record = in_record
        return writer.record_column(records, depth)
