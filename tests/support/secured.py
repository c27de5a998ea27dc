"""Certificates, a broker with every kind of listener, and a PostgreSQL that insists on TLS."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from prism_dev.local import programs
from prism_dev.local.kafka import LocalKafka
from prism_dev.local.postgres import LocalPostgres
from tests.support.stack import free_port
from tests.support.waiting import wait_for

PASSWORD = "p@ss/w:rd#%41 ?=,é"
KEY_PASSWORD = "opens-the-key"
_LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "SASLTLS": "SASL_SSL", "SASL": "SASL_PLAINTEXT"}


def make_certificates(folder):
    """ca.pem signs server.pem, which is for 127.0.0.1 alone, and client.pem; not stranger.pem."""

    def openssl(words):
        subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)

    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    server = f"{signed} -addext subjectAltName=IP:127.0.0.1"
    for name, options in {"ca": "", "stranger": "", "server": server, "client": signed}.items():
        openssl(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        )
    openssl(f"pkcs8 -topk8 -in client.key -out locked.key -passout pass:{KEY_PASSWORD}")
    return folder


class SecuredKafka:
    """Enforces ACLs, except on `address`, the plain listener that tests set things up through."""

    def __init__(self, folder):
        self.files = make_certificates(folder)
        self.ports = {name: free_port() for name in _LISTENERS}
        properties = {}
        self.server = LocalKafka(folder, properties)
        self.address = self.server.address
        store = folder / "store.pem"
        store.write_text((folder / "server.key").read_text() + (folder / "server.pem").read_text())
        controller = f"127.0.0.1:{free_port()}"
        listeners = [f"{name}://127.0.0.1:{port}" for name, port in self.ports.items()]
        protocols = _LISTENERS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
        properties |= {
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller},{','.join(listeners)}",
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "num.network.threads": "1",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": store,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:CN=client",
            "listener.name.sasltls.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl.sasl.enabled.mechanisms": "SCRAM-SHA-256",
        }
        modules, escaped = "org.apache.kafka.common.security", PASSWORD.replace("é", r"\u00e9")
        properties["listener.name.sasltls.plain.sasl.jaas.config"] = (
            f"{modules}.plain.PlainLoginModule required "
            f'user_prism="{escaped}" user_idle="{escaped}";'
        )
        for place in ("sasltls.scram-sha-256", "sasltls.scram-sha-512", "sasl.scram-sha-256"):
            properties[f"listener.name.{place}.sasl.jaas.config"] = (
                f"{modules}.scram.ScramLoginModule required;"
            )

    def __enter__(self):
        self.server.start()
        self.admin = AdminClient({"bootstrap.servers": self.address})
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            info = ScramCredentialInfo(mechanism, 4096)
            user = UserScramCredentialUpsertion("prism", info, PASSWORD.encode())
            self.admin.alter_user_scram_credentials([user])["prism"].result()
        self.allow("topic", "started", "describe")  # once this is served, so are the passwords
        return self

    def __exit__(self, *_):
        del self.admin
        self.server.kill()

    def allow(self, kind, prefix, *operations, user="prism"):
        """Lets the user do these with all topics, or groups, that start with the prefix."""
        for operation in operations:
            rule = (kind, prefix, "prefixed", f"User:{user}", "*", operation, "allow")
            (reply,) = self.admin.create_acls([AclBinding(*rule)]).values()
            reply.result()
            wait_for(lambda r=rule: self.admin.describe_acls(AclBindingFilter(*r)).result())

    def env(self, listener, mechanism="SCRAM-SHA-256", **changes):
        """The variables that reach a listener."""
        protocol = _LISTENERS[listener]
        env = {
            "KAFKA_BOOTSTRAP_SERVERS": f"127.0.0.1:{self.ports[listener]}",
            "KAFKA_SECURITY_PROTOCOL": protocol,
        }
        if "SSL" in protocol:
            env["KAFKA_SSL_CA_FILE"] = str(self.files / "ca.pem")
        if "SASL" in protocol:
            env["KAFKA_SASL_MECHANISM"] = mechanism
            env |= {"KAFKA_SASL_USERNAME": "prism", "KAFKA_SASL_PASSWORD": PASSWORD}
        return env | changes


@contextmanager
def primary_and_replica():
    """Yields both servers and the certificates' folder. Neither takes a connection without TLS."""
    with tempfile.TemporaryDirectory(prefix="prism-test-") as name:
        home = Path(name)
        home.chmod(0o711)  # the replica looks for a certificate here, as another user under root
        make_certificates(home)
        primary = LocalPostgres(home / "primary", {"fsync": "off"})
        shutil.copytree(home / "primary", home / "replica", ignore=shutil.ignore_patterns("port"))
        try:
            primary.start()
            _require_tls(primary, home)
            data = home / "replica/postgres/cluster/data"
            # Else the replica looks for a certificate in root's home, which it may not enter.
            source = f"{primary.url}?sslcert={home}/none"
            backup = [programs.postgres_bin(None) / "pg_basebackup", "-d", source, "-D", data]
            subprocess.run([*backup, "-R", "--no-sync", "--checkpoint=fast"], check=True)
            impatient = {"fsync": "off", "max_standby_streaming_delay": "0"}
            replica = LocalPostgres(home / "replica", impatient)
            try:
                replica.start()
                yield primary, replica, home
            finally:
                replica.stop()
        finally:
            primary.stop()


def _require_tls(server, home):
    data = home / "primary/postgres/cluster/data"
    for source, name in (("server.pem", "server.crt"), ("server.key", "server.key")):
        shutil.copy(home / source, data / name)
        os.chown(data / name, data.stat().st_uid, -1)
    rules = (
        f"hostssl {names} all 127.0.0.1/32 scram-sha-256\n" for names in ("all", "replication")
    )
    with psycopg.connect(server.url, autocommit=True) as connection:
        (data / "pg_hba.conf").write_text("".join(rules))
        connection.execute("ALTER SYSTEM SET ssl = on")
        connection.execute("SELECT pg_reload_conf()")
        wait_for(lambda: connection.execute("SHOW ssl").fetchone() == ("on",))
