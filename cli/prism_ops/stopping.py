"""Sees to it that no service of an earlier version is at work when the tables change."""

import logging
import os
import ssl
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import httpx

from prism_core.errors import FatalError, PrismError
from prism_runtime.logs import describe
from prism_runtime.postgres.connection import Connection, column, scalar
from prism_runtime.postgres.schema import STORED_VERSION

PATIENCE_SECONDS = 60  # a service drains for up to 20 s, and a pod is killed after 30
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"

# Every release gives its sessions one of two names, unless the URL gives them all another.
# A role that cannot read these tables belongs to a Prism in another schema.
_CONNECTED = """
SELECT DISTINCT format('%s (%s from %s)',
    application_name, usename, coalesce(host(client_addr), 'a local or hidden address'))
FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND (split_part(application_name, ' ', 1) IN ('prism-writer', 'prism-api')
        OR application_name = (
            SELECT nullif(reset_val, '') FROM pg_settings WHERE name = 'application_name'))
    AND has_table_privilege(usesysid, to_regclass('chains'), 'SELECT')
ORDER BY 1
"""

log = logging.getLogger(__name__)


def stop_old_services(
    connection: Connection, target: str, release: str | None, force: bool
) -> None:
    """In the migration's transaction. Does nothing unless the tables exist and must change."""
    exists = scalar(connection, "SELECT to_regclass('alembic_version')")
    stored = (exists and scalar(connection, STORED_VERSION)) or ""
    if not (stored.isdecimal() and int(stored) < int(target)):
        return
    if release:
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
        _delete_deployments(release)
    if not force:
        _await_disconnection(connection)


def _await_disconnection(connection: Connection) -> None:
    """A service that waits for the new tables connects only for a moment, so it delays nothing."""

    def connected() -> list[str]:
        connection.execute("SELECT pg_stat_clear_snapshot()")
        return column(connection, _CONNECTED)

    if left := _await_none(connected, "the old services to disconnect"):
        raise PrismError(
            f"the tables need a migration, and Prism is still connected to them: {left}. Stop "
            "every service and command, and run `prism migrate`; pass --force if these sessions "
            "are only a pooler's, or those of a Prism in another schema"
        )


def _delete_deployments(release: str) -> None:
    """Those of a Helm release, from inside its cluster. Returns once their pods have ended.

    An autoscaler would undo a scale to zero, or never lift it. Helm makes a missing Deployment
    again, in an upgrade and in a rollback alike.
    """
    account = Path(os.environ.get("KUBERNETES_ACCOUNT_DIR", _ACCOUNT))
    try:
        namespace, host = (account / "namespace").read_text(), os.environ["KUBERNETES_SERVICE_HOST"]
        cluster = httpx.Client(
            base_url=httpx.URL(
                scheme="https", host=host, port=int(os.environ["KUBERNETES_SERVICE_PORT"])
            ),
            headers={"Authorization": f"Bearer {(account / 'token').read_text()}"},
            verify=ssl.create_default_context(cafile=account / "ca.crt"),
            trust_env=False,
            timeout=30,
        )
    except (OSError, KeyError) as error:
        raise FatalError(f"--stop-release works only in the chart's pod: {error}") from None
    deployments = f"/apis/apps/v1/namespaces/{namespace}/deployments"
    ours = f"app.kubernetes.io/name=prism,app.kubernetes.io/instance={release}"

    def call(method: str, path: str, **params: str) -> Any:
        try:
            reply = cluster.request(method, path, params=params)
        except httpx.TransportError as error:
            raise PrismError(f"cannot reach Kubernetes: {describe(error)}") from None
        if reply.is_error and (method, reply.status_code) != ("DELETE", 404):
            raise PrismError(f"Kubernetes refused {method} {path}: {reply.text[:500]}")
        return reply.json()

    def names(path: str, labels: str = ours, **params: str) -> list[str]:
        found = call("GET", path, labelSelector=labels, **params)
        return [each["metadata"]["name"] for each in found["items"]]

    with cluster:
        # Whatever would refuse the migration must do so while the services still run.
        if jobs := names(
            f"/api/v1/namespaces/{namespace}/pods",
            f"{ours},app.kubernetes.io/component=job",
            fieldSelector="status.phase!=Succeeded,status.phase!=Failed",
        ):
            raise FatalError(
                f"the tables need a migration, and jobs are running: {', '.join(jobs)}. "
                "Wait for them or delete them, and upgrade again"
            )
        running = names(deployments)
        for name in running:
            call("DELETE", f"{deployments}/{name}", dryRun="All")
        for name in running:
            log.info("stopping %s", name)
            call("DELETE", f"{deployments}/{name}", propagationPolicy="Foreground")
        if left := _await_none(lambda: names(deployments), "the old pods to end"):
            raise PrismError(f"these Deployments still have pods: {left}")


def _await_none(find: Callable[[], Collection[str]], what: str) -> str:
    """Returns what is left when patience ends."""
    due = time.monotonic() + PATIENCE_SECONDS
    if left := find():
        log.info("waiting up to %d s for %s: %s", PATIENCE_SECONDS, what, ", ".join(left))
    while left and time.monotonic() < due:
        time.sleep(0.2)
        left = find()
    return ", ".join(left)
