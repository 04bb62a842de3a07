import pytest

from claimcheck import ClaimCheck


@pytest.fixture(autouse=True)
def _no_keys(monkeypatch):
    monkeypatch.delenv("CLAIMCHECK_KEYS", raising=False)
    monkeypatch.delenv("CLAIMCHECK_KEY_FILE", raising=False)


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "store"
    path.mkdir()
    return path


@pytest.fixture
def local(folder):
    """The library on `folder`. Stores every payload, in batches of ten."""
    with ClaimCheck(folder, batch_size=10, inline=False, lifecycle=False) as cc:
        yield cc


@pytest.fixture
def s3(bucket, monkeypatch):
    """A bucket on Ceph that commands reach by its URL."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.endpoint)
    return bucket
