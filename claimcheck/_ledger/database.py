"""What the ledger needs of a database connection, sync or async."""

from __future__ import annotations

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from .._runtime.steps import Steps, arun

T = TypeVar("T")
Values = Mapping[str, str | int]
Rows = Sequence[Sequence[Any]]

PARAMETER = re.compile(r":(\w+)")


class Database(ABC):
    """A kind of connection gives the abstract methods. Statements name their values as `:name`."""

    dialect: str
    is_async = False

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @property
    def connection(self) -> Any:
        """The one that `apply` would write on at this moment."""
        return self._connection

    @property
    def may_be_rolled_back(self) -> bool:
        """Whether what we see or commit now is inside someone else's transaction."""
        return self.in_transaction()

    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def transaction(self) -> Any:
        """A context manager, async if `is_async`, that commits or else raises."""

    @abstractmethod
    def read(self, sql: str, values: Values) -> Steps[Rows]:
        """Joins an open transaction, and otherwise leaves none open."""

    @abstractmethod
    def write(self, sql: str, values: Values) -> Steps[int]:
        """Gives the number of rows changed."""

    def atomically(self, body: Steps[T]) -> Steps[T]:
        async def inside() -> T:
            async with self.transaction():
                return await arun(body)

        if self.is_async:
            outcome: Steps[T] = resolved(inside())
            return (yield from outcome)
        with self.transaction():
            return (yield from body)


def resolved(result: T | Awaitable[T]) -> Steps[T]:
    """The result of a call that may have been async."""
    if not inspect.isawaitable(result):
        return result
    values: list[T] = []

    async def wait() -> None:
        values.append(await result)

    yield wait()
    return values[0]


def ended_early() -> RuntimeError:
    return RuntimeError(
        "apply or on_complete ended the ledger's transaction, so its work does not count as done;"
        " remove its commit, rollback, executescript or `with connection`,"
        " and let database errors pass"
    )


@cache
def percent_style(sql: str) -> str:
    return PARAMETER.sub(r"%(\1)s", sql)
