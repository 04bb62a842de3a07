import shutil
import subprocess

import pytest

from tests.support.servers import NotInstalled


@pytest.fixture
def tool():
    """Runs a checker, which must succeed; gives what it printed."""

    def run(*command):
        if not shutil.which(command[0]):
            raise NotInstalled(f"{command[0]} is not installed; .ci/run shows how to install it")
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run
