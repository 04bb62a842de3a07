"""Log records that say which message failed, and by default quote no item."""

from __future__ import annotations

import logging
import traceback

from ..errors import ClaimCheckError, quoted

log = logging.getLogger("claimcheck.adapters")


def log_failure(
    text: str,
    error: BaseException | None = None,
    *,
    details: bool = False,
    level: int = logging.ERROR,
    broker: str,
    queue: str | None,
    message_id: str | None = None,
    payload_id: str | None = None,
    attempt: int | None = None,
) -> None:
    """The text of someone else's `error` may quote items, so only `details` lets it in."""
    names = {"queue": queue, "message_id": message_id, "payload_id": payload_id}
    where = [f"{name}={quoted(value, 200)}" for name, value in names.items() if value is not None]
    where += [f"attempt={attempt}"] if attempt else []
    if error is not None:
        text += f": {type(error).__name__}"
        if details or isinstance(error, ClaimCheckError):
            text += f": {error}"
        else:
            text += f" at\n{''.join(traceback.format_tb(error.__traceback__))}"
    fields = {"broker": broker, **names, "attempt": attempt}
    exc_info = error if details else None
    log.log(
        level, "%s %s: %s", broker, " ".join(where), text.rstrip(), exc_info=exc_info, extra=fields
    )
