"""Just enough of Kafka's protocol, in the versions that have no tagged fields."""

import socket
import struct
from enum import IntEnum

from wire import read, text

NULL_TEXT = b"\xff\xff"
TIMEOUT_MS = (30_000).to_bytes(4)
CASTAGNOLI = 0x82F63B78


class Api(IntEnum):
    PRODUCE = 0
    FETCH = 1
    DELETE_TOPICS = 20
    INCREMENTAL_ALTER_CONFIGS = 44


def array(*items: bytes) -> bytes:
    return len(items).to_bytes(4) + b"".join(items)


def sized(body: bytes) -> bytes:
    return len(body).to_bytes(4) + body


def request(api: Api, version: int, body: bytes) -> bytes:
    return sized(struct.pack(">hhi", api, version, 0) + text("bench") + body)


def response(connection: socket.socket) -> bytes:
    """The body, after the correlation id."""
    return read(connection, int.from_bytes(read(connection, 4)))[4:]


def varint(value: int) -> bytes:
    encoded, left = bytearray(), value << 1 ^ value >> 63
    while left >= 128:
        encoded.append(left % 128 | 128)
        left //= 128
    return bytes([*encoded, left])


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (CASTAGNOLI if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def record_batch(values: list[bytes], timestamp_ms: int) -> bytes:
    """Of records with no key and no headers, from a producer that is not idempotent."""
    last = len(values) - 1
    checked = struct.pack(">hiqqqhii", 0, last, timestamp_ms, timestamp_ms, -1, -1, -1, last + 1)
    for offset, value in enumerate(values):
        record = b"\0\0" + varint(offset) + varint(-1) + varint(len(value)) + value + b"\0"
        checked += varint(len(record)) + record
    return bytes(8) + sized(struct.pack(">ibI", -1, 2, crc32c(checked)) + checked)
