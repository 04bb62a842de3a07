"""The one formula for how long to wait before trying again."""

from __future__ import annotations

import math
import random

_random = random.SystemRandom()  # leaves the caller's seeded generator alone


def backoff(attempt: int, first: float, longest: float = math.inf, jitter: float = 0.0) -> float:
    """Seconds to wait after failure number `attempt`, counted from 1.

    The wait doubles from `first` up to `longest`, less a random share of at most `jitter`.
    """
    seconds = min(first * 2.0 ** min(attempt - 1, 60), longest)
    return seconds * (1 - jitter * _random.random())
