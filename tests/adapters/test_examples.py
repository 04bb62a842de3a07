import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import wait_until

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/brokers/*.py"))
RECIPES = sorted(Path(__file__).parents[2].glob("examples/recipes/*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.slow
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


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_the_recipe_acks_its_order_and_dead_letters_garbage(recipe, rabbit, tmp_path):
    queue = recipe.stem.removeprefix("with_").replace("_", "-") + "-orders"
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"{queue}.dead"}
    rabbit.channel.queue_delete(f"{queue}.dead")
    rabbit.channel.queue_declare(queue, durable=True, arguments=route)
    rabbit.channel.basic_publish("", queue, "garbage")
    command = [sys.executable, recipe, tmp_path, rabbit.url]
    assert subprocess.check_output(command, text=True, timeout=120) == "order 42: 100000 lines\n"
    assert wait_until(lambda: (rabbit.backlog(queue), rabbit.backlog(f"{queue}.dead")) == (0, 1))
