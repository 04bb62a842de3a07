import subprocess

import pytest

from tests.cli.running import COMMAND, files_in


@pytest.mark.parametrize(
    ("command", "closing", "said"),
    [("put", "<&-", "input"), ("cat", "<&-", "input"), ("put", ">&-", "output")],
)
def test_a_closed_stream_is_one_line_of_error(folder, command, closing, said):
    line = ["sh", "-c", f'exec "$@" {closing}', "sh", *COMMAND, command, folder, "-"]
    done = subprocess.run(line, input="1\n", capture_output=True, text=True)
    (error,) = done.stderr.splitlines()
    assert done.returncode and f"standard {said} is closed" in error
    assert files_in(folder) == []
