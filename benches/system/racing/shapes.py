"""The loads of the race, as flags of `tercet-loadgen`."""

from dataclasses import dataclass, replace

from peers.entrant import AMQP, KAFKA, MQTT, MQTT_5


@dataclass(frozen=True)
class Shape:
    key: str
    title: str
    protocol: str
    flags: str
    # Where it is read, if that is in another protocol. No peer can run such a shape.
    read_over: str | None = None
    # The length of what its topics begin with.
    topic_length: int = 8
    # Offered in rising order, once each, until a broker falls behind.
    rates: tuple[int, ...] = ()
    # Whether Tercet on two shards races Tercet on one, in place of the peers.
    crosses_shards: bool = False
    # Whether it only reads, so that a peer's variant that does not sync would show nothing new.
    only_reads: bool = False


def over_mqtt_5(shape: Shape) -> Shape:
    return replace(shape, key=f"{shape.key}-mqtt5", title=f"{shape.title}, MQTT 5", protocol=MQTT_5)


SHORT = "--warm-up 200ms --duration 800ms"
LONG = "--warm-up 500ms --duration 2s"


def mqtt(key: str, title: str, flags: str, topic_length: int = 8) -> Shape:
    return Shape(key, title, MQTT, f"--shape {flags} {SHORT}", topic_length=topic_length)


SMALL_MESSAGES = [
    mqtt("pairs-qos0", "16 pairs, QoS 0", "pairs --publishers 16 --qos 0 --size 64"),
    mqtt("pairs-qos1", "16 pairs, QoS 1", "pairs --publishers 16 --qos 1 --size 64"),
    mqtt("fan-out-qos0", "Fan-out to 100, QoS 0", "fan-out --subscribers 100 --qos 0 --size 64"),
    mqtt("fan-out-qos1", "Fan-out to 100, QoS 1", "fan-out --subscribers 100 --qos 1 --size 64"),
    mqtt("fan-in", "Fan-in from 200, QoS 0", "fan-in --publishers 200 --qos 0 --size 64"),
]
FLAT_OUT = [
    *SMALL_MESSAGES,
    mqtt(
        "large", "Fan-out of 64 KiB to 50, QoS 0", "fan-out --subscribers 50 --qos 0 --size 64KiB"
    ),
    *map(over_mqtt_5, SMALL_MESSAGES),
    mqtt(
        "long-pairs",
        "50 pairs, QoS 0, 300 B, topics of 120 B",
        "pairs --publishers 50 --qos 0 --size 300",
        topic_length=117,
    ),
    mqtt(
        "long-fan-out",
        "Fan-out to 30, QoS 1, 1 KiB, a topic of 120 B",
        "fan-out --subscribers 30 --qos 1 --size 1KiB",
        topic_length=118,
    ),
]

SPARSE = Shape(
    "sparse",
    "1,000 pairs, 20,000 a second",
    MQTT,
    f"--shape pairs --publishers 1000 --qos 0 --size 64 --rate 20000 --spin {LONG}",
)
IDLE = Shape(
    "idle",
    "10,000 idle subscribers",
    MQTT,
    "--shape idle --subscribers 10000 --qos 0 --duration 1s",
)
RATES = Shape(
    "rates",
    "16 pairs, QoS 0, at rising rates",
    MQTT,
    f"--shape pairs --publishers 16 --qos 0 --size 64 --spin {SHORT}",
    rates=(10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000),
)

COLLECTING = f"--shape fan-in --publishers 100 --qos 1 --size 100 {LONG}"
COLLECTED = Shape("mqtt-to-kafka", "Flat out", MQTT, COLLECTING, read_over=KAFKA)
COLLECTED_PACED = Shape(
    "mqtt-to-kafka-paced", "250,000 a second", MQTT, f"{COLLECTING} --rate 250000", read_over=KAFKA
)

PRODUCING = "--publishers 1 --subscribers 0 --size 1KiB --warm-up 300ms --duration 1500ms"
PRODUCE = Shape(
    "produce", "Produce, batches of 1 MiB", KAFKA, f"{PRODUCING} --batch 1MiB --partitions 4"
)
PRODUCE_SMALL = Shape(
    "produce-small",
    "Produce, batches of 16 KiB",
    KAFKA,
    f"{PRODUCING} --batch 16KiB --partitions 4",
)
PRODUCE_ONE = Shape(
    "produce-one", "Produce, one at a time", KAFKA, f"{PRODUCING} --batch 1KiB --in-flight 1"
)
FETCH = Shape(
    "fetch",
    "Fetch of 400 MB, just written",
    KAFKA,
    "--publishers 1 --size 1KiB --batch 1MiB --partitions 4 --count 400000 --subscribe-after",
    only_reads=True,
)
FETCH_RECENT = Shape(
    "fetch-recent",
    "Fetch of the latest 25 MB by 40 consumers",
    KAFKA,
    "--shape fan-out --subscribers 40 --size 1KiB --batch 1MiB --count 25000 --subscribe-after",
    only_reads=True,
)
# A JVM compiles what it has run often, which many small requests bring about soonest.
WARMING = Shape(
    "warming", "Warming up", KAFKA, "--publishers 1 --size 1KiB --batch 4KiB --duration 15s"
)
QUEUE = Shape(
    "queue", "A durable queue, 1 KiB", AMQP, f"--shape queue --size 1KiB --in-flight 1000 {LONG}"
)

ACROSS_SHARDS = [
    Shape(
        f"shards-qos{qos}",
        f"One pair, QoS {qos}",
        MQTT,
        f"--shape pairs --publishers 1 --qos {qos} --size 64 {SHORT}",
        crosses_shards=True,
    )
    for qos in (0, 1)
]

SHAPES = [
    *(*FLAT_OUT, SPARSE, IDLE, RATES, *ACROSS_SHARDS, COLLECTED, COLLECTED_PACED),
    *(PRODUCE, PRODUCE_SMALL, PRODUCE_ONE, FETCH_RECENT, FETCH, QUEUE),
]
