import re
import subprocess
import sys

import pytest

from tests.support import servers
from tests.tasks.workers import ROOT, process_group, worker_command

EXAMPLES = ROOT / "examples/tasks"


def units(log, order):
    return [int(n) for n in re.findall(rf"order {order}: (\d+) units", log.read_text())]


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "name"), [("celery", "app"), ("dramatiq", "broker")])
def test_example_on_ceph_with_forked_workers(framework, name, bucket, tmp_path):
    log, command = tmp_path / "log", worker_command(framework, f"{framework}_orders:{name}")
    with servers.running("redis") as url:
        environment = bucket.environment | {"CLAIMCHECK_STORE": bucket.url, "REDIS_URL": url}
        with process_group(command, environment, log, EXAMPLES):
            script = EXAMPLES / f"{framework}_orders.py"
            subprocess.run([sys.executable, script], env=environment, check=True)
            servers.wait_until(lambda: units(log, 42) and sum(units(log, 43)) >= 40_000)
    assert (units(log, 42), sum(units(log, 43))) == ([400_000], 40_000)
    assert len(units(log, 43)) > 1
    assert bucket.keys()
