"""The thread that keeps a loop's leases alive."""

from __future__ import annotations

import logging
import math
import threading
import time

from .contract import Incoming, Receiver
from .logs import log_failure


class Leases:
    """Renews every held message's lease, whether it is being handled or waits its turn."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._seconds = receiver.renew_every or receiver.lease / 3
        self._renewed: dict[Incoming, float] = {}
        self._renewing = threading.RLock()
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        if self._seconds < math.inf:
            self._thread = threading.Thread(target=self._run, name="claimcheck-lease", daemon=True)
            self._thread.start()

    def keep(self, message: Incoming) -> None:
        self._renewed[message] = time.monotonic()

    def release(self, message: Incoming) -> None:
        """Waits for a renewal under way, which would undo the delay of a nack."""
        with self._renewing:
            self._renewed.pop(message, None)

    def lapsed(self, message: Incoming) -> bool:
        now = time.monotonic()
        return message.lost or now - self._renewed.get(message, now) > self._receiver.lease

    def stop(self) -> None:
        self._stopped.set()
        # The garbage collector may end an abandoned loop on this very thread.
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        while not self._stopped.wait(self._seconds):
            with self._renewing:
                if messages := list(self._renewed):
                    self._renew(messages)

    def _renew(self, messages: list[Incoming]) -> None:
        began, receiver = time.monotonic(), self._receiver
        for message in messages:
            message.lost = self.lapsed(message)
        try:
            receiver.renew(messages)
        except Exception as error:
            log_failure(
                f"a lease was not renewed: {error!r}",
                level=logging.WARNING,
                broker=receiver.broker,
                queue=receiver.queue,
                message_id=messages[0].id,
                attempt=messages[0].attempt,
            )
        else:
            self._renewed.update(dict.fromkeys(messages, began))
