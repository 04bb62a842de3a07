"""A connection of asyncpg, also one from a pool."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache

from .._runtime.steps import Steps
from .database import PARAMETER, Database, Rows, Values, resolved


class Asyncpg(Database):
    dialect = "postgresql"
    is_async = True

    def in_transaction(self) -> bool:
        return bool(self.connection.is_in_transaction())

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            await _to_its_end(stack.enter_async_context(self.connection.transaction()))
            yield
            await _to_its_end(stack.aclose())

    def read(self, sql: str, values: Values) -> Steps[Rows]:
        text, names = _numbered(sql)
        return resolved(self.connection.fetch(text, *(values[name] for name in names)))

    def write(self, sql: str, values: Values) -> Steps[int]:
        text, names = _numbered(sql)
        status = yield from resolved(self.connection.execute(text, *(values[n] for n in names)))
        count = status.split()[-1]  # "INSERT 0 1", but "CREATE TABLE"
        return int(count) if count.isdigit() else 0


async def _to_its_end(step: Awaitable[object]) -> None:
    """asyncpg leaves a cancelled BEGIN open, and the caller's later writes would never commit."""
    import asyncio

    task = asyncio.ensure_future(step)
    try:
        await asyncio.shield(task)
    finally:
        await task


@cache
def _numbered(sql: str) -> tuple[str, list[str]]:
    names = list(dict.fromkeys(PARAMETER.findall(sql)))
    return PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", sql), names
