"""The client library against Mosquitto, through `tercet pub` and `tercet sub`."""

import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import pytest

from clients import TIMEOUT, free_addresses
from mosquitto import mosquitto_command

Process = subprocess.Popen[str]
PROTOCOLS = pytest.mark.parametrize("protocol", ["--protocol=3.1.1", "--protocol=5"])
SESSION = ["--client-id=device", "--session-file=session", "--qos=2"]
PUBLISH, PUBREC = 3, 5


def read_until(stream: IO[str] | None, text: str) -> None:
    assert stream is not None
    seen = []
    for line in stream:
        if text in line:
            return
        seen.append(line)
    raise AssertionError(f"never saw {text!r} in {seen}")


class Bench:
    """Starts processes, each of which is killed when the test ends or has taken too long."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.directory = directory
        self.stack = stack
        self.port = 0

    def spawn(self, *command: str) -> Process:
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, cwd=self.directory, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        watchdog = threading.Timer(TIMEOUT, process.kill)
        watchdog.start()
        self.stack.callback(watchdog.cancel)
        return process

    def run(self, *command: str) -> str:
        return finish(self.spawn(*command))

    def start_mosquitto(self, *settings: str, anonymous: bool = True) -> Process:
        self.port = self.port or free_addresses(1)[0].port
        lines = "\n".join([f"allow_anonymous {str(anonymous).lower()}", *settings])
        process = self.spawn(*mosquitto_command(self.directory, self.port, lines))
        read_until(process.stderr, " running")
        return process

    def tercet(self, *arguments: str, port: int | None = None) -> Process:
        return self.spawn(os.environ["TERCET_BIN"], *arguments, f"--mqtt={port or self.port}")

    def subscribe(self, *arguments: str, port: int | None = None) -> Process:
        process = self.tercet("sub", *arguments, port=port)
        read_until(process.stderr, "subscribed")
        return process

    def publish(self, *arguments: str, text: str = "") -> None:
        finish(self.tercet("pub", *arguments), text)

    def failure(self, *arguments: str) -> str:
        process = self.tercet(*arguments)
        [line] = process.communicate()[1].splitlines()
        assert process.returncode == 1
        return line

    def relay_until(self, packet_type: int, from_client: bool) -> tuple[int, threading.Event]:
        """A port for one client, on which a packet of this type and all after it are withheld."""
        listener = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(TIMEOUT)
        withheld = threading.Event()

        def carry(source: socket.socket, sink: socket.socket, watched: bool) -> None:
            # The client is killed, which breaks either direction.
            with suppress(OSError):
                # Every packet here is short enough for its length to take one byte.
                while head := source.recv(2, socket.MSG_WAITALL):
                    body = source.recv(head[1], socket.MSG_WAITALL) if head[1] else b""
                    if watched and head[0] >> 4 == packet_type:
                        withheld.set()
                        return
                    sink.sendall(head + body)

        def relay() -> None:
            client = self.stack.enter_context(listener.accept()[0])
            broker = self.stack.enter_context(socket.create_connection(("127.0.0.1", self.port)))
            for ends in [(client, broker, from_client), (broker, client, not from_client)]:
                threading.Thread(target=carry, args=ends, daemon=True).start()

        threading.Thread(target=relay, daemon=True).start()
        return listener.getsockname()[1], withheld

    def issue(self, name: str, *extra: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        self.run("openssl", "req", "-x509", *key, *files, "-subj", f"/CN={name}", *extra)


def finish(process: Process, text: str = "") -> str:
    output, errors = process.communicate(text)
    assert process.returncode == 0, errors
    return output


def kill_when(event: threading.Event, process: Process) -> None:
    assert event.wait(TIMEOUT)
    process.kill()
    assert process.wait() == -signal.SIGKILL


@pytest.fixture
def bench(tmp_path: Path) -> Iterator[Bench]:
    with ExitStack() as stack:
        yield Bench(tmp_path, stack)


@PROTOCOLS
def test_a_retained_message_waits_for_a_later_subscriber(bench: Bench, protocol: str) -> None:
    bench.start_mosquitto()
    bench.publish("t", "kept", "--retain", protocol)
    message = json.loads(finish(bench.tercet("sub", "t", "--json", "--count=1", protocol)))
    assert (message["payload"], message["retain"]) == ("kept", True)


@PROTOCOLS
def test_a_long_run_at_qos_2_keeps_within_the_brokers_window(bench: Bench, protocol: str) -> None:
    bench.start_mosquitto()
    subscriber = bench.subscribe("t", "--qos=2", "--count=500", protocol)
    bench.publish("t", "--lines", "--qos=2", protocol, text="".join(f"{n}\n" for n in range(500)))
    assert finish(subscriber) == "".join(f"t {n}\n" for n in range(500))


@PROTOCOLS
@pytest.mark.parametrize(("packet_type", "from_client"), [(PUBLISH, True), (PUBREC, False)])
def test_a_killed_publishers_message_arrives_once_after_its_restart(
    bench: Bench, protocol: str, packet_type: int, from_client: bool
) -> None:
    bench.start_mosquitto()
    subscriber = bench.subscribe("t", "--qos=2", "--count=2")
    port, withheld = bench.relay_until(packet_type, from_client)
    kill_when(withheld, bench.tercet("pub", "t", "first", *SESSION, protocol, port=port))
    bench.publish("t", "second", *SESSION, protocol)
    assert finish(subscriber) == "t first\nt second\n"


@PROTOCOLS
def test_a_killed_subscriber_gets_what_it_missed_and_no_repeat(bench: Bench, protocol: str) -> None:
    bench.start_mosquitto()
    port, withheld = bench.relay_until(PUBREC, from_client=True)
    subscriber = bench.subscribe("t", *SESSION, protocol, port=port)
    bench.publish("t", "first", "--qos=2")
    kill_when(withheld, subscriber)
    assert subscriber.communicate()[0] == "t first\n"
    bench.publish("t", "--lines", "--qos=2", text="second\nthird\n")
    for expected in ["t second\n", "t third\n"]:
        assert finish(bench.tercet("sub", "t", "--count=1", *SESSION, protocol)) == expected


def test_a_subscriber_subscribes_again_to_a_restarted_broker(bench: Bench) -> None:
    mosquitto = bench.start_mosquitto()
    subscriber = bench.subscribe("t", "--count=1")
    mosquitto.kill()
    mosquitto.wait()
    bench.start_mosquitto()
    bench.publish("t", "back", "--retain")
    assert finish(subscriber) == "t back\n"


def test_tls_checks_both_ends(bench: Bench) -> None:
    bench.issue("ca")
    bench.issue("stranger")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    bench.issue("broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    bench.issue("client", *signed)
    files = ["cafile ca.pem", "certfile broker.pem", "keyfile broker.key"]
    bench.start_mosquitto(*files, "require_certificate true")

    identity = ["--cert-file=client.pem", "--key-file=client.key"]
    payload = "0123456789" * 300_000
    subscriber = bench.subscribe("t", "--raw", "--count=1", "--ca-file=ca.pem", *identity)
    bench.publish("t", "--qos=0", "--ca-file=ca.pem", *identity, text=payload)
    assert finish(subscriber) == payload

    assert "UnknownIssuer" in bench.failure("pub", "t", "x", "--ca-file=stranger.pem", *identity)
    assert "TLS failed" in bench.failure("pub", "t", "x", "--tls", *identity)
    assert str(bench.port) in bench.failure("pub", "t", "x", "--ca-file=ca.pem")
    assert "--tls" in bench.failure("pub", "t", "x")


def test_each_refusal_says_why(bench: Bench) -> None:
    bench.run("mosquitto_passwd", "-c", "-b", "passwords", "ann", "right")
    (bench.directory / "acl").write_text("user ann\ntopic open\n")
    bench.start_mosquitto("max_qos 1", "password_file passwords", "acl_file acl", anonymous=False)
    login = ["--user=ann", "--password=right"]
    bench.publish("open", "x", *login)
    bench.publish("open", "x", *login, "--protocol=3.1.1")
    assert "not authorized" in bench.failure("pub", "open", "x", "--user=ann", "--password=wrong")
    assert "not authorized" in bench.failure("pub", "closed", "x", *login)
    assert "QoS not supported" in bench.failure("pub", "open", "x", "--qos=2", *login)
