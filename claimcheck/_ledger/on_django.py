"""Django's connection, which is a different object in each thread."""

from __future__ import annotations

from typing import Any

from .._runtime.steps import Steps
from .database import Database, Rows, Values, percent_style, resolved


class Django(Database):
    def __init__(self, connection: Any) -> None:
        from django.db import connections, transaction

        super().__init__(connections)
        self._atomic = transaction.atomic
        self._alias = connection.alias
        self.dialect = connection.vendor
        if not connection.settings_dict["AUTOCOMMIT"]:
            raise ValueError("atomic() commits nothing under AUTOCOMMIT=False; remove that setting")

    @property
    def connection(self) -> Any:
        return self._connection[self._alias]

    @property
    def may_be_rolled_back(self) -> bool:
        return bool(self.connection.in_atomic_block)

    def in_transaction(self) -> bool:
        if not self.connection.in_atomic_block:
            return not self.connection.get_autocommit()
        try:  # a durable block is allowed inside a TestCase's transaction, and in no other
            with self._atomic(self._alias, savepoint=False, durable=True):
                return False
        except RuntimeError:
            return True

    def transaction(self) -> Any:
        return self._atomic(self._alias, durable=True)

    def read(self, sql: str, values: Values) -> Steps[Rows]:
        with self.connection.cursor() as cursor:
            cursor.execute(percent_style(sql), values or None)
            return resolved(cursor.fetchall())

    def write(self, sql: str, values: Values) -> Steps[int]:
        with self.connection.cursor() as cursor:
            cursor.execute(percent_style(sql), values or None)
            return resolved(cursor.rowcount)
