"""Runs the real binary as a user would: `tercet serve` and the commands that administer it."""

import signal
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from clients import TIMEOUT, Address

LISTENERS = ("mqtt", "kafka", "amqp", "http", "mqtt-ws")


def serve_command(
    binary: Path, data_dir: Path, cores: int, mqtt_port: int = 0, kafka_port: int = 0
) -> list[str]:
    command = [str(binary), "serve", f"--data-dir={data_dir}", f"--cores={cores}"]
    ports = dict.fromkeys(LISTENERS, 0) | {"mqtt": mqtt_port, "kafka": kafka_port}
    return command + [f"--{name}=127.0.0.1:{port}" for name, port in ports.items()]


class Broker:
    """Each start picks new loopback ports and keeps the data directory.

    `launcher` is a command that sets the scene and then becomes the broker, as `prlimit` does.
    """

    mqtt: Address
    kafka: Address
    amqp: Address
    http: Address
    mqtt_ws: Address
    listeners: dict[str, Address]
    """Also those that `flags` add, by the names that the broker prints."""

    def __init__(
        self,
        binary: Path,
        data_dir: Path,
        cores: int = 2,
        launcher: Sequence[str] = (),
        flags: Sequence[str] = (),
    ) -> None:
        self.cores = cores
        self._launcher = launcher
        self._flags = flags
        self._binary = binary
        self._data_dir = data_dir
        self._start()

    def _start(self, mqtt_port: int = 0, kafka_port: int = 0) -> None:
        serve = serve_command(self._binary, self._data_dir, self.cores, mqtt_port, kafka_port)
        command = [*self._launcher, *serve, *self._flags]
        # The log goes to our own stderr, which pytest shows when a test fails.
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        watchdog = threading.Timer(TIMEOUT, self._process.kill)
        watchdog.start()
        try:
            self.listeners = self._read_addresses()
            self.mqtt, self.kafka, self.amqp, self.http, self.mqtt_ws = (
                self.listeners[name] for name in LISTENERS
            )
        except BaseException:
            self._end(signal.SIGKILL)
            raise
        finally:
            watchdog.cancel()

    def _read_addresses(self) -> dict[str, Address]:
        assert self._process.stdout is not None
        addresses: dict[str, Address] = {}
        for line in self._process.stdout:
            match line.split():
                case ["ready"]:
                    return addresses
                case [name, address]:
                    addresses[name] = Address.parse(address)
        raise AssertionError(f"the broker ended before it was ready: {self._process.wait()}")

    def _end(self, how: signal.Signals) -> int:
        self._process.send_signal(how)
        try:
            self._process.communicate(timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()
            raise
        return self._process.returncode

    def kill_and_restart(self, same_ports: bool = False) -> None:
        """`kill -9`, and a new start on the same data, and if asked on MQTT's and Kafka's ports."""
        status = self._end(signal.SIGKILL)
        assert status == -signal.SIGKILL, f"the broker had already ended with status {status}"
        self._start(*((self.mqtt.port, self.kafka.port) if same_ports else ()))

    def stop(self) -> None:
        """Stops the broker, and fails unless it ran until now and ended cleanly."""
        running = self._process.poll() is None
        status = self._end(signal.SIGTERM) if running else self._process.returncode
        assert running, f"the broker had already ended with status {status}"
        assert status == 0, f"SIGTERM ended the broker with status {status}"

    def close(self) -> None:
        """Ends the broker, if a failed test has left it running."""
        if self._process.poll() is None:
            self._end(signal.SIGKILL)

    def command(self, *words: str) -> str:
        """The output of a `tercet` command that administers this broker."""
        command = [str(self._binary), *words, f"--http={self.http}"]
        return subprocess.check_output(command, text=True, timeout=TIMEOUT)

    def create_stream(self, name: str, topic_filter: str, partitions: int = 1) -> None:
        self.command(
            "stream", "create", name, "--filter", topic_filter, f"--partitions={partitions}"
        )
