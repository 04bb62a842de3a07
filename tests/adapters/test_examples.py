import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "brokers").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_delivers_its_order(example, request, tmp_path):
    name, arguments = example.stem.split("_")[1], []
    environment = os.environ | {"STORE": str(tmp_path)}
    if name in ("sqs", "sns"):
        queue = request.getfixturevalue("standard")
        environment["AWS_ENDPOINT_URL"] = queue.url
        arguments = (
            [queue.topic((queue, False))[1], queue.queue] if name == "sns" else [queue.queue]
        )
    elif name not in ("lambda", "any"):
        arguments = [request.getfixturevalue(f"{name}_url")]
    command = [sys.executable, example, tmp_path, *arguments]
    printed = subprocess.check_output(command, env=environment, text=True, timeout=120)
    assert printed == "order 42: 100000 lines\n"
