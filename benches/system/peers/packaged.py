"""The peers that the race installs."""

from peers.entrant import Entrant
from peers.kafka import Kafka, KafkaNode
from peers.mqtt import Mosquitto, Nats, Rumqttd
from peers.rabbitmq import RabbitMq, RabbitNode


def packaged() -> list[Entrant]:
    kafka, rabbit = KafkaNode(), RabbitNode()
    return [
        *(Mosquitto(), Nats(), Rumqttd()),
        *(Kafka(kafka, syncs=True), Kafka(kafka, syncs=False)),
        *(RabbitMq(rabbit, syncs=True), RabbitMq(rabbit, syncs=False)),
    ]
