"""Real workers, started by each framework's own command."""

import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.servers import wait_until
from tests.tasks import apps

ROOT = Path(__file__).parents[2]


def worker_command(framework, app, processes=2, pool="prefork"):
    if framework == "celery":
        quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        node = f"--hostname={uuid.uuid4().hex}@localhost"
        options = ["-A", app, "worker", "-P", pool, "-c", str(processes), node, *quiet]
    else:
        options = [app, "--processes", str(processes), "--threads", "2"]
    return [sys.executable, "-m", framework, *options]


@contextmanager
def process_group(command, environment, log, cwd=ROOT):
    """Ends with `kill -9` for the process and its children."""
    with (
        open(log, "a") as output,
        subprocess.Popen(
            command, cwd=cwd, env=environment, stdout=output, stderr=output, start_new_session=True
        ) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class Site:
    """A store, a queue and a sender, with workers on request."""

    def __init__(self, framework, url, folder, *options, queue=None):
        self.framework, self.url, self.folder = framework, url, Path(folder)
        self.queue = queue or f"q{uuid.uuid4().hex}"
        self._settings = [url, str(folder), self.queue, *options]
        self.cc, self.app, self.task = apps.BUILDERS[framework](*self._settings)
        self.send = self.task.delay if framework == "celery" else self.task.send

    def worker(self, **options):
        command = worker_command(self.framework, "tests.tasks.apps:app", **options)
        settings = {"TASKS_UNDER_TEST": json.dumps([self.framework, *self._settings])}
        return process_group(command, os.environ | settings, self.folder / "worker.log")

    def events(self, name):
        return apps.events(self.folder, name)

    def wait_for(self, name, count=1):
        try:
            wait_until(lambda: len(self.events(name)) >= count)
        except TimeoutError as error:
            raise TimeoutError((self.folder / "worker.log").read_text()[-5000:]) from error
        return self.events(name)

    def failures(self, text):
        """The adapter's log lines about one task or payload, given its id."""
        lines = (self.folder / "worker.log").read_text().splitlines()
        return [line for line in lines if text in line and "attempt" in line]

    def close(self):
        self.app.close()
        self.cc.close()
