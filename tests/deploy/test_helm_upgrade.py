"""`helm upgrade` from each release's chart, with Kubernetes' own controllers and RBAC.

The migration runs as a process. The services' pods are only objects, which a finalizer keeps
from ending until the test lets them.
"""

import pytest

from prism_ops.migrate import upgrade_tables
from prism_runtime.postgres.schema import STORED_VERSION, schema_version
from tests.deploy.chart import MINIMAL, container_of
from tests.deploy.kube import Namespace, api_server, controllers
from tests.deploy.pods import Pod
from tests.support.releases import RELEASES, export
from tests.support.stack import Stack
from tests.support.waiting import wait_for, wait_until_equal

SCHEMAS = dict(zip(RELEASES, ("4", "14"), strict=True))
SCALED = {"refractor": {"keda": {"enabled": True}}, "api": {"hpa": {"enabled": True}}}
NEW = {"image": {"tag": "new"}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kube")
    with api_server(folder) as running, controllers(running, folder):
        yield running


class Installed:
    """A release's chart, on its tables. It has a writer group, which the upgrade removes."""

    def __init__(self, server, stack, commit):
        self.stack, self.namespace = stack, Namespace(server, stack.name.replace("_", "-"))
        self.namespace.add_secret("prism", stack.env)
        shared = {name: stack.env[name] for name in ("KAFKA_BOOTSTRAP_SERVERS", "TOPIC_PREFIX")}
        self._values = [MINIMAL, SCALED, {"settings": shared}]
        upgrade_tables(stack.settings.database, SCHEMAS[commit])
        export(commit, source := stack.folder / "release")
        old = {"image": {"tag": "old"}, "writer": {"groups": {"a": {"topics": ["memo"]}}}}
        for name in ("prism", "prism-other"):
            self.namespace.helm(
                *("install", name),
                values=[*self._values, old],
                chart=source / "deploy/k8s",
                hook=lambda _: True,
            )
        self.wait_running("old")
        self.others = self.deployments("prism-other")

    def _of(self, kind, release):
        found = self.namespace.all(kind).items()
        labels = {name: each["metadata"]["labels"] for name, each in found}
        return {n: each for n, each in found if labels[n]["app.kubernetes.io/instance"] == release}

    def deployments(self, release="prism"):
        return {n: each["metadata"]["uid"] for n, each in self._of("Deployment", release).items()}

    def pods(self):
        found = self._of("Pod", "prism").items()
        return {n: pod for n, pod in found if pod["metadata"]["labels"]["prism-role"] == "service"}

    def wait_running(self, tag):
        wanted = sum(each["spec"]["replicas"] for each in self._of("Deployment", "prism").values())
        assert wanted >= 4
        wait_until_equal(
            lambda: [pod["spec"]["containers"][0]["image"] for pod in self.pods().values()],
            [f"prism:{tag}"] * wanted,
        )

    def upgrade(self, *flags, values=NEW, meanwhile=lambda _: None, expect=0):
        """Returns what the migration printed."""
        ran = []

        def hook(job):
            ran.append(pod := Pod(self.namespace, job, self.stack.folder).start(self.stack))
            meanwhile(pod.process)
            return pod.finish() == 0

        given = [*self._values, values]
        self.namespace.helm("upgrade", "prism", *flags, values=given, hook=hook, expect=expect)
        assert self.deployments("prism-other") == self.others
        return ran[0].process.output

    def schema(self):
        return self.stack.value(STORED_VERSION)


@pytest.fixture
def installed(request, server, servers, tmp_path):
    stack = Stack(servers, tmp_path)  # not entered, which would migrate it
    try:
        yield Installed(server, stack, getattr(request, "param", RELEASES[-1]))
    finally:
        stack.__exit__()


@pytest.mark.parametrize("installed", RELEASES, ids=lambda commit: commit[:7], indirect=True)
def test_the_tables_change_after_the_last_old_pod_and_a_later_upgrade_stops_nothing(installed):
    namespace, old_schema = installed.namespace, installed.schema()
    slow = next(name for name in installed.pods() if name.startswith("prism-writer-a-"))
    namespace.patch("Pod", slow, {"metadata": {"finalizers": ["test.example/draining"]}})

    def drain(migration):
        migration.wait_output("the old pods to end")
        wait_until_equal(lambda: list(installed.pods()), [slow])
        assert (installed.schema(), migration.popen.poll()) == (old_schema, None)
        namespace.patch("Pod", slow, {"metadata": {"finalizers": None}})

    installed.upgrade(meanwhile=drain)
    assert installed.schema() == schema_version()
    installed.wait_running("new")
    before, pods = installed.deployments(), installed.pods()
    assert {"prism-api", "prism-refractor"} <= before.keys() and "prism-writer-a" not in before
    assert namespace.all("Role") == namespace.all("RoleBinding") == {}

    assert "stopping" not in installed.upgrade(values={"image": {"tag": "newer"}})
    assert installed.deployments() == before
    assert container_of(namespace.all("Deployment")["prism-api"])["image"] == "prism:newer"
    wait_for(lambda: len(installed.pods()) > len(pods), "new pods beside the old")
    assert pods.keys() <= installed.pods().keys()  # until the new ones are ready


def test_a_refusal_stops_nothing_and_a_rollback_undoes_a_failed_migration(installed):
    namespace, before = installed.namespace, installed.deployments()
    wrong = NEW | {"settings": {"KAFKA_PARTITIONS": 5000}}
    assert "KAFKA_PARTITIONS" in installed.upgrade(values=wrong, expect=1)
    job = namespace.admit(namespace.all("CronJob")["prism-rebuild"])["metadata"]["name"]
    assert f"jobs are running: {job}" in installed.upgrade(expect=1)
    assert installed.deployments() == before
    namespace.delete("Pod", job)

    installed.stack.query("CREATE TABLE consumed ()")  # in the way of a late migration
    assert "consumed" in installed.upgrade(expect=1)
    assert (installed.deployments(), installed.pods(), installed.schema()) == ({}, {}, "14")
    namespace.helm("rollback", "prism", "1", chart=None)
    assert installed.deployments().keys() == before.keys()
    installed.wait_running("old")

    installed.stack.query("DROP TABLE consumed")
    installed.upgrade()
    installed.wait_running("new")
