"""Send one large str, bytes or file that is no list."""

from __future__ import annotations

from typing import Any

from .._format.messages import is_unmistakable
from .._runtime.steps import Steps
from .._transfer.context import Context
from .body import Body
from .put import write


def offload(context: Context, body: Any, most: int | None, awaits: bool) -> Steps[str | bytes]:
    budget = context.budget(most)
    source = Body(body, context.limits, awaits)
    if context.inline and context.encryption is None:
        small = yield from source.whole(budget)
        if small is not None:
            unchanged = body if isinstance(body, str | bytes) else small
            if _can_travel(unchanged) and is_unmistakable(unchanged, context.limits):
                return unchanged
    return str((yield from write(context, source, {}, budget)))


def _can_travel(body: str | bytes) -> bool:
    """No broker client can encode a lone surrogate."""
    return isinstance(body, bytes) or body.encode(errors="replace").decode() == body
