import re
import subprocess
import sys

import pytest

from tests.support import servers
from tests.tasks.workers import ROOT, process_group, worker_command

EXAMPLE = ROOT / "examples/duckdb_report"


@pytest.mark.slow
def test_the_sums_of_several_workers_add_up_to_the_querys_own(bucket, tmp_path):
    log, command = tmp_path / "log", [*worker_command("celery", "report", 3), "--loglevel=INFO"]
    with servers.running("redis") as url:
        environment = bucket.environment | {"CLAIMCHECK_STORE": bucket.url, "REDIS_URL": url}
        with process_group(command, environment, log, EXAMPLE):
            output = subprocess.check_output(
                [sys.executable, "report.py"], cwd=EXAMPLE, env=environment, text=True
            )
    (pages, summed), (_, own) = (line.split(": ") for line in output.splitlines())
    assert summed == own
    assert sum(map(int, re.findall(r"\d+", own))) == sum(n % 997 for n in range(2_000_000))
    assert int(pages.split()[0]) > 3
    assert len(set(re.findall(r"(ForkPoolWorker-\d+)\] Task add_up", log.read_text()))) > 1
