"""gevent and eventlet may patch the standard library at any time before a call."""

import os
import socket
import subprocess
import sys
import urllib.request

import pytest

from tests.support.servers import free_port, port_open, wait_until
from tests.support.tls import TlsProxy

PATCHES = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}
STEPS = [
    "from claimcheck import ClaimCheck",
    "cc = ClaimCheck('store', batch_size=100)",
    "cc.put(range(1000))",
]
ROUND_TRIPS = """
import threading
totals = []

def round_trip():
    payload = cc.open(cc.put(range(1000)))
    totals.append(sum(payload.map(sum, size=50, concurrency=3)))

greenlets = [threading.Thread(target=round_trip) for _ in range(3)]
for greenlet in greenlets:
    greenlet.start()
for greenlet in greenlets:
    greenlet.join()
cc.close()
print(totals)
"""
APP = """
import os
from claimcheck import ClaimCheck

cc = ClaimCheck(os.environ["STORE"], batch_size=100, timeout="20s")
if os.environ["AWS_ENDPOINT_URL"].startswith("http:"):  # boto3's TLS does not survive a patch.
    cc.put(range(1000))

def app(environ, start_response):
    from gevent import monkey

    total = sum(cc.open(cc.put(range(1000))))
    start_response("200 OK", [])
    return [f"{total} {monkey.is_module_patched('threading')}".encode()]
"""


@pytest.mark.parametrize("library", PATCHES)
@pytest.mark.parametrize(
    "steps_before", [1, *(pytest.param(number, marks=pytest.mark.slow) for number in (0, 2, 3))]
)
def test_a_patch_before_or_after_the_import(tmp_path, library, steps_before):
    lines = [*STEPS[:steps_before], PATCHES[library], *STEPS[steps_before:], ROUND_TRIPS]
    command = [sys.executable, "-c", "\n".join(lines)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, f"{[499_500] * 3}\n"), done.stderr


@pytest.mark.slow
def test_tls_that_a_late_patch_has_broken_is_explained():
    lines = [STEPS[0], "cc = ClaimCheck('s3://bucket', inline=False)", PATCHES["gevent"], STEPS[2]]
    with socket.create_server(("127.0.0.1", 0)) as server:
        endpoint = {"AWS_ENDPOINT_URL": f"https://127.0.0.1:{server.getsockname()[1]}"}
        environment = os.environ | endpoint | {"AWS_MAX_ATTEMPTS": "1"}
        command = [sys.executable, "-c", "\n".join(lines)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "StoreMisconfigured" in (last := done.stderr.splitlines()[-1]) and "patch first" in last


@pytest.fixture(params=["http", "https"])
def reaching_the_bucket(request, bucket, tmp_path):
    """The environment for a child process."""
    if request.param == "http":
        yield bucket.environment
        return
    with TlsProxy(bucket.endpoint, tmp_path) as proxy:
        yield bucket.via(proxy.url).environment | {"AWS_CA_BUNDLE": os.fspath(proxy.certificate)}
        assert any(request.method == "PUT" for request in proxy.requests)


@pytest.mark.slow
@pytest.mark.parametrize("library", PATCHES)
def test_a_store_that_is_made_between_the_import_and_the_patch(
    bucket, reaching_the_bucket, library
):
    made = f"cc = ClaimCheck('{bucket.url}', batch_size=100)"
    lines = [f"import {library}", STEPS[0], made, PATCHES[library], ROUND_TRIPS]
    command = [sys.executable, "-c", "\n".join(lines)]
    done = subprocess.run(
        command, env=reaching_the_bucket, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout) == (0, f"{[499_500] * 3}\n"), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["plain", "preload"])
def test_gunicorn_serves_a_put_with_gevent(tmp_path, bucket, reaching_the_bucket, preload):
    (tmp_path / "service.py").write_text(APP)
    port = free_port(1)
    command = [sys.executable, "-m", "gunicorn", "-k", "gevent", "-b", f"127.0.0.1:{port}"]
    # gunicorn keeps a control socket under the home or the runtime folder.
    folders = dict.fromkeys(("HOME", "XDG_RUNTIME_DIR"), os.fspath(tmp_path))
    environment = reaching_the_bucket | folders | {"STORE": bucket.url}
    arguments = [*preload, "--graceful-timeout", "1", "service:app"]
    with subprocess.Popen([*command, *arguments], cwd=tmp_path, env=environment) as server:
        try:
            wait_until(lambda: port_open(port))
            for _ in range(2):
                with urllib.request.urlopen(f"http://127.0.0.1:{port}", timeout=60) as reply:
                    assert reply.read() == b"499500 True"
        finally:
            server.terminate()
