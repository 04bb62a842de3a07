"""The client that an s3:// store makes for itself."""

import subprocess
import sys
from unittest import mock

import pytest
from botocore.session import Session

from claimcheck import ClaimCheck, StoreMisconfigured
from tests.support.proxy import s3_error
from tests.support.servers import ACCESS_KEY, SECRET_KEY


@pytest.fixture
def save_credentials(watched, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", watched.endpoint)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def save(key=ACCESS_KEY, secret=SECRET_KEY, more=""):
        lines = f"[default]\naws_access_key_id={key}\naws_secret_access_key={secret}\n{more}"
        (tmp_path / "credentials").write_text(lines)

    return save


@pytest.mark.parametrize(
    "before", [{"more": "aws_session_token=old"}, {"key": "revoked"}, {"secret": "rotated"}, None]
)
def test_renewed_credentials_are_picked_up(watched, proxy, save_credentials, before):
    expired = s3_error(400, "ExpiredToken")
    proxy.decide = lambda r: expired if "x-amz-security-token" in r.headers else None
    if before:
        save_credentials(**before)
    with ClaimCheck(watched.url, batch_size=1, inline=False) as cc:
        with pytest.raises(StoreMisconfigured, match="credentials"):
            cc.put([1])
        save_credentials()
        real = Session.create_client
        with mock.patch.object(
            Session, "create_client", autospec=True, side_effect=real
        ) as new_client:
            assert list(cc.open(cc.put(range(20)))) == list(range(20))
    assert new_client.call_count == 1  # however many requests were refused at once


def test_a_refusal_of_unchanged_credentials_is_not_repeated(watched, proxy, save_credentials):
    save_credentials()
    proxy.decide = lambda request: "403"
    with ClaimCheck(watched.url) as cc, pytest.raises(StoreMisconfigured):
        cc.sweep()
    assert len(proxy.requests) == 1


AFTER_THE_MAIN_THREAD = """
import sys, threading
from claimcheck import ClaimCheck

def work():
    threading.main_thread().join()
    print(ClaimCheck(sys.argv[1]).store.folders())

threading.Thread(target=work).start()
"""


def test_it_can_be_made_after_the_main_thread_has_ended(bucket):
    command = [sys.executable, "-c", AFTER_THE_MAIN_THREAD, bucket.url]
    ended = subprocess.run(command, env=bucket.environment, capture_output=True, text=True)
    assert ended.stdout == "[]\n", ended.stderr
