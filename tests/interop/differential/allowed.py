"""Every difference between Tercet's answers and Apache Kafka's."""

from typing import NamedTuple


class Allowed(NamedTuple):
    """`step`, the end of the `path` and Tercet's value there are regular expressions."""

    script: str
    step: str
    path: str
    tercet: str


ANY = ".*"
NOT_REPORTED = "-2147483648"
CREATED = "error_code|topic_id|num_partitions|replication_factor"
PRODUCED = "0/(error_code|base_offset|log_start_offset)"

# Each key is a phrase in "Differences from Apache Kafka" in docs/kafka.md or docs/groups.md.
ALLOWED: dict[str, list[Allowed]] = {
    "ApiVersions lists only the table above, and no features": [
        Allowed("cluster", "versions|a bad software name", r"api_keys/\d+", "absent"),
        Allowed("cluster", "versions|a bad software name", "max_version", r"\d+"),
        Allowed("cluster", "versions|a bad software name", r"\w+_features\w*", "absent"),
    ],
    "does not check the client's software name": [
        Allowed("cluster", "a bad software name", "error_code", "NONE"),
        Allowed("cluster", "a bad software name", r"api_keys/\d+", "{.*}"),
    ],
    "authorized operations": [
        Allowed("cluster", "its operations", "cluster_authorized_operations", NOT_REPORTED),
        Allowed("metadata", "operations", "topic_authorized_operations", NOT_REPORTED),
    ],
    "does not give its capacity": [
        Allowed("cluster", "directories", "total_bytes|usable_bytes", "False"),
    ],
    "An auto-created topic is usable in the response that creates it": [
        Allowed("metadata", "auto-creation|a missing topic", "error_code", "NONE"),
        Allowed("metadata", "auto-creation|a missing topic", "topic_id|partitions/0", "an id|{.*}"),
    ],
    "Any positive replication factor is accepted": [
        Allowed("create_topics", "three copies", CREATED, "NONE|an id|1"),
    ],
    "Replica assignments give only the number of partitions": [
        Allowed("create_topics", "placed elsewhere", CREATED, "NONE|an id|1"),
    ],
    "Two names may differ only in `.` and `_`": [
        Allowed("create_topics", "with an underscore for the dot", CREATED, "NONE|an id|1"),
    ],
    "A topic that is only validated gets no id": [
        Allowed("create_topics", "only validated", "topic_id", "no id"),
    ],
    "The defaults of `max.message.bytes`, `segment.bytes` and `message.timestamp.after.max.ms`": [
        Allowed("configs", "every config", "(max.message.bytes|segment.bytes)/value", r"\d+"),
        Allowed("configs", "every config", "message.timestamp.after.max.ms/value", r"\d+"),
        Allowed("timestamps", "a day ahead", "error_code|base_offset", "NONE|7"),
        Allowed("timestamps", "a day ahead", "record_errors/entry", "absent"),
    ],
    "A topic also has the `mq.` configs, and three that Kafka 4 dropped": [
        Allowed("configs", "every config", "mq.filters|mq.sync", "{.*}"),
        Allowed(
            "configs", "every config", "message.(downconversion.enable|format.version)", "{.*}"
        ),
        Allowed("configs", "every config", "message.timestamp.difference.max.ms", "{.*}"),
    ],
    "The broker's configs are few, and cannot be altered": [
        Allowed("configs", "of the broker", "read_only", "True"),
        Allowed("configs", "set on the broker", "error_code", "INVALID_REQUEST"),
        Allowed("configs", ANY, "min.insync.replicas/config_source", "5"),
    ],
    "`log.retention.ms` and `log.roll.ms` have defaults": [
        Allowed("configs", "with synonyms", "synonyms/log.(retention|roll).ms", "{.*}"),
    ],
    "There are no fetch sessions": [
        Allowed("fetch", "a new session", "session_id", "False"),
    ],
    "Each partition's first batch may pass `partition_max_bytes`": [
        Allowed("fetch", "small partition limits", "partitions/1/records/0", "{.*}"),
    ],
    "A fetch of an unknown partition has null for its aborted transactions": [
        Allowed("fetch", "no such (partition|topic)", "aborted_transactions", "None"),
        Allowed("grow_and_delete", "fetch from .*", "aborted_transactions", "None"),
    ],
    "A batch that was produced with `acks=0` has bit 13 of its attributes set": [
        Allowed("produce", "as stored", "attributes", "8192"),
    ],
    "A refusal has no log start offset and no list of records": [
        Allowed("produce_faults", ANY, "0/log_start_offset", "-1"),
        Allowed("produce_faults", "a keyless record", "record_errors/entry", "absent"),
        Allowed("idempotence", ANY, "log_start_offset", "-1"),
        Allowed("transaction_faults", "produce outside.*", "log_start_offset", "-1"),
    ],
    "A batch that cannot be parsed fails only its own partition, with a specific code": [
        Allowed(
            "produce_faults",
            "a length below the header's|message format 3|an unknown codec",
            "1/(error_code|base_offset|log_start_offset)",
            "NONE|0",
        ),
        Allowed("produce_faults", "a length below the header's", "0/error_code", "INVALID_RECORD"),
        Allowed("produce_faults", "garbage for gzip", "0/error_code", "INVALID_RECORD"),
        Allowed("produce_faults", "an unknown codec", "0/error_code", "UNSUPPORTED_COMP.*"),
    ],
    "a batch with gaps in its offsets, or that claims log-append time, is refused": [
        Allowed("produce_faults", "a gap in the offsets", PRODUCED, "INVALID_RECORD|-1"),
        Allowed("timestamps", "a producer's log-append time", PRODUCED, "INVALID_TIMESTAMP|-1"),
    ],
    "A batch's base offset and a Produce request's transactional id are not checked": [
        Allowed("produce_faults", "a base offset", PRODUCED, "NONE|0"),
        Allowed("transaction_faults", "produce without the id", PRODUCED, r"NONE|\d"),
    ],
    "The answer to a repeated batch has no log-append time": [
        Allowed("idempotence", ".* again", "log_append_time_ms", "-1"),
    ],
    "DescribeProducers gives the time of a producer's last append, and no coordinator epoch": [
        Allowed("idempotence", "the producers", "last_timestamp", "now"),
        Allowed("commit_and_abort", "producers .*", "last_timestamp", "now"),
        Allowed("commit_and_abort", "producers .*", "coordinator_epoch", "-1"),
    ],
    "Its epoch rises by one, and not by two": [
        Allowed("fencing", "its successor|taken over", "producer_epoch", "1"),
        Allowed("fencing", "the successor starts over|and asks that again", "producer_epoch", "2"),
        Allowed("offsets_in_transactions", "its successor", "producer_epoch", "1"),
    ],
    "SyncGroup 5 need not name the protocol": [
        Allowed("group_faults", "sync no protocol", "error_code", "NONE"),
        Allowed("group_faults", "sync no protocol", "protocol_(type|name)", "connect|first"),
        Allowed("group_faults", "sync no protocol", "assignment", r"b'\\x00'"),
    ],
    "managed members send heartbeats more often": [
        Allowed("reconciliation", ANY, "heartbeat_interval_ms", "100|1000"),
        Allowed("heartbeat_faults", ANY, "heartbeat_interval_ms", "1000"),
    ],
    "A managed group's first epoch is 1, and not 2": [
        Allowed("reconciliation", "the first epoch", "epoch", "1"),
        Allowed("heartbeat_faults", "the first epoch", "epoch", "1"),
    ],
    "epoch rises once for all the changes that one division takes in": [
        Allowed("reconciliation", "empty", "(group|assignment)_epoch", "3"),
    ],
    "A member that missed an answer is sent its assignment again": [
        Allowed("reconciliation", "a missed that answer", "assignment", r".*'partitions': \[0].*"),
    ],
}
