"""A connection of the standard library's sqlite3."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from .._runtime.steps import Steps
from .database import Database, Rows, Values, resolved


class Sqlite(Database):
    dialect = "sqlite"

    def __init__(self, connection: Any) -> None:
        if getattr(connection, "autocommit", None) is False:
            raise ValueError(
                "with autocommit=False sqlite3 always has a transaction open, which the ledger"
                " must not commit; connect without that argument"
            )
        super().__init__(connection)

    def in_transaction(self) -> bool:
        return bool(self.connection.in_transaction)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            # A transaction that asks for the write lock later may fail without waiting.
            self.connection.execute("BEGIN IMMEDIATE")
            yield
            self.connection.execute("COMMIT")  # commit() does nothing under autocommit=True
        finally:
            if self.in_transaction():
                self.connection.execute("ROLLBACK")

    def read(self, sql: str, values: Values) -> Steps[Rows]:
        with closing(self.connection.cursor()) as cursor:
            cursor.row_factory = None
            return resolved(list(cursor.execute(sql, values)))

    def write(self, sql: str, values: Values) -> Steps[int]:
        return resolved(self.connection.execute(sql, values).rowcount)
