"""confluent-kafka, and `kcat`. Both are librdkafka."""

import json
import subprocess
from collections.abc import Iterable
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from clients import TIMEOUT, Address, Message, split_headers

Config = dict[str, Any]


class KafkaProducer:
    """Produces to one stream."""

    def __init__(self, address: Address, stream: str, config: Config | None = None) -> None:
        self._stream = stream
        self._producer = Producer({"bootstrap.servers": str(address), **(config or {})})

    def produce(self, records: Iterable[dict[str, Any]]) -> list[Any]:
        """Sends records, given as arguments of `Producer.produce`, and returns them as stored."""
        # Records that wait for the stream's metadata are not reliably sent as one batch.
        self._producer.list_topics(self._stream, timeout=TIMEOUT)
        reports: list[tuple[Any, Any]] = []
        for record in records:
            self._producer.produce(
                self._stream, on_delivery=lambda *report: reports.append(report), **record
            )
        assert self._producer.flush(TIMEOUT) == 0, "some records were never acknowledged"
        errors = [error for error, _ in reports if error is not None]
        assert not errors, f"the broker refused records: {errors[0]}"
        return [stored for _, stored in reports]

    def send(self, message: Message) -> None:
        fields = {
            "mq.topic": message.topic,
            "mq.id": message.id,
            "content-type": message.content_type,
            "mq.utf8": message.utf8 and "true",
            "mq.correlation-id": message.correlation,
            "mq.reply-to": message.reply_to,
            "mq.retain": message.retain and "true",
            "mq.expires-at": message.expires_at and str(message.expires_at),
        }
        headers = [*message.headers, *((name, value) for name, value in fields.items() if value)]
        record: dict[str, Any] = {"value": message.payload, "key": message.key, "headers": headers}
        if message.timestamp is not None:
            record["timestamp"] = message.timestamp
        self.produce([record])

    def close(self) -> None:
        self._producer.purge()
        self._producer.close()


class KafkaConsumer:
    """Reads partitions of one stream from their beginning, without joining a group."""

    def __init__(
        self, address: Address, stream: str, partitions: int = 1, offset: int = OFFSET_BEGINNING
    ) -> None:
        self._stream = stream
        # librdkafka wants a group id even for partitions that are assigned by hand.
        config: Config = {"group.id": "interop", "enable.auto.commit": False, "check.crcs": True}
        self._consumer = Consumer({"bootstrap.servers": str(address), **config})
        self._consumer.assign(
            [TopicPartition(stream, index, offset) for index in range(partitions)]
        )

    def receive_native(self, timeout: float = TIMEOUT) -> Any:
        record = self._consumer.poll(timeout)
        assert record is not None, "no record came"
        assert record.error() is None, record.error()
        return record

    def receive(self) -> Message:
        record = self.receive_native()
        raw = dict(record.headers() or [])
        received = (
            (name, value.decode(errors="replace")) for name, value in record.headers() or []
        )
        headers, fields = split_headers(received)
        return Message(
            topic=fields.get("mq.topic", self._stream.replace(".", "/")),
            payload=record.value(),
            headers=[header for header in headers if header[0] != "content-type"],
            id=fields.get("mq.id"),
            key=record.key(),
            timestamp=record.timestamp()[1],
            content_type=dict(headers).get("content-type"),
            utf8=fields.get("mq.utf8") == "true",
            correlation=raw.get("mq.correlation-id"),
            reply_to=fields.get("mq.reply-to"),
            retain=fields.get("mq.retain") == "true",
            expires_at=int(fields.get("mq.expires-at", 0)) or None,
            client=fields.get("mq.client"),
        )

    def watermarks(self, partition: int = 0) -> tuple[int, int]:
        """The partition's first offset, and the one after its last."""
        asked = TopicPartition(self._stream, partition)
        return self._consumer.get_watermark_offsets(asked, timeout=TIMEOUT)

    def offset_at(self, timestamp: int, partition: int = 0) -> int:
        asked = TopicPartition(self._stream, partition, timestamp)
        [found] = self._consumer.offsets_for_times([asked], timeout=TIMEOUT)
        assert found.error is None, found.error
        return found.offset

    def close(self) -> None:
        self._consumer.close()


def create_topic(address: Address, name: str, partitions: int, config: dict[str, str]) -> None:
    admin = AdminClient({"bootstrap.servers": str(address)})
    topic = NewTopic(name, num_partitions=partitions, config=config)
    admin.create_topics([topic], request_timeout=TIMEOUT)[name].result()


def partition_counts(address: Address) -> dict[str, int]:
    """Every stream that Metadata lists, with its number of partitions."""
    admin = AdminClient({"bootstrap.servers": str(address)})
    topics = admin.list_topics(timeout=TIMEOUT).topics
    return {name: len(topic.partitions) for name, topic in topics.items()}


def committed_offsets(address: Address, group: str) -> dict[tuple[str, int], int]:
    """By topic and partition, once no transaction holds any."""
    admin = AdminClient({"bootstrap.servers": str(address)})
    asked = [ConsumerGroupTopicPartitions(group)]
    futures = admin.list_consumer_group_offsets(asked, require_stable=True, request_timeout=TIMEOUT)
    found = futures[group].result().topic_partitions
    return {(each.topic, each.partition): each.offset for each in found}


def kcat_consume(address: Address, stream: str, count: int | None = None) -> list[dict[str, Any]]:
    """Records as `kcat -C -J` shows them: the first `count`, or else all that are there now."""
    command = ["kcat", "-C", "-b", str(address), "-t", stream, "-J", "-q"]
    command += ["-e"] if count is None else ["-c", str(count)]
    output = subprocess.run(command, check=True, timeout=TIMEOUT, stdout=subprocess.PIPE).stdout
    return [json.loads(line) for line in output.splitlines()]
