"""A Fetch written by hand, to see what client libraries hide: the batches as they are stored."""

import socket
import struct
from io import BytesIO
from typing import Any, NamedTuple

from clients import TIMEOUT, Address

FETCH = 1
# The last version without varints. Kafka serves zstd from version 10.
VERSION = 11
MAX_BYTES = 16 << 20

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
CODEC_MASK = 0b111
BATCH_PREFIX = ">qi"
# Of the fields after the prefix: attributes, producer id, base sequence and record count.
BATCH_FIELDS = ">9xh20xq2xii"


class StoredBatch(NamedTuple):
    base_offset: int
    codec: str
    producer_id: int
    base_sequence: int
    records: int


def stored_batches(address: Address, stream: str, partition: int = 0) -> list[StoredBatch]:
    """Every batch of a partition, from offset 0."""
    batches: list[StoredBatch] = []
    offset = 0
    while records := _fetch(address, stream, partition, offset):
        reader = BytesIO(records)
        while reader.tell() < len(records):
            base_offset, length = _read(reader, BATCH_PREFIX)
            attributes, *rest = struct.unpack_from(BATCH_FIELDS, reader.read(length))
            batches.append(StoredBatch(base_offset, CODECS[attributes & CODEC_MASK], *rest))
        offset = batches[-1].base_offset + batches[-1].records
    return batches


def _fetch(address: Address, stream: str, partition: int, offset: int) -> bytes:
    request = b"".join(
        [
            struct.pack(">hhi", FETCH, VERSION, 1) + _string("interop"),
            # Not a replica; no wait; no minimum; read_uncommitted; no session.
            struct.pack(">iiiibii", -1, 0, 0, MAX_BYTES, 0, 0, -1),
            struct.pack(">i", 1) + _string(stream),
            # One partition, with no leader epoch and no log start offset.
            struct.pack(">iiiqqi", 1, partition, -1, offset, -1, MAX_BYTES),
            # No forgotten topics, and no rack.
            struct.pack(">i", 0) + _string(""),
        ]
    )
    with socket.create_connection(address, TIMEOUT) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as replies:
            reply = BytesIO(replies.read(int.from_bytes(replies.read(4))))

    _correlation, _throttle, error, _session, topics, name_length = _read(reply, ">iihiih")
    assert (error, topics, reply.read(name_length)) == (0, 1, stream.encode())
    partitions, index, error, _high, _stable, _start, aborted = _read(reply, ">iihqqqi")
    assert (partitions, index, error) == (1, partition, 0)
    assert aborted <= 0
    _read_replica, length = _read(reply, ">ii")
    assert length >= 0, "records are empty, never null"
    return reply.read(length)


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text.encode())) + text.encode()


def _read(reader: BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, reader.read(struct.calcsize(layout)))
