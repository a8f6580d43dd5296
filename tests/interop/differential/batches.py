"""Record batches, sound and faulty, and the fields of those that come back."""

import gzip
import struct
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kafka.record.util import calc_crc32c

from differential.codec import Fields, varint

# The time of scripted records: a day ago, which is neither now nor past any retention.
THEN = (int(time.time()) - 86_400) * 1000

GZIP = 1
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20

_PREFIX = struct.Struct(">qiibI")
_HEADER = struct.Struct(">hiqqqhii")
_HEADER_NAMES = (
    "attributes",
    "last_offset_delta",
    "base_timestamp",
    "max_timestamp",
    "producer_id",
    "producer_epoch",
    "base_sequence",
    "count",
)
# A batch's length counts from the end of its own field.
_BEFORE_LENGTH = 12


class Record(NamedTuple):
    key: bytes | None = b"key"
    value: bytes | None = b"value"
    after: int = 0
    """Milliseconds after the batch's base timestamp."""
    offset_delta: int | None = None


def _signed(number: int) -> bytes:
    return varint(number << 1 ^ number >> 63)


def _sized(data: bytes | None) -> bytes:
    return _signed(-1) if data is None else _signed(len(data)) + data


def _record(index: int, record: Record) -> bytes:
    delta = index if record.offset_delta is None else record.offset_delta
    headers = _signed(1) + _sized(b"name") + _sized(b"header")
    place = b"\0" + _signed(record.after) + _signed(delta)
    return _sized(place + _sized(record.key) + _sized(record.value) + headers)


def batch(
    records: Sequence[Record] = (Record(),), body: bytes | None = None, **fields: int
) -> bytes:
    """`body` and `fields` replace what the records imply. The checksum is always right."""
    base = fields.get("base_timestamp", THEN)
    latest = base + max((record.after for record in records), default=0)
    implied = (0, len(records) - 1, base, latest, -1, -1, -1, len(records))
    header = dict(zip(_HEADER_NAMES, implied, strict=True))
    base_offset, magic = fields.pop("base_offset", 0), fields.pop("magic", 2)
    header |= fields
    if body is None:
        body = b"".join(_record(*each) for each in enumerate(records))
        if header["attributes"] & 0b111 == GZIP:
            body = gzip.compress(body, mtime=0)
    checked = _HEADER.pack(*header.values()) + body
    length = _PREFIX.size - _BEFORE_LENGTH + len(checked)
    return _PREFIX.pack(base_offset, length, -1, magic, calc_crc32c(checked)) + checked


def old_message(magic: int) -> bytes:
    timestamp = struct.pack(">q", THEN) if magic == 1 else b""
    message = bytes([magic, 0]) + timestamp + struct.pack(">ii", -1, 64) + b"v" * 64
    return struct.pack(">qiI", 0, len(message) + 4, zlib.crc32(message)) + message


def parse(data: bytes) -> Iterator[Fields]:
    """Like any client, it drops a batch that the response cuts short."""
    while len(data) >= _PREFIX.size:
        base_offset, length, leader_epoch, magic, crc = _PREFIX.unpack_from(data)
        if len(data) < _BEFORE_LENGTH + length:
            return
        checked, data = (
            data[_PREFIX.size : _BEFORE_LENGTH + length],
            data[_BEFORE_LENGTH + length :],
        )
        assert (magic, crc) == (2, calc_crc32c(checked))
        header = dict(zip(_HEADER_NAMES, _HEADER.unpack_from(checked), strict=True))
        place = {"base_offset": base_offset, "leader_epoch": leader_epoch}
        yield place | header | {"body": checked[_HEADER.size :]}
