"""Run the command line as a user does, in a process of its own."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

COMMAND = [sys.executable, "-m", "claimcheck"]


def run(*arguments, stdin=b"", status=0, **environment):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        env=os.environ | environment,
        capture_output=True,
    )
    assert done.returncode == status, done.stderr
    return done


def text(*arguments, **options):
    return run(*arguments, **options).stdout.decode()


def data(*arguments, **options):
    return json.loads(text(*arguments, "--json", **options))


def error(*arguments, status=1, **options):
    """The one line that a failing command prints."""
    (line,) = run(*arguments, status=status, **options).stderr.decode().splitlines()
    assert line.startswith("claimcheck: ")
    return line


def on_terminal(*arguments):
    """All that a command writes to a terminal."""
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=theirs, stderr=theirs) as child:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while piece := os.read(ours, 1 << 16):
                shown += piece
    os.close(ours)
    assert child.returncode == 0, shown
    return shown


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
