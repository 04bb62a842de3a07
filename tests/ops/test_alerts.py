import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "ops/alerts.yml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}

# For each alert: the series of a bad afternoon, at one sample a minute.
ONCE = "_x95 1+0x10"
AGAIN = "1+0x95 2+0x10"
STEADY = "0+100x105"
TROUBLE = [
    ("ClaimcheckPayloadLost", 'payloads_total{outcome="PayloadMissing"}', ONCE),
    ("ClaimcheckPayloadLost", 'payloads_total{outcome="PayloadExpired"}', AGAIN),
    ("ClaimcheckStoreUnavailable", 'payloads_total{outcome="StoreUnavailable"}', STEADY),
    ("ClaimcheckMisconfigured", 'payloads_total{outcome="StoreMisconfigured"}', ONCE),
    ("ClaimcheckMessagesRejected", 'deliveries_total{outcome="rejected"}', ONCE),
    ("ClaimcheckMessagesReturned", 'deliveries_total{outcome="returned"}', STEADY),
    ("ClaimcheckSweepFailing", 'swept_total{outcome="failed"}', AGAIN),
    ("ClaimcheckVolumeJumped", 'data_bytes_total{operation="put"}', "0+1x60 0+1000000000x45"),
]
CALM = {
    'payloads_total{outcome="ok"}': STEADY,
    'payloads_total{outcome="PayloadCorrupt"}': "1+0x105",
    'payloads_total{outcome="StoreUnavailable"}': "0+1x105",
    'deliveries_total{outcome="acked"}': STEADY,
    'deliveries_total{outcome="returned"}': "0+1x105",
    'swept_total{outcome="failed"}': "_x95 0+0x10",
    'data_bytes_total{operation="put"}': "0+1000000x105",
}


def test_promtool_accepts_the_rules(tool):
    assert f"{len(RULES)} rules found" in tool("promtool", "check", "rules", ALERTS)


@pytest.mark.parametrize(("alert", "name", "values"), [(None, None, None), *TROUBLE])
def test_an_alert_fires_on_its_own_trouble_only(tool, tmp_path, alert, name, values):
    series = CALM | ({name: values} if alert else {})
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    case = {
        "interval": "1m",
        "input_series": [{"series": f"claimcheck_{n}", "values": v} for n, v in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "100m", "exp_samples": firing}],
    }
    file = tmp_path / "case.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [case]}))
    assert "SUCCESS" in tool("promtool", "test", "rules", file)


def test_every_alert_is_tried_and_has_a_section_in_the_runbook():
    assert {alert for alert, _, _ in TROUBLE} == set(RULES)
    runbook = (ROOT / "docs/runbook.md").read_text()
    sections = {title.lower().replace(" ", "-") for title in re.findall("(?m)^## (.*)", runbook)}
    for name, rule in RULES.items():
        assert name in runbook and rule["annotations"]["runbook"] in sections


@pytest.mark.slow
def test_the_alerts_name_metrics_and_labels_that_are_exported(moto_url):
    command = [sys.executable, "-m", "tests.ops.exporting", moto_url]
    scraped = subprocess.check_output(command, cwd=ROOT, text=True)
    samples = [s for family in text_string_to_metric_families(scraped) for s in family.samples]
    for rule in RULES.values():
        selectors = re.findall(r"(claimcheck_\w+)(?:\{(.*?)\})?", rule["expr"])
        grouped = set(", ".join(re.findall(r"by \((.*?)\)", rule["expr"])).split(", ")) - {"job"}
        assert selectors
        for name, matchers in selectors:
            found = [s.labels for s in samples if s.name == name and grouped <= s.labels.keys()]
            assert found, name
            for label, wanted in re.findall(r'(\w+)=~?"(.*?)"', matchers):
                assert set(wanted.split("|")) <= {labels[label] for labels in found}
