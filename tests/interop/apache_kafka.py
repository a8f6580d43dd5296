"""Runs Apache Kafka as one KRaft node on loopback, as the reference for Tercet's answers."""

import socket
import subprocess
import time
from pathlib import Path

from clients import Address, free_addresses
from clients.java import java_command

# Seconds.
START_TIMEOUT = 120


class ApacheKafka:
    def __init__(self, directory: Path) -> None:
        self.kafka, controller = free_addresses(2)
        settings = directory / "server.properties"
        settings.write_text(_settings(self.kafka, controller, directory / "data"))
        storage = [*java_command("kafka.tools.StorageTool"), "format", "--config", str(settings)]
        subprocess.run(
            [*storage, "--cluster-id", "A" * 21 + "Q"], check=True, timeout=START_TIMEOUT
        )
        self._process = subprocess.Popen([*java_command("kafka.Kafka", "512m"), str(settings)])
        try:
            self._await_listener()
        except BaseException:
            self.close()
            raise

    def _await_listener(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while True:
            try:
                socket.create_connection(self.kafka).close()
                return
            except ConnectionRefusedError:
                assert self._process.poll() is None, "Kafka ended before it listened"
                assert time.monotonic() < deadline, "Kafka never listened"
                time.sleep(0.1)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def _settings(broker: Address, controller: Address, data: Path) -> str:
    """Kafka's defaults, but for what one small node needs, and for groups that answer at once."""
    return f"""
        process.roles=broker,controller
        node.id=0
        listeners=PLAINTEXT://{broker},CONTROLLER://{controller}
        controller.listener.names=CONTROLLER
        controller.quorum.voters=0@{controller}
        log.dirs={data}
        log.cleaner.dedupe.buffer.size=2097152
        offsets.topic.num.partitions=1
        offsets.topic.replication.factor=1
        transaction.state.log.num.partitions=1
        transaction.state.log.replication.factor=1
        transaction.state.log.min.isr=1
        group.initial.rebalance.delay.ms=0
        group.consumer.assignment.interval.ms=0
        group.consumer.assignor.offload.enable=false
    """
