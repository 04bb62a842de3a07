"""What the ledger needs of a database connection, for sqlite3, psycopg and SQLAlchemy."""

from __future__ import annotations

import re
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cache
from typing import Any

Values = Mapping[str, str | int]
Rows = Sequence[Sequence[Any]]


class Database(ABC):
    """Statements name their values as `:name`."""

    dialect: str

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Commits if the block succeeds, and raises if the block ended the transaction itself."""

    @abstractmethod
    def read(self, sql: str, values: Values) -> Rows:
        """Joins an open transaction, and otherwise leaves none open."""

    @abstractmethod
    def write(self, sql: str, values: Values) -> int:
        """Gives the number of rows changed."""


def _ended_early() -> RuntimeError:
    return RuntimeError(
        "apply or on_complete ended the ledger's transaction, so the ledger's record may not match"
        " what was written; remove its commit, rollback, executescript or `with connection`,"
        " and let database errors pass"
    )


@contextmanager
def _sqlite_write_lock(connection: Any) -> Iterator[None]:
    """Take the write lock now: a transaction that asks for it later may fail without waiting."""
    import sqlite3

    if not connection.in_transaction:
        connection.execute("BEGIN IMMEDIATE")
    # sqlite3 begins a new transaction unasked, so only a savepoint shows that this one lasted.
    connection.execute("SAVEPOINT claimcheck")
    yield
    try:
        connection.execute("RELEASE claimcheck")
    except sqlite3.OperationalError as error:
        if "no such savepoint" in str(error):
            raise _ended_early() from None
        raise


class _Sqlite(Database):
    dialect = "sqlite"

    def __init__(self, connection: Any) -> None:
        if getattr(connection, "autocommit", None) is False:
            raise ValueError(
                "with autocommit=False sqlite3 always has a transaction open, which the ledger"
                " must not commit; connect without that argument"
            )
        super().__init__(connection)

    def in_transaction(self) -> bool:
        return bool(self._connection.in_transaction)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with _sqlite_write_lock(self._connection):
                yield
            self._connection.execute("COMMIT")  # commit() does nothing under autocommit=True
        finally:
            if self.in_transaction():
                self._connection.execute("ROLLBACK")

    def read(self, sql: str, values: Values) -> Rows:
        with closing(self._connection.cursor()) as cursor:
            cursor.row_factory = None
            return list(cursor.execute(sql, values))

    def write(self, sql: str, values: Values) -> int:
        return int(self._connection.execute(sql, values).rowcount)


@cache
def _percent_style(sql: str) -> str:
    return re.sub(r":(\w+)", r"%(\1)s", sql)


class _Psycopg(Database):
    dialect = "postgresql"

    def __init__(self, connection: Any) -> None:
        import psycopg

        super().__init__(connection)
        # A cursor keeps its adapters only while it runs the same statement, so each has its own.
        self._cursors: dict[str, Any] = defaultdict(
            lambda: psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row)
        )
        status = psycopg.pq.TransactionStatus
        self._healthy = status.INTRANS
        self._open = (status.ACTIVE, status.INTRANS, status.INERROR)

    def in_transaction(self) -> bool:
        return self._connection.pgconn.transaction_status in self._open

    @contextmanager
    def transaction(self) -> Iterator[None]:
        from psycopg import Rollback

        with self._connection.transaction():
            try:
                yield
            except Rollback:  # psycopg would swallow it, and the batch would pass for applied
                raise _ended_early() from None
            if self._connection.pgconn.transaction_status != self._healthy:
                raise _ended_early()

    def read(self, sql: str, values: Values) -> Rows:
        connection = self._connection
        if connection.autocommit or self.in_transaction():
            return list(self._execute(sql, values).fetchall())
        connection.autocommit = True  # one round trip in place of three
        try:
            return self.read(sql, values)
        finally:
            if not (connection.closed or self.in_transaction()):
                connection.autocommit = False

    def write(self, sql: str, values: Values) -> int:
        return int(self._execute(sql, values).rowcount)

    def _execute(self, sql: str, values: Values) -> Any:
        return self._cursors[sql].execute(_percent_style(sql), values)


@cache
def _text(sql: str) -> Any:
    import sqlalchemy

    return sqlalchemy.text(sql)


class _SqlAlchemy(Database):
    """A Connection or a Session."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._is_session = hasattr(connection, "get_bind")
        self.dialect = (connection.get_bind() if self._is_session else connection).dialect.name
        if self.dialect not in ("postgresql", "sqlite"):
            raise ValueError(f"the ledger runs on PostgreSQL and SQLite, not on {self.dialect}")

    def in_transaction(self) -> bool:
        bind = getattr(self._connection, "bind", None)  # a session may sit inside a connection
        return bool(
            self._connection.in_transaction()
            or (hasattr(bind, "in_transaction") and bind.in_transaction())  # type: ignore[union-attr]
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._connection.begin() as transaction:
            core = self._connection.connection() if self._is_session else self._connection
            driver = core.connection.driver_connection
            if getattr(driver, "autocommit", None) is True:
                raise ValueError(
                    "the ledger needs transactions; give it a connection whose isolation level"
                    " is not AUTOCOMMIT"
                )
            with _sqlite_write_lock(driver) if self.dialect == "sqlite" else nullcontext():
                yield
            if not transaction.is_active:
                raise _ended_early()
            if self.dialect == "postgresql":  # after a swallowed error, COMMIT quietly rolls back
                core.execute(_text("SELECT 1"))

    def read(self, sql: str, values: Values) -> Rows:
        with nullcontext() if self._connection.in_transaction() else self._connection.begin():
            return list(self._connection.execute(_text(sql), values))

    def write(self, sql: str, values: Values) -> int:
        return int(self._connection.execute(_text(sql), values).rowcount)


def _is(connection: Any, module: str, name: str) -> bool:
    """Whoever has such a connection has imported its module, so we never need to."""
    return isinstance(connection, getattr(sys.modules.get(module), name, ()))


def database_of(connection: Any) -> Database:
    if _is(connection, "sqlite3", "Connection"):
        return _Sqlite(connection)
    if _is(connection, "psycopg", "Connection"):
        return _Psycopg(connection)
    if _is(connection, "sqlalchemy.orm", "scoped_session"):
        return _SqlAlchemy(connection())
    if _is(connection, "sqlalchemy", "Connection") or _is(connection, "sqlalchemy.orm", "Session"):
        return _SqlAlchemy(connection)
    raise TypeError(
        "the ledger needs the connection that `apply` writes on: a sqlite3 or psycopg 3 Connection,"
        " or a SQLAlchemy Connection or Session, none of them async;"
        f" got {type(connection).__name__}"
    )
