"""The helm program, on Prism's chart."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.support.tools import require

CHART = Path(__file__).parents[2] / "deploy/k8s"
MINIMAL, FULL = CHART / "examples/minimal.yaml", CHART / "examples/full.yaml"


class Helm:
    """It has a home of its own, so the only cluster that it can know is the test's."""

    def __init__(self, home):
        self.program, self.home = require("helm"), home
        self.kubeconfig = home / "kubeconfig"

    def start(self, *args, values=(), chart=CHART):
        """`values` are files or dicts, and the later ones win."""
        command = [self.program, *args, *([chart] if chart else [])]
        for number, each in enumerate(values):
            file = self.home / f"values-{number}.yaml"
            file.write_text(json.dumps(each) if isinstance(each, dict) else each.read_text())
            command += ["--values", file]
        env = {"HOME": str(self.home), "KUBECONFIG": str(self.kubeconfig)}
        with (self.home / "out").open("w") as out:
            return subprocess.Popen(command, env=env, stdout=out, stderr=out)

    def finish(self, process, expect=0):
        code, output = process.wait(60), (self.home / "out").read_text()
        assert code == expect, output
        return output

    def run(self, *args, values=(), expect=0):
        return self.finish(self.start(*args, values=values), expect)

    def render(self, *values, release="prism", flags=()):
        """By kind, then by name."""
        found = {}
        for each in yaml.safe_load_all(self.run("template", release, *flags, values=values)):
            of_kind = found.setdefault(each["kind"], {})
            assert each["metadata"]["name"] not in of_kind
            of_kind[each["metadata"]["name"]] = each
        return found


def pod_of(workload):
    spec = workload["spec"]
    return spec.get("jobTemplate", workload)["spec"]["template"]


def container_of(workload):
    (container,) = pod_of(workload)["spec"]["containers"]
    return container


def env_of(workload):
    return {e["name"]: e.get("valueFrom", e.get("value")) for e in container_of(workload)["env"]}


def selected(selector, workloads):
    """The names of those whose pods carry the selector's labels."""
    labels = {name: pod_of(each)["metadata"]["labels"] for name, each in workloads.items()}
    return {name for name in workloads if selector.items() <= labels[name].items()}
