"""Call the user's code, and tell its own failures from interruptions.

A signal handler can raise an ordinary `Exception` in the middle of a validator, as Celery's soft
time limit does. That says nothing about the item, so it must reach the caller unchanged. The rule
is that a failure belongs to the item only if it happens again when the call is repeated.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class UserCodeFailed(Exception):
    """The user's code fails on this input every time."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def call(function: Callable[..., T], *arguments: Any) -> T:
    """Return the function's result, or raise `UserCodeFailed`, or let an interruption through."""
    try:
        return function(*arguments)
    except Exception as error:
        require_recurring(error, lambda: function(*arguments))
        raise UserCodeFailed(error) from None


def require_recurring(error: Exception, repeat: Callable[[], object]) -> None:
    """Return if `repeat` fails as it did with `error`. Otherwise raise the interruption."""
    first, second = _unwrapped(error), _failure_of(repeat)
    if type(second) is type(first):
        del second  # Its traceback leads to this frame, which would make a reference cycle.
        return
    # With two different failures, either may be the interruption. A third call decides.
    if second is not None and type(_failure_of(repeat)) is type(first):
        raise second
    raise first


def _failure_of(function: Callable[[], object]) -> BaseException | None:
    try:
        function()
    except Exception as error:
        return _unwrapped(error)
    return None


def _unwrapped(error: BaseException) -> BaseException:
    """Pydantic wraps whatever is raised while a serializer function runs."""
    while type(error).__name__ == "PydanticSerializationError" and error.__cause__:
        error = error.__cause__
    return error
