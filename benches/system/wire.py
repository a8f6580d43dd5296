"""Just enough MQTT 3.1.1 and AMQP for loads that no client library would put on a broker."""

import socket
import struct

Address = tuple[str, int]

PATIENCE = 60
ACCEPTED = b"\x20\x02\x00\x00"

OPEN, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION = range(0x10, 0x16)
SOURCE, TARGET = 0x28, 0x29
NULL, TRUE = b"\x40", b"\x41"


def packet(first: int, body: bytes) -> bytes:
    head, left = bytearray([first]), len(body)
    while left >= 128:
        head.append(left % 128 | 128)
        left //= 128
    return bytes([*head, left]) + body


def text(value: str) -> bytes:
    return len(value.encode()).to_bytes(2) + value.encode()


def connect(name: str, password: str | None = None, user: str = "", is_clean: bool = True) -> bytes:
    """Unless one is given, the user has the client's name."""
    login = b"" if password is None else text(user or name) + text(password)
    flags = (0xC0 if login else 0) | (2 if is_clean else 0)
    return packet(0x10, text("MQTT") + bytes([4, flags, 0, 0]) + text(name) + login)


def subscribe(topic_filter: str, qos: int) -> bytes:
    return packet(0x82, b"\0\1" + text(topic_filter) + bytes([qos]))


def publish(topic: str, payload: bytes, qos: int = 0, packet_id: int = 1) -> bytes:
    return packet(0x30 | qos << 1, text(topic) + (packet_id.to_bytes(2) if qos else b"") + payload)


def read(connection: socket.socket, count: int) -> bytes:
    received = b""
    while len(received) < count:
        more = connection.recv(count - len(received))
        assert more, "the broker closed the connection"
        received += more
    return received


def subscriber(address: Address, name: str, topic_filter: str, qos: int = 0) -> socket.socket:
    connection = socket.create_connection(address, PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    connection.sendall(connect(name) + subscribe(topic_filter, qos))
    assert read(connection, 9) == ACCEPTED + bytes([0x90, 3, 0, 1, qos])
    return connection


def uint(value: int) -> bytes:
    return b"\x70" + value.to_bytes(4)


def string(value: bytes) -> bytes:
    return bytes([0xA1, len(value)]) + value


def composite(descriptor: int, *fields: bytes) -> bytes:
    body = b"".join(fields)
    return bytes([0, 0x53, descriptor, 0xC0, len(body) + 1, len(fields)]) + body


def frame(descriptor: int, *fields: bytes) -> bytes:
    body = composite(descriptor, *fields)
    return struct.pack(">IBBH", 8 + len(body), 2, 0, 0) + body
