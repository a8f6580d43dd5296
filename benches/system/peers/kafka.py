"""Apache Kafka as one KRaft node. One JVM, warmed once, serves with and without syncs."""

import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from kafka_wire import TIMEOUT_MS, Api, array, request, response
from wire import PATIENCE, text

from harness import BROKER_CPU, on
from peers.entrant import KAFKA, BrokerError, Entrant, Serving, loopback
from peers.packages import INSTALLED, install_once, require
from peers.process import free_ports, resumed, running

VERSION = "4.4.0"
JAVA = ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{INSTALLED}/kafka/*"]
# Those of Kafka's own start script.
JVM_FLAGS = [
    *("-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:MaxInlineLevel=15"),
    *("-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent"),
]
BROKER_RESOURCE, SET = b"\4", b"\0"
NEVER = 2**63 - 1


def properties(port: int, controller: int, data: Path) -> str:
    return f"""
        process.roles=broker,controller
        node.id=0
        listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
        controller.listener.names=CONTROLLER
        controller.quorum.voters=0@127.0.0.1:{controller}
        log.dirs={data}
        offsets.topic.replication.factor=1
        socket.send.buffer.bytes=-1
        socket.receive.buffer.bytes=-1
        # It is stopped between its turns, and must not take itself for dead.
        broker.session.timeout.ms=3600000
        # A deleted topic must be gone before the kernel writes it out in another's turn.
        log.segment.delete.delay.ms=1
        log.initial.task.delay.ms=0
    """


class KafkaNode(ExitStack):
    """Starts when it is first used."""

    def __init__(self) -> None:
        super().__init__()
        self.port = 0

    @cached_property
    def directory(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="kafka-")))

    @cached_property
    def pid(self) -> int:
        self.port, controller = free_ports(2)
        config = self.directory / "server.properties"
        config.write_text(properties(self.port, controller, self.directory / "data"))
        storage = ["-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format"]
        storage += [f"--config={config}", "--cluster-id", "A" * 21 + "Q"]
        subprocess.run(on(BROKER_CPU, *JAVA, *storage), check=True, stdout=subprocess.DEVNULL)
        # A compiler thread that never ends keeps its account of CPU time, which warming reads.
        command = [*JAVA, *JVM_FLAGS, "-XX:-UseDynamicNumberOfCompilerThreads", "kafka.Kafka"]
        return self.enter_context(running([*command, config], self.directory / "log", [self.port]))

    def ask(self, api: Api, version: int, body: bytes) -> bytes:
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as connection:
            connection.sendall(request(api, version, body))
            return response(connection)

    def flush_every(self, messages: int) -> None:
        """Sets `flush.messages` for all topics."""
        change = text("log.flush.interval.messages") + SET + text(str(messages))
        body = array(BROKER_RESOURCE + text("") + array(change)) + b"\0"
        answer = self.ask(Api.INCREMENTAL_ALTER_CONFIGS, 0, body)
        if struct.unpack_from(">h", answer, 8)[0]:
            raise BrokerError(f"Kafka did not take flush.messages: {answer!r}")

    def delete_topics(self, prefix: str) -> None:
        def partitions() -> list[Path]:
            return list(self.directory.glob(f"data/{prefix}.*"))

        names = {path.name.rpartition("-")[0] for path in partitions()}
        self.ask(Api.DELETE_TOPICS, 3, array(*map(text, names)) + TIMEOUT_MS)
        deadline = time.monotonic() + PATIENCE
        while partitions():
            if time.monotonic() > deadline:
                raise BrokerError("Kafka did not delete its topics")
            time.sleep(0.02)


class Kafka(Entrant):
    protocols = frozenset([KAFKA])
    needs_warming = True

    def __init__(self, node: KafkaNode, syncs: bool) -> None:
        self.node, self.syncs = node, syncs
        if syncs:
            self.key, self.name = "kafka-synced", "Kafka, synced"
            self.settings = (
                "`flush.messages=1`, which gives Tercet's durability. One KRaft node, with the JVM "
                "flags of its start script and socket buffers that the kernel sizes"
            )
        else:
            self.key, self.name = "kafka-unsynced", "Kafka, unsynced"
            self.settings = (
                "The same with its default, which never waits for the disk. The kernel's later "
                "writing is not charged to it"
            )

    def install(self) -> None:
        def steps(home: Path) -> None:
            require("mvn", "kafka")
            maven = ["mvn", "--batch-mode", "--quiet", "-f", str(Path(__file__).parent / "pom.xml")]
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={home}"]
            subprocess.run([*maven, *goal, f"-Dkafka.version={VERSION}"], check=True)

        require("java", "kafka")
        install_once("kafka", VERSION, steps)

    def version(self) -> str:
        java = subprocess.check_output(["java", "--version"], text=True).split()[1]
        return f"{VERSION}, on Java {java}"

    @contextmanager
    def serve(self, directory: Path, topic: str) -> Iterator[Serving]:
        with resumed(self.node.pid):
            self.node.flush_every(1 if self.syncs else NEVER)
            yield Serving(self.node.pid, loopback(self.node.port, KAFKA))
            self.node.delete_topics(topic)

    def close(self) -> None:
        self.node.close()
