"""The kubelet's part: a pod's container as a plain process.

Only its ports, the address that it binds and its mount paths are moved.
"""

import re
import sys
from pathlib import Path

import httpx

from prism_dev.local.ports import free_port
from tests.support.stack import Process
from tests.support.waiting import wait_for

_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class Pod:
    def __init__(self, namespace, workload, folder):
        pod = namespace.admit(workload)
        self._namespace, self.spec = namespace, pod["spec"]
        (self.container,) = self.spec["containers"]
        self._folder = folder / pod["metadata"]["name"]
        self._root = self._folder / "root"
        self._root.mkdir(parents=True)
        self._declared = {p["name"]: p["containerPort"] for p in self.container.get("ports", [])}
        self._ports = {str(number): str(free_port()) for number in self._declared.values()}
        mounts = self.container["volumeMounts"]
        self._mounts = {m["mountPath"]: self._mount(m) for m in mounts}
        self.env = {e["name"]: self._moved(self._value(e)) for e in self.container["env"]}
        if token := self._mounts.get(_ACCOUNT):
            self.env |= namespace.account(self.spec["serviceAccountName"], token)

    def _mount(self, mount):
        (volume,) = (v for v in self.spec["volumes"] if v["name"] == mount["name"])
        folder = self._folder / volume["name"]
        folder.mkdir()
        for source in volume.get("projected", {}).get("sources", []):
            for item in source.get("secret", {}).get("items", []):
                file = folder / item["path"]
                file.write_text(self._namespace.secret(source["secret"]["name"], item["key"]))
                file.chmod(volume["projected"]["defaultMode"])
        return folder

    def _value(self, entry):
        if "valueFrom" in entry:
            return self._namespace.secret(**entry["valueFrom"]["secretKeyRef"])
        return entry.get("value", "").replace("$$", "$")

    def _moved(self, value):
        for path, folder in self._mounts.items():
            if re.match(f"{path}(/|$)", value):
                return str(folder) + value.removeprefix(path)
        return (self._ports | {"0.0.0.0": "127.0.0.1"}).get(value, value)

    def start(self, stack):
        """With nothing of the test's own environment. The stack kills what is left running."""
        image = {"PATH": str(Path(sys.executable).parent), "HOME": str(self._root)}
        command = self.container["command"] + self.container["args"]
        env = {"METRICS_PORT": "0"} | image | self.env  # a job has none, and Process asks
        self.process = Process(command, env, self._root / "log")
        stack.processes.append(self.process)
        return self

    def get(self, port, path, **options):
        url = f"http://127.0.0.1:{self._ports[str(self._declared[port])]}{path}"
        return self.process.http.get(url, **options)

    def passes(self, probe):
        assert self.process.popen.poll() is None, self.process.output
        try:
            target = self.container[probe]["httpGet"]
            return self.get(target["port"], target["path"]).status_code == 200
        except httpx.TransportError:
            return False

    def wait_ready(self):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            wait_for(lambda probe=probe: self.passes(probe), f"{self._folder.name}'s {probe}")

    def finish(self):
        """The exit code. A pod's root is read-only, so only its volumes may have been written."""
        code = self.process.wait_exit()
        assert [path.name for path in self._root.iterdir()] == ["log"]
        return code
