"""`python -m benchmarks.ledger crashes` runs these at full size."""

import pytest

from tests.ledger import crashes


@pytest.mark.slow
def test_killed_workers_leave_each_row_once_and_one_completion(kind, url, tmp_path):
    assert crashes.run(kind, url, tmp_path, pages=12, kills=4) >= 4
    assert (tmp_path / "killed-completing").exists()
