"""A real kube-apiserver and etcd on loopback. There is no kubelet, and few controllers."""

import base64
import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

import httpx

from prism_dev.local.ports import free_port
from prism_dev.local.process import Process
from tests.deploy.chart import CHART, Helm, pod_of
from tests.support.tools import require
from tests.support.waiting import wait_for

_CUSTOM = {
    "ScaledObject": "keda.sh/v1alpha1",
    "TriggerAuthentication": "keda.sh/v1alpha1",
    "ServiceMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
}
_VERSIONS = _CUSTOM | {
    "Deployment": "apps/v1",
    "Role": "rbac.authorization.k8s.io/v1",
    "RoleBinding": "rbac.authorization.k8s.io/v1",
    "Job": "batch/v1",
    "CronJob": "batch/v1",
    "Ingress": "networking.k8s.io/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "PodDisruptionBudget": "policy/v1",
}


@contextmanager
def api_server(folder):
    etcd, server, helm = require("etcd"), require("kube-apiserver"), Helm(folder)
    certificate, key, token = folder / "tls.crt", folder / "tls.key", secrets.token_hex()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    store, peer, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
    etcd_flags = {
        "data-dir": folder / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": f"http://127.0.0.1:{peer}",
        "initial-advertise-peer-urls": f"http://127.0.0.1:{peer}",
        "initial-cluster": f"default=http://127.0.0.1:{peer}",
        "unsafe-no-fsync": "true",
    }
    server_flags = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",  # which would refuse a loopback address
        "secure-port": port,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens",
        "authorization-mode": "RBAC",
        "service-account-issuer": "https://127.0.0.1",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    url = f"https://127.0.0.1:{port}"
    cluster = {"server": url, "certificate-authority": str(certificate)}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    helm.kubeconfig.touch(0o600)
    helm.kubeconfig.write_text(json.dumps(config))
    http = httpx.Client(
        base_url=url,
        headers={"Authorization": f"Bearer {token}"},
        verify=ssl.create_default_context(cafile=certificate),
        trust_env=False,
        timeout=30,
    )

    def ready():
        with suppress(httpx.TransportError):
            return http.get("/readyz").is_success

    with ExitStack() as running, http:
        for program, flags in ((etcd, etcd_flags), (server, server_flags)):
            command = [program, *(f"--{name}={value}" for name, value in flags.items())]
            process = Process(command, folder / f"{program.name}.log", env={})
            running.callback(process.kill)
        process.wait_until(ready, "kube-apiserver")
        for kind in _CUSTOM:
            _define(http, kind)
        yield http, helm


@contextmanager
def controllers(server, folder):
    """The real ones that make a Deployment's pods, and end them with it."""
    flags = {
        "kubeconfig": server[1].kubeconfig,
        "controllers": "deployment,replicaset,garbagecollector",
        "leader-elect": "false",
        "secure-port": 0,
        "kube-api-qps": 500,
        "kube-api-burst": 500,
    }
    command = [require("kube-controller-manager"), *(f"--{n}={v}" for n, v in flags.items())]
    process = Process(command, folder / "controllers.log", env={})
    try:
        yield
    finally:
        process.kill()


def _define(http, kind):
    """A stand-in for the operator's own definition: it takes any fields."""
    (group, version), plural = _CUSTOM[kind].split("/"), _plural(kind)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    body = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    _checked(http.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=body))
    wait_for(lambda: plural in http.get(f"/apis/{group}/{version}").text, kind)


def _plural(kind):
    return kind.lower() + ("es" if kind.endswith("s") else "s")


def _checked(reply):
    assert reply.is_success, reply.text
    assert "warning" not in reply.headers, reply.headers["warning"]
    return reply.json()


class Namespace:
    """One that enforces the restricted pod policy."""

    def __init__(self, server, name):
        (self._http, self._helm), self.name = server, name
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        body = {"metadata": {"name": name, "labels": labels}}
        _checked(self._http.post("/api/v1/namespaces", json=body))
        self.create("ServiceAccount", {"metadata": {"name": "default"}})

    def _path(self, kind):
        root = f"/apis/{_VERSIONS[kind]}" if kind in _VERSIONS else "/api/v1"
        return f"{root}/namespaces/{self.name}/{_plural(kind)}"

    def post(self, kind, body):
        return self._http.post(self._path(kind), json=body)

    def create(self, kind, body):
        return _checked(self.post(kind, body))

    def all(self, kind):
        items = _checked(self._http.get(self._path(kind)))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def patch(self, kind, name, body):
        headers = {"Content-Type": "application/merge-patch+json"}
        return _checked(self._http.patch(f"{self._path(kind)}/{name}", json=body, headers=headers))

    def delete(self, kind, name):
        _checked(self._http.delete(f"{self._path(kind)}/{name}"))

    def account(self, name, folder):
        """Writes a service account's files as the kubelet would, and returns a pod's variables."""
        issued = self._http.post(f"{self._path('ServiceAccount')}/{name}/token", json={"spec": {}})
        (folder / "token").write_text(_checked(issued)["status"]["token"])
        (folder / "namespace").write_text(self.name)
        (folder / "ca.crt").write_text((self._helm.home / "tls.crt").read_text())
        return {
            "KUBERNETES_ACCOUNT_DIR": str(folder),
            "KUBERNETES_SERVICE_HOST": self._http.base_url.host,
            "KUBERNETES_SERVICE_PORT": str(self._http.base_url.port),
        }

    def add_secret(self, name, data):
        self.create("Secret", {"metadata": {"name": name}, "stringData": data})

    def secret(self, name, key):
        data = _checked(self._http.get(f"{self._path('Secret')}/{name}"))["data"]
        return base64.b64decode(data[key]).decode()

    def admit(self, workload):
        """Creates a pod as a controller would. The policy refuses pods, never their templates."""
        template = pod_of(workload)
        metadata = template["metadata"] | {"generateName": workload["metadata"]["name"] + "-"}
        return self.create("Pod", template | {"metadata": metadata})

    def helm(self, *args, values=(), hook=None, expect=0, chart=CHART):
        """Plays the Job controller meanwhile: `hook` takes a Job, and says whether it succeeded."""
        seen = {job["metadata"]["uid"] for job in self.all("Job").values()}
        helm = self._helm.start(*args, "--namespace", self.name, values=values, chart=chart)

        def ended():
            for job in self.all("Job").values():
                if job["metadata"]["uid"] not in seen:
                    seen.add(job["metadata"]["uid"])
                    self._end(job, hook(job))
            return helm.poll() is not None

        try:
            wait_for(ended, "helm", timeout=120)
        finally:
            helm.kill()
        return self._helm.finish(helm, expect)

    def _end(self, job, succeeded):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        status = {"succeeded": 1, "completionTime": now} if succeeded else {"failed": 1}
        kinds = ("SuccessCriteriaMet", "Complete") if succeeded else ("FailureTarget", "Failed")
        conditions = [{"type": kind, "status": "True"} for kind in kinds]
        body = job | {"status": status | {"startTime": now, "conditions": conditions}}
        _checked(self._http.put(f"{self._path('Job')}/{job['metadata']['name']}/status", json=body))
