"""Kafka's own command-line tools."""

import subprocess

import pytest

from clients.application import CONFLUENT, CONFLUENT_848, PATIENCE, Application, Record
from clients.java import java_command
from clients.kafka import committed_offsets, create_topic, partition_counts

TOPICS = "TopicCommand"
CONFIGS = "ConfigCommand"
GROUPS = "consumer.group.ConsumerGroupCommand"


def run(broker, tool, arguments):
    command = java_command(f"org.apache.kafka.tools.{tool}")
    command += ["--bootstrap-server", str(broker.kafka), *arguments.split()]
    done = subprocess.run(command, check=True, timeout=PATIENCE, stdout=subprocess.PIPE, text=True)
    return done.stdout


def table(output, *columns):
    heading, *rows = (line.split() for line in output.splitlines() if line.strip())
    return sorted(tuple(row[heading.index(column)] for column in columns) for row in rows)


def test_the_topic_and_config_tools_administer_a_topic(broker):
    create = "--create --topic orders --partitions 2 --replication-factor 3"
    run(broker, TOPICS, f"{create} --config retention.ms=60000")
    run(broker, TOPICS, "--alter --topic orders --partitions 3")
    change = "--add-config cleanup.policy=[compact,delete] --delete-config retention.ms"
    run(broker, CONFIGS, f"--alter --topic orders {change}")

    summary, *partitions = run(broker, TOPICS, "--describe --topic orders").splitlines()
    assert "PartitionCount: 3\tReplicationFactor: 1" in summary
    assert "cleanup.policy=compact,delete" in summary
    assert "retention.ms" not in summary
    assert ["Leader: 0\tReplicas: 0\tIsr: 0" in line for line in partitions] == [True] * 3
    assert "cleanup.policy=compact,delete" in run(broker, CONFIGS, "--describe --topic orders")
    assert "num.partitions=1" in run(broker, CONFIGS, "--describe --broker 0 --all")
    assert run(broker, TOPICS, "--list").split() == ["orders"]

    run(broker, TOPICS, "--delete --topic orders")
    assert partition_counts(broker.kafka) == {}


@pytest.mark.parametrize("library", [CONFLUENT, CONFLUENT_848], ids=lambda each: each.protocol)
def test_the_group_tool_lists_describes_resets_and_deletes_a_group(broker, own, library):
    create_topic(broker.kafka, "orders", 1, {})
    member = own(Application(library, broker.kafka))
    member.produce("orders", [Record("key", "value", "unit")] * 10)
    member.consume("billing", "orders")
    member.receive(10)
    listed = table(run(broker, GROUPS, "--list --state --type"), "GROUP", "TYPE", "STATE")
    assert listed == [("billing", library.protocol.title(), "Stable")]
    members = run(broker, GROUPS, "--describe --group billing --members")
    assert table(members, "CLIENT-ID", "#PARTITIONS") == [("rdkafka", "1")]
    member.close()

    run(broker, GROUPS, "--reset-offsets --group billing --topic orders --shift-by -4 --execute")
    described = run(broker, GROUPS, "--describe --group billing")
    assert table(described, "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG") == [("6", "10", "4")]

    run(broker, GROUPS, "--delete --group billing")
    assert committed_offsets(broker.kafka, "billing") == {}
