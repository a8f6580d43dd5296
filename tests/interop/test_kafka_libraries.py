"""The same scenarios on each Kafka client library, on its default settings."""

import subprocess

import pytest

from clients import TIMEOUT
from clients.application import (
    AIOKAFKA,
    CONFLUENT,
    CONFLUENT_848,
    FRANZ_GO,
    JAVA,
    JAVA_848,
    KAFKA_PYTHON,
    KAFKAJS,
    KCAT,
    SARAMA,
    Application,
    Record,
    wait_until,
)
from clients.kafka import (
    KafkaConsumer,
    KafkaProducer,
    committed_offsets,
    create_topic,
    kcat_consume,
)

ADMINISTRATORS = [JAVA, CONFLUENT, FRANZ_GO, SARAMA, KAFKA_PYTHON, AIOKAFKA, KAFKAJS]
TRANSACTORS = [*ADMINISTRATORS, JAVA_848, CONFLUENT_848]
MEMBERS = [*TRANSACTORS, KCAT]


def each(libraries):
    return pytest.mark.parametrize("library", libraries, ids=lambda library: library.name)


def readings(numbers):
    return [Record(f"sensor-{n % 7}", f"reading {n}", "kelvin") for n in numbers]


def by_key(records):
    """Only the order of each key's records is promised, and this sort is stable."""
    return sorted(records, key=lambda record: record.key)


@each(ADMINISTRATORS)
def test_a_topic_is_created_described_grown_configured_and_deleted(broker, own, library):
    admin = own(Application(library, broker.kafka))
    retention = {"topic": "orders", "name": "retention.ms"}
    admin.do("create", topic="orders", partitions=2)
    admin.do("create", topic="kept", partitions=1)
    assert admin.do("describe", **retention) == {"partitions": 2, "value": "604800000"}

    admin.do("grow", topic="orders", partitions=5)
    admin.do("configure", **retention, value="3600000")
    assert admin.do("describe", **retention) == {"partitions": 5, "value": "3600000"}
    assert sorted(admin.do("list")["topics"]) == ["kept", "orders"]

    admin.do("delete", topic="orders")
    assert admin.do("list")["topics"] == ["kept"]


@each(MEMBERS)
def test_a_group_reads_what_was_produced_and_resumes_after_kill_9(broker, own, library):
    create_topic(broker.kafka, "readings", 3, {})
    first = own(Application(library, broker.kafka))
    first.produce("readings", readings(range(50)))
    first.consume("billing", "readings")
    assert by_key(first.receive(50)) == by_key(readings(range(50)))
    first.close()
    assert sum(committed_offsets(broker.kafka, "billing").values()) == 50

    broker.kill_and_restart()
    second = own(Application(library, broker.kafka))
    second.produce("readings", readings(range(50, 80)))
    second.consume("billing", "readings")
    assert by_key(second.receive(30)) == by_key(readings(range(50, 80)))


@each(MEMBERS)
def test_partitions_move_when_a_second_member_joins_and_leaves(broker, own, library):
    everything = {0, 1, 2, 3}
    create_topic(broker.kafka, "jobs", len(everything), {})
    producer = own(KafkaProducer(broker.kafka, "jobs"))

    def feed(stage):
        producer.produce(
            {"partition": n, "key": str(n), "value": stage, "headers": {"unit": "job"}}
            for n in everything
        )

    def jobs(stage, partitions):
        return [Record(str(n), stage, "job") for n in partitions]

    stays = own(Application(library, broker.kafka))
    stays.consume("workers", "jobs")
    feed("alone")
    stays.receive(4)

    visits = own(Application(library, broker.kafka))
    visits.consume("workers", "jobs")
    wait_until(lambda: len(stays.partitions) == len(visits.partitions) == 2, stays, visits)
    kept, moved = set(stays.partitions), set(visits.partitions)
    assert kept | moved == everything
    feed("shared")
    stays.receive(6)
    visits.receive(2)

    visits.close()
    wait_until(lambda: stays.partitions == everything, stays)
    feed("alone again")
    expected = jobs("alone", everything) + jobs("shared", kept) + jobs("alone again", everything)
    assert by_key(stays.receive(10)) == by_key(expected)
    assert by_key(visits.records) == by_key(jobs("shared", moved))


@each(TRANSACTORS)
def test_records_and_offsets_count_only_if_their_transaction_commits(broker, own, library):
    create_topic(broker.kafka, "raw", 1, {})
    create_topic(broker.kafka, "clean", 2, {})
    application = own(Application(library, broker.kafka))
    application.produce("raw", readings(range(20)))
    relay = {"group": "cleaner", "topic": "raw", "target": "clean"}

    application.do("relay", **relay, count=15, commit=False)
    assert committed_offsets(broker.kafka, "cleaner") == {}
    application.do("relay", **relay, count=10, commit=True)
    assert committed_offsets(broker.kafka, "cleaner") == {("raw", 0): 10}

    # The aborted records are in the log, ahead of those that were committed.
    log = own(KafkaConsumer(broker.kafka, "clean", partitions=2))
    assert sum(log.watermarks(partition)[1] for partition in range(2)) > 25
    application.consume("readers", "clean", committed=True)
    assert by_key(application.receive(10)) == by_key(readings(range(10)))
    application.close()
    assert len(application.records) == 10


def test_kcat_commits_its_input_and_aborts_when_it_is_interrupted(broker, own):
    create_topic(broker.kafka, "ledger", 1, {})
    kcat = ["kcat", "-P", "-b", str(broker.kafka), "-t", "ledger", "-X", "transactional.id=kcat"]
    with subprocess.Popen(kcat, stdin=subprocess.PIPE) as interrupted:
        # It reads its input in blocks, so one line would not be sent yet.
        interrupted.stdin.write(b"aborted\n" * 1024)
        interrupted.stdin.flush()
        uncommitted = ["-X", "isolation.level=read_uncommitted", "-c", "1"]
        subprocess.run(["kcat", "-C", *kcat[2:6], *uncommitted], check=True, timeout=TIMEOUT)
        interrupted.terminate()
    subprocess.run(kcat, input=b"committed\n", check=True, timeout=TIMEOUT)
    assert [record["payload"] for record in kcat_consume(broker.kafka, "ledger")] == ["committed"]
