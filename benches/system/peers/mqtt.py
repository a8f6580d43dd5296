"""The MQTT peers. They start at once, so each load gets a new process."""

import getpass
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from peers.entrant import MQTT, MQTT_5, Entrant, Serving, loopback
from peers.packages import INSTALLED, from_conda_forge, from_crates_io, from_debian
from peers.process import free_ports, running


class Mosquitto(Entrant):
    key, name = "mosquitto", "Mosquitto"
    protocols = frozenset([MQTT, MQTT_5])
    settings = (
        "No persistence and no log of connections. A client may have 1,000 messages in flight and "
        "a million queued. Nagle's algorithm stays on, which saves it CPU"
    )

    def install(self) -> None:
        from_conda_forge(self.key, "mosquitto", self.version())

    def version(self) -> str:
        return "2.0.20"

    @contextmanager
    def serve(self, directory: Path, topic: str) -> Iterator[Serving]:
        [port] = free_ports(1)
        config = directory / "mosquitto.conf"
        config.write_text(
            f"user {getpass.getuser()}\nlistener {port} 127.0.0.1\nallow_anonymous true\n"
            "persistence false\nconnection_messages false\nlog_type error\nsys_interval 0\n"
            "max_inflight_messages 1000\nmax_queued_messages 1000000\n"
        )
        command = [INSTALLED / "mosquitto/sbin/mosquitto", "-c", config]
        with running(command, directory / "log", [port]) as pid:
            yield Serving(pid, loopback(port, *self.protocols))


class Nats(Entrant):
    key, name = "nats", "NATS"
    protocols = frozenset([MQTT])
    settings = (
        "Consumers' state in memory, and 8,192 messages in flight. It has no MQTT 5. It writes "
        "every QoS 1 message to a file, unsynced, which cannot be turned off; Tercet keeps those "
        "of clean sessions in memory"
    )
    program = INSTALLED / "nats/usr/sbin/nats-server"

    def install(self) -> None:
        from_debian(self.key, "nats-server")

    def version(self) -> str:
        said = subprocess.check_output([self.program, "--version"], text=True)
        return said.split()[-1].removeprefix("v")

    @contextmanager
    def serve(self, directory: Path, topic: str) -> Iterator[Serving]:
        own, port = free_ports(2)
        config = directory / "nats.conf"
        config.write_text(f"""
            server_name: peer
            listen: "127.0.0.1:{own}"
            max_pending: 256MB
            jetstream {{ store_dir: "{directory}" }}
            mqtt {{
                listen: "127.0.0.1:{port}"
                max_ack_pending: 8192
                consumer_memory_storage: true
            }}
        """)
        with running([self.program, "--config", config], directory / "log", [own, port]) as pid:
            yield Serving(pid, loopback(port, MQTT))


class Rumqttd(Entrant):
    key = name = "rumqttd"
    protocols = frozenset([MQTT, MQTT_5])
    settings = (
        "Its sample configuration, with room for larger payloads and more connections, and with "
        "no delay between connections and no console or metrics"
    )

    def install(self) -> None:
        from_crates_io(self.key, self.version())

    def version(self) -> str:
        return "0.20.0"

    @contextmanager
    def serve(self, directory: Path, topic: str) -> Iterator[Serving]:
        ports = free_ports(2)
        config = directory / "rumqttd.toml"
        listeners = "".join(
            f"""
            [{version}.1]
            name = "{version}"
            listen = "127.0.0.1:{port}"
            next_connection_delay_ms = 0
            [{version}.1.connections]
            connection_timeout_ms = 60000
            max_payload_size = 1048576
            max_inflight_count = 100
            dynamic_filters = true
            """
            for version, port in zip(["v4", "v5"], ports, strict=True)
        )
        config.write_text(f"""
            id = 0
            [router]
            max_connections = 20000
            max_outgoing_packet_count = 200
            max_segment_size = 104857600
            max_segment_count = 10
            {listeners}
        """)
        command = [INSTALLED / "rumqttd/bin/rumqttd", "--quiet", "--config", config]
        with running(command, directory / "log", ports) as pid:
            yield Serving(pid, loopback(ports[0], MQTT) | loopback(ports[1], MQTT_5))
