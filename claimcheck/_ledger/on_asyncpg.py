"""A connection of asyncpg, also one from a pool."""

from __future__ import annotations

from functools import cache
from typing import Any

from .._runtime.steps import Steps
from .database import PARAMETER, Database, Rows, Values, resolved


class Asyncpg(Database):
    dialect = "postgresql"
    is_async = True

    def in_transaction(self) -> bool:
        return bool(self.connection.is_in_transaction())

    def transaction(self) -> Any:
        return self.connection.transaction()

    def read(self, sql: str, values: Values) -> Steps[Rows]:
        text, names = _numbered(sql)
        return resolved(self.connection.fetch(text, *(values[name] for name in names)))

    def write(self, sql: str, values: Values) -> Steps[int]:
        text, names = _numbered(sql)
        status = yield from resolved(self.connection.execute(text, *(values[n] for n in names)))
        count = status.split()[-1]  # "INSERT 0 1", but "CREATE TABLE"
        return int(count) if count.isdigit() else 0


@cache
def _numbered(sql: str) -> tuple[str, list[str]]:
    names = list(dict.fromkeys(PARAMETER.findall(sql)))
    return PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", sql), names
