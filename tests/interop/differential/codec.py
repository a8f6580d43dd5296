"""Kafka's messages as dicts, by the schemas in the jar of its Java client.

Names are in snake case. A request's missing field has its default, and a field that its version
lacks is left out. A response must be exactly what its schema allows.
"""

import json
import re
import struct
from functools import cache
from io import BytesIO
from typing import Any
from uuid import UUID
from zipfile import ZipFile

from clients.java import BUILT

Fields = dict[str, Any]

NUMBERS = {"bool": ">?", "int8": ">b", "int16": ">h", "int32": ">i", "int64": ">q"}
NO_ID = UUID(int=0)


@cache
def schema(message: str) -> Fields:
    [jar] = BUILT.glob("lib/kafka-clients-*.jar")
    with ZipFile(jar) as archive:
        text = archive.read(f"common/message/{message}.json").decode()
    parsed: Fields = json.loads(re.sub(r"(?m)^\s*//.*", "", text))
    return parsed


def _within(version: int, versions: str) -> bool:
    if versions == "none":
        return False
    if versions.endswith("+"):
        return version >= int(versions[:-1])
    low, _, high = versions.partition("-")
    return int(low) <= version <= int(high or low)


@cache
def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def _read_varint(reader: BytesIO) -> int:
    [byte] = reader.read(1)
    return byte if byte < 0x80 else byte & 0x7F | _read_varint(reader) << 7


def _read_number(reader: BytesIO, layout: str) -> Any:
    return struct.unpack(layout, reader.read(struct.calcsize(layout)))[0]


class Codec:
    def __init__(self, message: str, version: int) -> None:
        self._schema = schema(message)
        self._version = version
        self.flexible = _within(version, self._schema["flexibleVersions"])

    def encode(self, values: Fields) -> bytes:
        return self._write_struct(self._schema["fields"], values)

    def decode(self, reader: BytesIO) -> Fields:
        values = self._read_struct(self._schema["fields"], reader)
        assert not reader.read(), f"bytes follow a {self._schema['name']}"
        return values

    def _members(self, field: Fields) -> Any:
        common = {each["name"]: each for each in self._schema.get("commonStructs", [])}
        return common.get(field["type"].removeprefix("[]"), field)["fields"]

    def _is_nullable(self, field: Fields) -> bool:
        return _within(self._version, field.get("nullableVersions", "none"))

    def _present(self, fields: list[Fields], tagged: bool) -> list[Fields]:
        return [
            f for f in fields if _within(self._version, f["versions"]) and ("tag" in f) == tagged
        ]

    def _default(self, field: Fields) -> Any:
        kind, default = field["type"], str(field.get("default", ""))
        if kind in NUMBERS:
            return default.lower() == "true" if kind == "bool" else int(default or "0", 0)
        if default == "null":
            return None
        return {"string": default, "bytes": b"", "uuid": NO_ID}.get(kind, [])

    def _write_struct(self, fields: list[Fields], values: Fields) -> bytes:
        unknown = values.keys() - {_snake(field["name"]) for field in fields}
        assert not unknown, f"a {self._schema['name']} has no {unknown}"
        parts = [
            self._write(
                field, field["type"], values.get(_snake(field["name"]), self._default(field))
            )
            for field in self._present(fields, tagged=False)
        ]
        return b"".join(parts) + (varint(0) if self.flexible else b"")

    def _write(self, field: Fields, kind: str, value: Any) -> bytes:
        if kind in NUMBERS:
            return struct.pack(NUMBERS[kind], value)
        if kind == "uuid":
            return bytes(value.bytes)
        if value is None:
            return self._write_length(kind, -1)
        if kind.startswith("[]"):
            items = (self._write(field, kind[2:], item) for item in value)
            return self._write_length(kind, len(value)) + b"".join(items)
        if kind in ("string", "bytes", "records"):
            data: bytes = value.encode() if kind == "string" else value
            return self._write_length(kind, len(data)) + data
        return self._write_struct(self._members(field), value)

    def _write_length(self, kind: str, length: int) -> bytes:
        if self.flexible:
            return varint(length + 1)
        return struct.pack(">h" if kind == "string" else ">i", length)

    def _read_struct(self, fields: list[Fields], reader: BytesIO) -> Fields:
        values = {
            _snake(field["name"]): self._read(field, field["type"], reader)
            for field in self._present(fields, tagged=False)
        }
        tagged = {int(field["tag"]): field for field in self._present(fields, tagged=True)}
        for _ in range(_read_varint(reader) if self.flexible else 0):
            field = tagged[_read_varint(reader)]
            content = BytesIO(reader.read(_read_varint(reader)))
            values[_snake(field["name"])] = self._read(field, field["type"], content)
        return values

    def _read(self, field: Fields, kind: str, reader: BytesIO) -> Any:
        if kind in NUMBERS:
            return _read_number(reader, NUMBERS[kind])
        if kind == "uuid":
            return UUID(bytes=reader.read(16))
        if not kind.startswith("[]") and kind not in ("string", "bytes", "records"):
            if kind == field["type"] and self._is_nullable(field) and reader.read(1) == b"\xff":
                return None
            return self._read_struct(self._members(field), reader)
        if self.flexible:
            length = _read_varint(reader) - 1
        else:
            length = _read_number(reader, ">h" if kind == "string" else ">i")
        if length < 0:
            assert self._is_nullable(field), f"{field['name']} is null in {self._schema['name']}"
            return None
        if kind.startswith("[]"):
            return [self._read(field, kind[2:], reader) for _ in range(length)]
        return reader.read(length).decode() if kind == "string" else reader.read(length)
