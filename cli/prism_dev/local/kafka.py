"""Apache Kafka as one KRaft node on loopback, with its data in a home."""

import base64
import logging
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from prism_dev.local import programs
from prism_dev.local.files import locked, private_file, private_folder, remembered_password
from prism_dev.local.ports import LOOPBACK, free_port, listening, remembered_port
from prism_dev.local.process import FEW_ARENAS, Member, Process
from prism_runtime.settings.kafka_security import KafkaSecurity, librdkafka_security

_USER = "prism"
_JVM = (
    "-Xms48m",
    "-Xmx512m",
    # On few cores, parallel collection and the optimising compiler take the pipeline's time.
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:CompileThresholdScaling=0.2",  # or a quiet broker stays interpreted for minutes
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.awt.headless=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss",
)
_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "offsets.retention.minutes": "5256000",  # a home left alone for weeks resumes where it stopped
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    # After a crash the broker cannot register again until its old session has run out.
    "broker.session.timeout.ms": "4000",
    "broker.heartbeat.interval.ms": "1000",
    "log.retention.check.interval.ms": "5000",
    "log.segment.bytes": str(256 << 20),
    "log.index.size.max.bytes": str(1 << 20),
    "log.cleaner.dedupe.buffer.size": str(4 << 20),
    # Each of these threads wakes several times a second, and the controller has its own.
    "num.network.threads": "1",
    "num.io.threads": "2",
    "group.coordinator.threads": "1",
    "group.coordinator.append.linger.ms": "0",
    "background.threads": "2",
    "metadata.max.idle.interval.ms": "0",  # or it syncs an empty record to disk twice a second
}

_quiet = logging.Logger("kafka-probe", logging.CRITICAL + 1)


def _asking_for(password: str) -> dict[str, str]:
    """PLAIN, since SCRAM keeps passwords in the data, where an older home has none."""
    login = (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        f'username="{_USER}" password="{password}" user_{_USER}="{password}";'
    )
    return {
        "listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "inter.broker.listener.name": "PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.plaintext.plain.sasl.jaas.config": login,
        "listener.name.controller.plain.sasl.jaas.config": login,
    }


class LocalKafka(Member):
    """Keeps its port and data from one `start` to the next. `extra` adds server properties.

    With `password`, every listener asks for the one that is kept in the home.
    """

    name = "Kafka"

    def __init__(self, home: Path, extra: Mapping[str, str] = {}, password: bool = False) -> None:
        self._folder, self._extra = home.absolute() / "kafka", extra
        self.data = self._folder / "data"
        private_folder(self._folder)
        self._password = remembered_password(self._folder / "password") if password else None
        self._port = remembered_port(self._folder / "port")
        self.address = f"{LOOPBACK}:{self._port}"
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        """For a home that is new."""

    @property
    def security(self) -> dict[str, Any]:
        """The settings that a client needs beside the address."""
        if not self._password:
            return {}
        return {
            "kafka_security_protocol": "SASL_PLAINTEXT",
            "kafka_sasl_mechanism": "PLAIN",
            "kafka_sasl_username": _USER,
            "kafka_sasl_password": self._password,
        }

    def start(self) -> None:
        """Returns when the broker answers."""
        if self.running:
            return
        java = [str(programs.java()), *_JVM, "-cp", f"{programs.kafka_jars()}/*"]
        with locked(self._folder / "lock", 30, f"Kafka already runs in {self._folder}") as lock:
            if not self.data.exists():
                self._format(java, lock)
            self._process = self._run([*java, "kafka.Kafka", self._configure("data")], lock)
        self._process.wait_until(self._answers, self.name)

    def _run(self, command: list[str], lock: int) -> Process:
        # Java reads file names in the locale's encoding.
        env = {**FEW_ARENAS, **os.environ, "LC_ALL": "C.UTF-8"}
        log = self._folder / "kafka.log"
        return Process(command, log, cwd=self._folder, env=env, pass_fds=[lock])

    def _configure(self, data: str) -> str:
        controller = f"{LOOPBACK}:{free_port()}"
        properties = {
            **_PROPERTIES,
            # A static quorum keeps the voter's address out of the data, so the port may change.
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "log.dirs": data,  # relative, so that the home's name needs no escaping
            **(_asking_for(self._password) if self._password else {}),
            **self._extra,
        }
        file = private_file(self._folder / "server.properties")
        file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        return file.name

    def _format(self, java: list[str], lock: int) -> None:
        draft = self._folder / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        config = self._configure(draft.name)
        arguments = ["format", f"--cluster-id={self.cluster_id}", "--config", config]
        self._run([*java, "kafka.tools.StorageTool", *arguments], lock).finish("formatting Kafka")
        draft.rename(self.data)

    def _answers(self) -> bool:
        if not listening(self._port):
            return False
        security = librdkafka_security(KafkaSecurity.model_construct(**self.security))
        admin = AdminClient({"bootstrap.servers": self.address, **security}, logger=_quiet)
        try:
            return bool(admin.list_topics(timeout=2).brokers)
        except KafkaException:
            return False
