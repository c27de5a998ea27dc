"""The values that the chart takes, and what it says of the others."""

import json

import pytest

from prism_runtime.settings import Settings
from tests.deploy.chart import CHART, FULL, MINIMAL, Helm

NOT_FOR_USERS = {
    *("API_HOST", "API_PORT", "METRICS_HOST", "METRICS_PORT", "BENCH_LOG"),  # the chart sets them
    *("BENCH_LOG_SECONDS", "PRISM_HOME", "MIN_FREE_GB"),  # they do nothing in a pod
}
JOB = "jobs.templates.a.command=backfill,jobs.templates.a.chain=solana,jobs.templates.a"


@pytest.fixture(scope="module")
def helm(tmp_path_factory):
    return Helm(tmp_path_factory.mktemp("helm"))


@pytest.mark.parametrize("values", [[], [MINIMAL], [FULL]], ids=["defaults", "minimal", "full"])
def test_lint_passes(helm, values):
    assert "0 chart(s) failed" in helm.run("lint", "--strict", values=values)


def test_lint_fails_on_a_typo(helm):
    assert "replica" in helm.run("lint", "--strict", "--set", "api.replica=1", expect=1)


def test_the_schema_lists_exactly_the_settings_that_prism_has():
    values = json.loads((CHART / "values.schema.json").read_text())["properties"]
    chains = values["chains"]
    groups = values["settings"], chains["properties"]["solana"], chains["additionalProperties"]
    listed = {name for group in groups for name in group["properties"] if name[:2] != "PG"}
    assert listed == {name.upper() for name in Settings.model_fields} - NOT_FOR_USERS


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("refracter.replicas=2", "'refracter' not allowed"),
        ("writer.replicas=-1", "'/writer/replicas': minimum"),
        ("settings.RETENTION_DAY=7", "'RETENTION_DAY' not allowed"),
        ("settings.RETENTION_DAYS=week", "'/settings/RETENTION_DAYS': 'week' does not match"),
        ("settings.KAFKA_SECURITY_PROTOCOL=TLS", "KAFKA_SECURITY_PROTOCOL': 'TLS' does not match"),
        ("settings.API_KEYS.name=prism", "missing property 'secret'"),
        ("settings.KAFKA_BOOTSTRAP_SERVERS=", "settings.KAFKA_BOOTSTRAP_SERVERS is required"),
        ("chains.solana=null", "chains: name at least one"),
        ("chains.solana.STREAM_MODE=gRPC", "chains.solana.GRPC_ENDPOINT is required"),
        ("chains.base.EVM_START_BLOCK=1", "chains.base.EVM_RPC_ENDPOINT is required"),
        ("chains.base.START_SLOT=1", "'START_SLOT' not allowed"),
        ("chains.solana.RECONCILE_RATE=0", "'/chains/solana/RECONCILE_RATE': exclusiveMinimum"),
        ("chains.solana.RECONCILE_TOKENS=a", "'RECONCILE_TOKENS' not allowed"),
        ("chains.My_Chain.EVM_START_BLOCK=1", "'My_Chain' does not match"),
        ("writer.groups.a.topics={raw}", 'no topic "raw"; choose from solana.'),
        ("writer.groups.a.topics={memo},writer.groups.b.topics={memo}", "memo is listed twice"),
        ("api.hpa.enabled=true,api.hpa.minReplicas=9", "api: minReplicas is above maxReplicas"),
        ("api.ingress.enabled=true", "api.ingress.host is required"),
        (f"{JOB}.from=1", "jobs.templates.a: backfill needs `to`"),
        (f"{JOB}.from=10,{JOB}.to=9", "`from` is above `to`"),
        (f"{JOB}.chain=base", "chain must name one of chains: solana"),
        ("jobs.templates.rebuild.from=1", "rebuild takes no `from`"),
    ],
)
def test_a_bad_value_is_refused_by_name(helm, assignment, message):
    assert message in helm.run("template", "--set", assignment, values=[MINIMAL], expect=1)


@pytest.mark.parametrize(
    "name", ["settings.DATABASE_URL", "settings.KAFKA_SASL_PASSWORD", "chains.solana.X_TOKEN"]
)
def test_a_credential_in_the_values_is_refused_and_not_repeated(helm, name):
    output = helm.run("template", "--set", f"{name}=hunter2", values=[MINIMAL], expect=1)
    assert name.replace(".", "/") in output
    assert "{secret: NAME, key: KEY}" in output
    assert "hunter2" not in output
