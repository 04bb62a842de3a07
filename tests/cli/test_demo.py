import pytest

from tests.cli.running import data, on_terminal, run


@pytest.mark.slow
def test_the_default_demo_passes_half_a_million_lines_and_leaves_nothing(tmp_path):
    done = run("demo", TMPDIR=str(tmp_path))
    report = done.stdout.decode()
    assert "500,000 lines" in report and " blobs" in report
    for figure in ("Payload size", "Stored size", "Ticket size", "first item", "peak memory"):
        assert figure in report
    assert done.stderr == b""
    assert list(tmp_path.iterdir()) == []


def test_a_terminal_gets_a_bar_for_each_side():
    shown = on_terminal("demo", "--lines", 12_345).decode()
    full = [line for line in shown.splitlines() if "100%" in line]
    assert {side for side in ("Producer", "Consumer") for line in full if side in line} == {
        "Producer",
        "Consumer",
    }


def test_on_s3_it_leaves_no_object_and_no_rule(s3):
    figures = data("demo", "--store", s3.url, "--lines", 20_000)
    assert figures["items"] == 20_000
    assert figures["ticket_bytes"] < figures["stored_bytes"] < figures["payload_bytes"]
    assert 0 < figures["first_item_seconds"] < figures["read_seconds"]
    assert 10 << 20 < figures["consumer_peak_bytes"] < 500 << 20
    assert s3.keys() == []
    assert s3.store().read_rules() is None
