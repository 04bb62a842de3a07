"""Keep a Celery worker's messages from being redelivered while it holds them, on Redis.

Kombu notes when each message was taken, and any worker puts back those older than the visibility
timeout. Moving that time forward renews the lease. A thread does it, since the solo pool blocks
the worker's own timer.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

_log = logging.getLogger("claimcheck")
_LONGEST_REST = 5.0


class _Leases:
    """The messages that one channel holds. The thread ends when there are none."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self._held: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._renewing = False

    def hold(self, message: Any) -> None:
        with self._lock:
            self._held[message.delivery_tag] = message
            if not self._renewing:
                threading.Thread(target=self._renew, name="claimcheck-leases", daemon=True).start()
                self._renewing = True

    def _still_held(self) -> list[str]:
        with self._lock:
            tags = [tag for tag, message in self._held.items() if not message.acknowledged]
            self._renewing = bool(tags) and not self.channel.closed
            return tags if self._renewing else []

    def _renew(self) -> None:
        channel = self.channel
        while True:
            time.sleep(min(channel.visibility_timeout / 4, _LONGEST_REST))
            if not (tags := self._still_held()):
                return
            try:
                with channel.conn_or_acquire() as client:
                    now = dict.fromkeys(tags, time.time())
                    client.zadd(channel.unacked_index_key, now, xx=True)
            except Exception as error:
                _log.warning("could not renew the leases of tasks (%s)", type(error).__name__)


def renewing_leases(receive: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the function that a worker's main process calls with each message of a task."""
    leases: _Leases | None = None

    def receive_and_hold(message: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal leases
        if leases is None or leases.channel is not message.channel:
            leases = _Leases(message.channel)
        leases.hold(message)
        return receive(message, *args, **kwargs)

    return receive_and_hold
