"""A group's offsets are one object in all three protocols."""

import json
from contextlib import closing

from confluent_kafka import Consumer, KafkaError

from clients import TIMEOUT
from clients.kafka import KafkaProducer, committed_offsets
from clients.mqtt import MqttClient
from clients.party import Party

PARTITIONS = 3
RECORDS = 90


def kafka_member(broker):
    config = {"group.id": "billing", "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": str(broker.kafka), **config})
    consumer.subscribe(["orders"])
    return consumer


def test_a_consumer_goes_from_kafka_to_amqp_to_mqtt_with_no_gap_or_repeat(broker, own):
    broker.create_stream("orders", "orders", PARTITIONS)
    records = [{"value": str(n), "partition": n % PARTITIONS} for n in range(RECORDS)]
    own(KafkaProducer(broker.kafka, "orders")).produce(records)

    with closing(kafka_member(broker)) as kafka:
        seen = [int(kafka.poll(TIMEOUT).value()) for _ in range(25)]

    with closing(Party("proton", broker.amqp)) as amqp:
        link, _ = amqp.attach("/streams/orders/groups/billing", "first")
        seen += [int(amqp.receive(link).body) for _ in range(30)]
        amqp.receive(link, "keep")
        amqp.detach(link)

    with closing(MqttClient(broker.mqtt)) as mqtt:
        mqtt.subscribe("$share/billing/$stream/orders")
        seen += [int(mqtt.receive().payload) for _ in range(RECORDS - len(seen))]
        described = json.loads(broker.command("group", "describe", "billing", "--json"))
        assert described["protocol"] == "mqtt-amqp"
        assert [member["partitions"] for member in described["members"]] == [PARTITIONS]
        with closing(kafka_member(broker)) as late:
            assert late.poll(TIMEOUT).error().code() == KafkaError.INCONSISTENT_GROUP_PROTOCOL
        mqtt.unsubscribe("$share/billing/$stream/orders")

    # The sort is stable, so each partition's order counts too.
    assert sorted(seen, key=lambda n: n % PARTITIONS) == sorted(
        range(RECORDS), key=lambda n: n % PARTITIONS
    )
    ends = {("orders", index): RECORDS // PARTITIONS for index in range(PARTITIONS)}
    assert committed_offsets(broker.kafka, "billing") == ends
