"""What was meant as a bucket never becomes a local folder."""

import os
from pathlib import Path, PurePosixPath

import pytest

from claimcheck import ClaimCheck
from claimcheck.stores import FolderStore, ObstoreStore


class CloudPath:
    """As in cloudpathlib, whose `__fspath__` downloads to a local cache."""

    def __str__(self):
        return "s3://bucket/a"

    def __fspath__(self):
        return "cache/bucket/a"


class BucketPath(PurePosixPath):
    """As in s3path."""

    def as_uri(self):
        return f"s3:/{self}"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "location",
    [
        *(Path("s3://bucket/a"), CloudPath(), '"s3://bucket/a"', "'gs://bucket'", "s3//bucket/a"),
        *("arn:aws:s3:::bucket", "s3:bucket", "./s3://bucket", "s3:\\\\bucket", "${STORE}", " "),
        *("bucket.s3.amazonaws.com/a", "s3://bucket/a?region=secret", "az://box/a?sig=secret"),
    ],
    ids=str,
)
def test_a_damaged_url_is_refused(location):
    with pytest.raises(ValueError) as caught:
        ClaimCheck(location)
    assert os.listdir() == [] and "secret" not in str(caught.value)


def test_a_path_object_that_stands_for_a_bucket_is_refused(tmp_path):
    for location in (BucketPath(tmp_path / "a"), Path("s3://bucket/a").resolve()):
        with pytest.raises(ValueError, match="damaged URL"):
            ClaimCheck(location)
    assert os.listdir() == []


def test_a_token_in_a_url_never_reaches_a_ticket():
    with pytest.raises(ValueError, match="no query"):
        ObstoreStore("az://box/a?sig=secret")


@pytest.mark.parametrize("name", ["s3", "s3/bucket", "./run:1", "a b/12:30", "it's", "what?#"])
def test_an_odd_folder_is_still_a_folder(name, tmp_path):
    for location in (name, Path(name), tmp_path / name, (tmp_path / name).as_uri()):
        assert ClaimCheck(location).store.root == tmp_path / name


def test_any_path_can_be_had_by_asking_for_it(tmp_path):
    assert ClaimCheck(FolderStore("s3:").url).store.root == tmp_path / "s3:"
