"""RabbitMQ. One node serves both kinds of queue, and each load gets a new queue."""

import socket
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from kafka_wire import sized
from wire import PATIENCE, read

from peers.entrant import AMQP, BrokerError, Entrant, Serving, loopback
from peers.packages import INSTALLED, from_conda_forge
from peers.process import free_ports, resumed, running

VERSION = "4.2.5"
HOME = INSTALLED / "rabbitmq"
# Its runtime guide advises against busy waiting, which would also be charged as work.
ERLANG_FLAGS = "+sbwt none +sbwtdcpu none +sbwtdio none"

# The classes and methods of AMQP 0-9-1, in which RabbitMQ's queues are managed with no plugin.
START_OK, TUNE_OK, OPEN, CONNECTION_CLOSE = (10, 11), (10, 31), (10, 40), (10, 50)
CHANNEL_OPEN, CHANNEL_CLOSE = (20, 10), (20, 40)
QUEUE_DECLARE, QUEUE_DELETE = (50, 10), (50, 40)
DURABLE = b"\2"


def short(value: str) -> bytes:
    return bytes([len(value)]) + value.encode()


def manage(port: int, method: tuple[int, int], arguments: bytes) -> None:
    """Logs in as the default user, calls one method, and waits for its answer."""

    def send(channel: int, method: tuple[int, int], arguments: bytes) -> None:
        body = struct.pack(">HH", *method) + arguments
        connection.sendall(struct.pack(">BH", 1, channel) + sized(body) + b"\xce")

    def receive() -> bytes:
        body = read(connection, int.from_bytes(read(connection, 7)[3:]) + 1)
        if struct.unpack_from(">HH", body) in (CONNECTION_CLOSE, CHANNEL_CLOSE):
            raise BrokerError(f"RabbitMQ refused: {body[7:-5]!r}")
        return body[4:-1]

    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        connection.sendall(b"AMQP\0\0\x09\1")
        receive()
        send(0, START_OK, sized(b"") + short("ANONYMOUS") + sized(b"") + short("en_US"))
        send(0, TUNE_OK, receive())
        send(0, OPEN, short("/") + bytes(2))
        receive()
        send(1, CHANNEL_OPEN, bytes(1))
        receive()
        send(1, method, arguments)
        receive()


class RabbitNode(ExitStack):
    """Starts when it is first used."""

    def __init__(self) -> None:
        super().__init__()
        self.port = 0

    @cached_property
    def pid(self) -> int:
        directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rabbitmq-")))
        self.port, distribution, mapper = free_ports(3)
        (directory / "plugins").write_text("[].\n")
        (directory / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
            "log.console = true\nlog.console.level = warning\nlog.file = false\n"
        )
        variables = {
            "PATH": f"{HOME}/bin:/usr/bin:/bin",
            "HOME": str(directory),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(mapper),
            "RABBITMQ_NODENAME": "peer@localhost",
            "RABBITMQ_DIST_PORT": str(distribution),
            "RABBITMQ_CONFIG_FILE": f"{directory}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{directory}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{directory}/data",
            "RABBITMQ_LOG_BASE": str(directory),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": ERLANG_FLAGS,
            # The script then becomes the broker, so the pid is the broker's.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        # Otherwise Erlang starts its port mapper as a daemon, which would outlive the race.
        self.enter_context(running([HOME / "bin/epmd"], directory / "epmd", [mapper], variables))
        server = [HOME / "lib/rabbitmq/sbin/rabbitmq-server"]
        return self.enter_context(running(server, directory / "log", [self.port], variables))


class RabbitMq(Entrant):
    protocols = frozenset([AMQP])

    def __init__(self, node: RabbitNode, syncs: bool) -> None:
        self.node, self.syncs = node, syncs
        self.kind = "quorum" if syncs else "classic"
        self.key, self.name = f"rabbitmq-{self.kind}", f"RabbitMQ, {self.kind}"
        self.settings = (
            "A quorum queue of one member, which syncs as Tercet does. No plugins, no busy waiting"
            if syncs
            else "The same with a durable classic queue, which cannot be made to sync before it "
            "acknowledges"
        )

    def install(self) -> None:
        from_conda_forge("rabbitmq", "rabbitmq-server", VERSION)

    def version(self) -> str:
        return VERSION

    @contextmanager
    def serve(self, directory: Path, topic: str) -> Iterator[Serving]:
        queue = bytes(2) + short(topic)
        kind = short("x-queue-type") + b"S" + sized(self.kind.encode())
        with resumed(self.node.pid):
            manage(self.node.port, QUEUE_DECLARE, queue + DURABLE + sized(kind))
            yield Serving(self.node.pid, loopback(self.node.port, AMQP))
            manage(self.node.port, QUEUE_DELETE, queue + bytes(1))

    def close(self) -> None:
        self.node.close()
