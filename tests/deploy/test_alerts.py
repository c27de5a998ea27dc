"""The alert rules, their unit tests and their runbook."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer.main
import yaml

from prism_cli.main import app
from tests.support.tools import give_up

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/k8s/files/alerts.yml"
CASES = Path(__file__).with_name("alerts.test.yml")
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
RUNBOOK = (ROOT / "docs/runbook.md").read_text()
ENTRIES = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", RUNBOOK, re.MULTILINE | re.DOTALL))


def promtool(*arguments):
    """From the PATH, since conda-forge's Prometheus comes without it."""
    if not shutil.which("promtool"):
        give_up("promtool is not on the PATH; install your system's prometheus package")
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_rules_pass_their_unit_tests():
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", CASES)


@pytest.mark.parametrize("name", ["prometheus.yml", "prometheus-demo.yml"])
def test_prometheus_accepts_its_configuration_beside_the_rules(name, tmp_path):
    for file in (ALERTS, ROOT / "deploy/compose" / name):
        (tmp_path / file.name).write_text(file.read_text())
    promtool("check", "config", tmp_path / name)


def test_each_alert_has_a_case_that_fires_and_one_that_does_not():
    tests = yaml.safe_load(CASES.read_text())["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", [])]
    covered = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert covered == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_each_alert_points_to_its_own_runbook_entry():
    links = {rule["alert"]: rule["annotations"]["runbook"] for rule in RULES}
    assert links == {name: f"docs/runbook.md#{name.lower()}" for name in ENTRIES}


@pytest.mark.parametrize("alert", ENTRIES)
def test_a_runbook_entry_gives_commands_that_exist(alert):
    lines = re.findall(r"`prism ([^`]+)`", ENTRIES[alert])
    assert lines
    for line in lines:
        words = shlex.split(re.sub(r"\b[NM]\b", "1", line))
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("prism", words)
