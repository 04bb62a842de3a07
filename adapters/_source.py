"""What a broker must offer a consumer, and the thread that keeps its leases alive."""

from __future__ import annotations

import logging
import math
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Any

from claimcheck import ClaimCheckError

log = logging.getLogger("claimcheck.adapters")


@dataclass(eq=False, slots=True)
class Held:
    """A message that this consumer has received and not yet settled."""

    message: Any
    """As the client gave it."""
    body: str | bytes
    attempt: int = 1
    group: Hashable = None
    """Messages of one group, other than None, keep their order."""
    renewed: float = 0.0
    lost: bool = False
    """Whether the lease ran out, so that someone else may have the message."""


Take = Callable[[Held], None]


class Source(ABC):
    """One loop's link to a broker. With an async client, all but `renew` may be coroutines."""

    name: str
    lease = math.inf
    """Seconds until the broker hands an unrenewed message to someone else."""
    tick: float | None = None
    """Seconds between calls of `renew`, if it needs any."""
    exhausted = False

    @abstractmethod
    def receive(self, take: Take) -> Any:
        """Call `take` for each new message; wait a few seconds at most."""

    def renew(self, held: Collection[Held]) -> None:  # noqa: B027
        """Extend the leases, and mark those that are `lost`. Runs on the keeper's thread."""

    @abstractmethod
    def ack(self, held: Held) -> Any: ...

    def ack_confirmed(self, held: Held) -> Any:
        """Ack, and return only once the broker has taken note."""
        return self.ack(held)

    @abstractmethod
    def give_back(self, held: Held, delay: float) -> Any: ...

    def dead_letter(self, held: Held) -> Any:
        """Move the message to the dead-letter route; False if there is none to move it to."""
        return False

    def fans_out(self, held: Held) -> Any:
        """Whether other subscribers may need this message's blobs."""
        return False

    def recovers(self, error: Exception) -> bool:
        """Whether the client gets over this error by itself."""
        return False

    def close(self) -> Any:  # noqa: B027
        pass


def require_seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a number of seconds above 0; got {value!r}")
    return value


def require_between(name: str, value: int, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}; got {value!r}")
    return value


def refuse_delete(reason: str) -> ValueError:
    return ValueError(
        f"delete=True would take blobs from other readers, since {reason};"
        " leave it out, and the blobs expire by themselves"
    )


def describe(error: BaseException) -> str:
    """For the log. The text of someone else's error may quote the payload, so it stays out."""
    if isinstance(error, ClaimCheckError):
        return f"{type(error).__name__}: {error}"
    return f"{type(error).__name__} at\n{''.join(traceback.format_tb(error.__traceback__))}"


class Keeper:
    """Renews every held message's lease, whether it is being handled or waits its turn."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._held: set[Held] = set()
        self._renewing = threading.RLock()
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        if source.tick is not None:
            self._thread = threading.Thread(target=self._run, name="claimcheck-lease", daemon=True)
            self._thread.start()

    def keep(self, held: Held) -> None:
        held.renewed = time.monotonic()
        self._held.add(held)

    def release(self, held: Held) -> None:
        """Waits for a renewal under way, which would undo the delay of a message given back."""
        with self._renewing:
            self._held.discard(held)

    def lapsed(self, held: Held) -> bool:
        return held.lost or time.monotonic() - held.renewed > self._source.lease

    def stop(self) -> None:
        self._stopped.set()
        # The garbage collector may end an abandoned loop on this very thread.
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        while not self._stopped.wait(self._source.tick):
            with self._renewing:
                self._renew(list(self._held))

    def _renew(self, held: list[Held]) -> None:
        began = time.monotonic()
        for one in held:
            one.lost = self.lapsed(one)
        try:
            if held:
                self._source.renew(held)
        except Exception as error:
            log.warning("%s: a lease was not renewed: %r", self._source.name, error)
            return
        for one in held:
            one.renewed = began
