"""`python -m benchmarks.ledger crashes` runs this at full size."""

import pytest

from tests.ledger import databases
from tests.tasks import crashes


@pytest.mark.slow
def test_celery_workers_apply_each_page_once(rabbitmq_url, postgres_url, tmp_path):
    database = databases.new_postgres(postgres_url)
    assert crashes.run(rabbitmq_url, database, tmp_path, pages=15, kills=6) >= 6
    assert (tmp_path / "killed-completing").exists()
