import subprocess
import sys

import pytest

from tests.support import servers
from tests.tasks.workers import ROOT, process_group, worker_command

EXAMPLES = ROOT / "examples/tasks"


@pytest.mark.parametrize(("framework", "name"), [("celery", "app"), ("dramatiq", "broker")])
def test_example_on_ceph_with_forked_workers(framework, name, bucket, tmp_path):
    log, command = tmp_path / "log", worker_command(framework, f"{framework}_orders:{name}")
    with servers.running("redis") as url:
        environment = bucket.environment | {"CLAIMCHECK_STORE": bucket.url, "REDIS_URL": url}
        with process_group(command, environment, log, EXAMPLES):
            script = EXAMPLES / f"{framework}_orders.py"
            subprocess.run([sys.executable, script], env=environment, check=True)
            servers.wait_until(lambda: log.read_text().count(" units") == 5)
    assert log.read_text().count("order 42: 400000 units") == 1
    assert log.read_text().count("order 43: 10000 units") == 4
    assert len(bucket.keys()) == 44
