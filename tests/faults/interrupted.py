"""Interrupt calls with SIGALRM at random moments. A program, so that a hang can be killed."""

import faulthandler
import random
import signal
import sys
import threading
import time

from claimcheck import ClaimCheck
from claimcheck.mapping import MapFailed

ITEMS = list(range(12))
ARMED = []


class Interrupt(Exception):
    """Like Celery's soft time limit."""


def interrupt(*_):
    # A signal that another thread has received may be handled after its timer was cancelled.
    if ARMED:
        ARMED.clear()
        raise random.choice([Interrupt, KeyboardInterrupt])


def main(wanted):
    random.seed(39)
    crashes = []
    threading.excepthook = crashes.append
    sys.unraisablehook = lambda event: (
        issubclass(event.exc_type, Interrupt | KeyboardInterrupt) or crashes.append(event)
    )
    signal.signal(signal.SIGALRM, interrupt)
    cc = ClaimCheck("memory://", batch_size=4, inline=False, timeout="20s")
    ticket = cc.put(ITEMS)
    calls = [
        lambda: cc.delete(cc.put(ITEMS)),
        lambda: list(cc.open(ticket)),
        lambda: cc.open(ticket).map(sum, size=5, concurrency=2),
    ]
    spans = [0.001] * len(calls)
    landed = 0
    while landed < wanted:
        faulthandler.dump_traceback_later(15, exit=True)
        number = random.randrange(len(calls))
        try:
            ARMED.append(True)
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, spans[number]))
            try:
                calls[number]()
            finally:
                ARMED.clear()
                signal.setitimer(signal.ITIMER_REAL, 0)
            spans[number] *= 0.9  # so that the moments cover the whole call, on any machine
        except (Interrupt, KeyboardInterrupt, MapFailed):
            landed += 1
            spans[number] *= 1.02
            if landed % 100 == 0:
                assert list(cc.open(cc.put(ITEMS))) == ITEMS
                cc.close()  # the next calls are interrupted while they start threads
    assert list(cc.open(cc.put(ITEMS))) == ITEMS
    cc.close()
    while threading.active_count() > 1:
        time.sleep(0.05)
    assert not crashes, crashes[0]
    print(landed)


if __name__ == "__main__":
    main(int(sys.argv[1]))
