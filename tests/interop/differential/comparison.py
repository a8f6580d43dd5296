"""Finds where two brokers' answers differ, apart from ids, addresses, times and message texts."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from uuid import UUID

from differential import batches
from differential.codec import NO_ID
from differential.peer import Peer, error_name

ABSENT = "absent"
TEXTS = ("error_message", "documentation", "log_dir")
# Of an entry in a list. The protocol gives no meaning to the order of such entries.
IDENTITIES = (
    "name",
    "topic",
    "resource_name",
    "group_id",
    "transactional_id",
    "key",
    "member_id",
    "api_key",
    "topic_id",
    "partition_index",
    "partition",
    "index",
    "base_offset",
    "producer_id",
)


class Difference(NamedTuple):
    step: str
    path: str
    kafka: Any
    tercet: Any


def _normal(peer: Peer, name: str, value: Any) -> Any:
    match value:
        case dict():
            kept = (key for key in value if not key.endswith(TEXTS))
            return {key: _normal(peer, key, value[key]) for key in kept}
        case bytes() if name == "records":
            return _normal(peer, name, list(batches.parse(value)))
        case list():
            return _by_identity([_normal(peer, name, item) for item in value])
        case UUID() if value == NO_ID:
            return "no id"
        case UUID():
            return peer.aliases.get(value, "an id").replace(peer.prefix, "")
        case str() if name == "cluster_id":
            return "an id"
        case str():
            return peer.aliases.get(value, value).replace(peer.prefix, "")
        case int() if name.endswith("error_code"):
            return error_name(value)
        case int() if name == "producer_id":
            return peer.aliases.get(value, value)
        case int() if name == "port" and value == peer.address.port:
            return "its port"
        case int() if abs(value - time.time() * 1000) < 1_800_000 and "time" in name:
            return "now"
    return value


def _by_identity(items: list[Any]) -> Any:
    if not all(isinstance(item, dict) for item in items):
        return sorted(items)
    entries: dict[str, Any] = {}
    for item in items:
        identity = str(next((item[key] for key in IDENTITIES if key in item), "entry"))
        while identity in entries:
            identity += "'"
        entries[identity] = item
    return entries


def _compare(step: str, path: str, kafka: Any, tercet: Any) -> Iterator[Difference]:
    if isinstance(kafka, dict) and isinstance(tercet, dict):
        for key in kafka | tercet:
            below = f"{path}/{key}".removeprefix("/")
            yield from _compare(step, below, kafka.get(key, ABSENT), tercet.get(key, ABSENT))
    elif kafka != tercet:
        yield Difference(step, path, kafka, tercet)


def differences(kafka: Peer, tercet: Peer) -> Iterator[Difference]:
    for step in kafka.answers | tercet.answers:
        answers = (_normal(peer, "", peer.answers.get(step, ABSENT)) for peer in (kafka, tercet))
        yield from _compare(step, "", *answers)
