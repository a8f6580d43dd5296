"""aiokafka behind the line protocol of `clients/application.py`."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import chain
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from clients.programs.lines import (
    ADDRESS,
    Fields,
    commands,
    encoded,
    end_of_input,
    report,
    report_partitions,
    report_record,
)


class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def on_partitions_assigned(self, assigned: Any) -> None:
        report_partitions("assigned", assigned)

    def on_partitions_revoked(self, revoked: Any) -> None:
        report_partitions("revoked", revoked)


def member(group: str, **config: object) -> Any:
    return AIOKafkaConsumer(
        bootstrap_servers=ADDRESS, group_id=group, auto_offset_reset="earliest", **config
    )


@asynccontextmanager
async def administrator() -> AsyncIterator[Any]:
    admin = AIOKafkaAdminClient(bootstrap_servers=ADDRESS)
    await admin.start()
    yield admin
    await admin.close()


class Program:
    async def produce(self, topic: str, records: Sequence[Fields]) -> None:
        async with AIOKafkaProducer(bootstrap_servers=ADDRESS) as producer:
            await asyncio.gather(*[await producer.send(topic, **encoded(r)) for r in records])

    async def create(self, topic: str, partitions: int) -> None:
        async with administrator() as admin:
            await admin.create_topics([NewTopic(topic, partitions, replication_factor=1)])

    async def grow(self, topic: str, partitions: int) -> None:
        async with administrator() as admin:
            await admin.create_partitions({topic: NewPartitions(partitions)})

    async def configure(self, topic: str, name: str, value: str) -> None:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, {name: value})
        async with administrator() as admin:
            await admin.alter_configs([resource])

    async def describe(self, topic: str, name: str) -> Fields:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        async with administrator() as admin:
            [response] = await admin.describe_configs([resource])
            [described] = await admin.describe_topics([topic])
        [(*_, entries)] = response.resources
        values = {entry[0]: entry[1] for entry in entries}
        return {"partitions": len(described["partitions"]), "value": values[name]}

    async def delete(self, topic: str) -> None:
        async with administrator() as admin:
            await admin.delete_topics([topic])

    async def list(self) -> Fields:
        async with administrator() as admin:
            return {"topics": await admin.list_topics()}

    async def relay(self, group: str, topic: str, target: str, count: int, commit: bool) -> None:
        producer = AIOKafkaProducer(bootstrap_servers=ADDRESS, transactional_id=group)
        async with producer, member(group, enable_auto_commit=False) as consumer:
            consumer.subscribe([topic])
            await producer.begin_transaction()
            for _ in range(count):
                record = await consumer.getone()
                await producer.send(target, record.value, record.key, headers=[*record.headers])
            await producer.flush()
            offsets = {TopicPartition(topic, 0): record.offset + 1}
            await producer.send_offsets_to_transaction(offsets, group)
            await (producer.commit_transaction() if commit else producer.abort_transaction())

    async def consume(self, group: str, topic: str, committed: bool) -> None:
        consumer = member(group, **({"isolation_level": "read_committed"} if committed else {}))
        consumer.subscribe([topic], listener=Listener())
        ended = end_of_input()
        async with consumer:
            while not ended.is_set():
                batches = await consumer.getmany(timeout_ms=100)
                for record in chain.from_iterable(batches.values()):
                    report_record(record.key, record.value, record.headers)


for action, arguments in commands():
    report("done", **(asyncio.run(getattr(Program(), action)(**arguments)) or {}))
