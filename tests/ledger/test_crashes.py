"""`python -m benchmarks.ledger crashes` runs these at full size."""

import pytest

from tests.ledger import crashes


@pytest.mark.parametrize("kind", ["sqlite-driver", "postgres-driver"])
def test_killed_workers_leave_each_row_once_and_one_completion(url, tmp_path):
    assert crashes.run(url, tmp_path, pages=30, kills=15) >= 15
    assert (tmp_path / "killed-completing").exists()
