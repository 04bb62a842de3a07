"""A signal whose handler returns only after a short wait should have ended."""

import signal
import threading
import time
from contextlib import contextmanager


@contextmanager
def slow_signal(rescue, then=lambda: None):
    """Signal the main thread soon. Fails if the block hangs until `rescue` has to end it."""
    hung, main = threading.Event(), threading.main_thread().ident
    before = signal.signal(signal.SIGUSR1, lambda *_: (time.sleep(0.3), then()))
    timers = [
        threading.Timer(0.05, signal.pthread_kill, [main, signal.SIGUSR1]),
        threading.Timer(10, lambda: (hung.set(), rescue())),
    ]
    for timer in timers:
        timer.start()
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()
            timer.join()
        signal.signal(signal.SIGUSR1, before)
    assert not hung.is_set()
