"""Run cases in a process of their own, which dies past 2 GiB or past a case's share of CPU time."""

import faulthandler
import json
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

MEMORY_BYTES = 2 << 30
GENERATED_SECONDS = 2
EXTREME_SECONDS = 20
_WAITING_SECONDS = 40


def run(*arguments):
    """`generated TARGET CASES SEED` or `extreme NAME`: outcomes, the slowest case, peak memory."""
    command = [sys.executable, "-m", __name__, *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    if done.returncode:
        how = "ran out of time" if done.returncode == -signal.SIGPROF else "failed"
        raise AssertionError(f"{arguments} {how} ({done.returncode}):\n{done.stderr[-5_000:]}")
    return json.loads(done.stdout)


class Tally:
    def __init__(self):
        self.outcomes = Counter()
        self.slowest = 0.0

    def attempt(self, seconds, case, *arguments):
        from .oracle import Scene

        # CPU time does not depend on the machine's load, and the signal ends C code too.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        # Native code that runs out of memory may deadlock, and then takes no CPU time.
        faulthandler.dump_traceback_later(seconds + _WAITING_SECONDS, exit=True)
        start = time.process_time()
        try:
            with Scene() as scene:
                self.outcomes[case(scene, *arguments)] += 1
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            faulthandler.cancel_dump_traceback_later()
        self.slowest = max(self.slowest, time.process_time() - start)

    def extreme(self, name):
        from .extremes import EXTREMES

        self.attempt(EXTREME_SECONDS, EXTREMES[name][1])

    def generated(self, name, cases, first_seed):
        from hypothesis import HealthCheck, given, seed, settings, strategies

        from .targets import TARGETS

        options = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}

        @seed(int(first_seed))
        @settings(max_examples=int(cases), derandomize=False, **options)
        @given(strategies.data())
        def explore(data):
            self.attempt(GENERATED_SECONDS, TARGETS[name], data.draw)

        strategies.text().validate()  # builds its Unicode tables, on no case's time
        explore()


def main(kind, *arguments):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    tally = Tally()
    getattr(tally, kind)(*arguments)
    # Unlike getrusage, this does not inherit the parent's peak.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps(vars(tally) | {"peak_mib": int(peak) // 1024}))


if __name__ == "__main__":
    main(*sys.argv[1:])
