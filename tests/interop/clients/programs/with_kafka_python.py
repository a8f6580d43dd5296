"""kafka-python behind the line protocol of `clients/application.py`."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, KafkaAdminClient
from kafka.structs import OffsetAndMetadata

from clients.programs.lines import (
    ADDRESS,
    Fields,
    encoded,
    end_of_input,
    report_partitions,
    report_record,
    serve,
)


class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def on_partitions_assigned(self, assigned: Any) -> None:
        report_partitions("assigned", assigned)

    def on_partitions_revoked(self, revoked: Any) -> None:
        report_partitions("revoked", revoked)


def member(group: str, **config: object) -> Any:
    return KafkaConsumer(
        bootstrap_servers=ADDRESS, group_id=group, auto_offset_reset="earliest", **config
    )


class Program:
    @cached_property
    def admin(self) -> Any:
        return KafkaAdminClient(bootstrap_servers=ADDRESS)

    def produce(self, topic: str, records: Sequence[Fields]) -> None:
        producer = KafkaProducer(bootstrap_servers=ADDRESS)
        for sent in [producer.send(topic, **encoded(record)) for record in records]:
            sent.get()
        producer.close()

    def create(self, topic: str, partitions: int) -> None:
        self.admin.create_topics({topic: {"num_partitions": partitions}})

    def grow(self, topic: str, partitions: int) -> None:
        self.admin.create_partitions({topic: partitions})

    def configure(self, topic: str, name: str, value: str) -> None:
        self.admin.alter_configs([ConfigResource("topic", topic, {name: value})])

    def describe(self, topic: str, name: str) -> Fields:
        configs = self.admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        [described] = self.admin.describe_topics([topic])
        value = configs["topic"][topic][name]["value"]
        return {"partitions": len(described["partitions"]), "value": value}

    def delete(self, topic: str) -> None:
        self.admin.delete_topics([topic])

    def list(self) -> Fields:
        return {"topics": self.admin.list_topics()}

    def relay(self, group: str, topic: str, target: str, count: int, commit: bool) -> None:
        producer = KafkaProducer(bootstrap_servers=ADDRESS, transactional_id=group)
        producer.init_transactions()
        consumer = member(group, enable_auto_commit=False)
        consumer.subscribe([topic])
        producer.begin_transaction()
        for record in islice(consumer, count):
            producer.send(target, record.value, record.key, record.headers)
        producer.flush()
        offsets = {TopicPartition(topic, 0): OffsetAndMetadata(record.offset + 1, "", -1)}
        producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
        if commit:
            producer.commit_transaction()
        else:
            producer.abort_transaction()
        consumer.close()
        producer.close()

    def consume(self, group: str, topic: str, committed: bool) -> None:
        consumer = member(group, **({"isolation_level": "read_committed"} if committed else {}))
        consumer.subscribe([topic], listener=Listener())
        ended = end_of_input()
        while not ended.is_set():
            for record in chain.from_iterable(consumer.poll(100).values()):
                report_record(record.key, record.value, record.headers)
        consumer.close()


serve(Program())
