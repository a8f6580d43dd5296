"""confluent-kafka behind the line protocol of `clients/application.py`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from confluent_kafka.cimpl import NewPartitions, NewTopic

from clients.programs.lines import (
    ADDRESS,
    PROTOCOL,
    Fields,
    encoded,
    end_of_input,
    report_partitions,
    report_record,
    serve,
)

COMMON: Fields = {"bootstrap.servers": ADDRESS, "enable.metrics.push": False}


def member(group: str, config: Fields) -> Consumer:
    joining = {"group.id": group, "group.protocol": PROTOCOL, "auto.offset.reset": "earliest"}
    return Consumer(COMMON | joining | config)


def checked(record: Any) -> Any:
    if record.error():
        raise KafkaException(record.error())
    return record


def result(futures: Any) -> Any:
    [future] = futures.values()
    return future.result()


class Program:
    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(COMMON)

    def produce(self, topic: str, records: Sequence[Fields]) -> None:
        producer = Producer(COMMON)
        for record in records:
            producer.produce(topic, on_delivery=lambda _, sent: checked(sent), **encoded(record))
        producer.flush()

    def create(self, topic: str, partitions: int) -> None:
        result(self.admin.create_topics([NewTopic(topic, partitions)]))

    def grow(self, topic: str, partitions: int) -> None:
        result(self.admin.create_partitions([NewPartitions(topic, partitions)]))

    def configure(self, topic: str, name: str, value: str) -> None:
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        result(self.admin.incremental_alter_configs([resource]))

    def describe(self, topic: str, name: str) -> Fields:
        configs = result(self.admin.describe_configs([ConfigResource("topic", topic)]))
        partitions = self.admin.list_topics(topic).topics[topic].partitions
        return {"partitions": len(partitions), "value": configs[name].value}

    def delete(self, topic: str) -> None:
        result(self.admin.delete_topics([topic]))

    def list(self) -> Fields:
        return {"topics": [*self.admin.list_topics().topics]}

    def relay(self, group: str, topic: str, target: str, count: int, commit: bool) -> None:
        producer = Producer(COMMON | {"transactional.id": group})
        producer.init_transactions()
        consumer = member(group, {"enable.auto.commit": False})
        consumer.subscribe([topic])
        producer.begin_transaction()
        for record in map(checked, consumer.consume(count)):
            producer.produce(target, record.value(), record.key(), headers=record.headers())
        producer.flush()
        positions = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        if commit:
            producer.commit_transaction()
        else:
            producer.abort_transaction()
        consumer.close()

    def consume(self, group: str, topic: str, committed: bool) -> None:
        # librdkafka's default is `read_committed`.
        consumer = member(group, {})
        consumer.subscribe(
            [topic],
            on_assign=lambda _, partitions: report_partitions("assigned", partitions),
            on_revoke=lambda _, partitions: report_partitions("revoked", partitions),
        )
        ended = end_of_input()
        while not ended.is_set():
            if (record := consumer.poll(0.1)) is not None:
                report_record(checked(record).key(), record.value(), record.headers())
        consumer.close()


serve(Program())
