"""Scripts that ask about the cluster, and administer topics and their configs."""

from typing import Any

from differential.batches import batch
from differential.codec import Fields
from differential.peer import UNKNOWN_ID, Peer, values
from differential.records import LATEST, fetching, fill, looking_up

TOPIC, BROKER = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)


def entries(configs: dict[str, str | None]) -> list[Fields]:
    return [{"name": name, "value": value} for name, value in configs.items()]


def cluster(peer: Peer) -> None:
    software = {"client_software_name": "script", "client_software_version": "1"}
    peer.ask("versions", "ApiVersions", **software)
    peer.ask("a bad software name", "ApiVersions", **software | {"client_software_name": "a b"})
    peer.ask("a login's handshake", "SaslHandshake", mechanism="PLAIN")
    peer.ask("a login", "SaslAuthenticate")
    peer.ask("the cluster", "DescribeCluster")
    peer.ask("its operations", "DescribeCluster", include_cluster_authorized_operations=True)
    peer.ask("its controllers", "DescribeCluster", endpoint_type=2)
    for step, kind in {"a group's": 0, "a transaction's": 1, "an unknown kind of": 9}.items():
        keys = {"key": "a", "coordinator_keys": ["a", "b"], "key_type": kind}
        peer.ask(f"{step} coordinator", "FindCoordinator", **keys)

    topic = peer.topic("log", 2)
    fill(peer, topic, batch())
    asked = [{"topic": topic, "partitions": [0, 1, 2]}, {"topic": "missing", "partitions": [0]}]
    for directory in peer.ask("directories", "DescribeLogDirs", topics=asked)["results"]:
        # The two see the same disk at different times.
        for size in directory.keys() & {"total_bytes", "usable_bytes"}:
            directory[size] = directory[size] > 0


def metadata(peer: Peer) -> None:
    topic = peer.topic("log", 2)

    def ask(step: str, *names: str, **fields: Any) -> None:
        topics = [{"name": name} for name in names]
        peer.ask(step, "Metadata", topics=topics, **{"allow_auto_topic_creation": False} | fields)

    ask("a topic", topic)
    ask("a topic twice", topic, topic)
    ask("a missing topic", peer.name("missing"))
    ask("a bad name", peer.name("a b"), allow_auto_topic_creation=True)
    ask("a bad name, not to be created", peer.name("a b"))
    ask("operations", topic, include_topic_authorized_operations=True)
    ask("auto-creation", peer.name("new"), allow_auto_topic_creation=True)
    if peer.version("Metadata") >= 12:
        for step, wanted in {"by id": peer.topic_ids[topic], "an unknown id": UNKNOWN_ID}.items():
            peer.ask(step, "Metadata", topics=[{"name": None, "topic_id": wanted}])
    # Kafka creates the topic behind its answer.
    peer.until(
        lambda: peer.call("Metadata", topics=[{"name": peer.name("new")}]),
        lambda answer: answer["topics"][0]["partitions"],
    )
    peer.settle()
    everything: list[Fields] | None = [] if peer.version("Metadata") == 0 else None
    peer.ask_for_own("every topic", "Metadata", "topics", "name", topics=everything)
    peer.ask_for_own("an empty list", "Metadata", "topics", "name", topics=[])


def create_topics(peer: Peer) -> None:
    def create(step: str, name: str, copies: int = 1, validate: bool = False, **fields: Any) -> Any:
        new = {"name": name, "num_partitions": 1, "replication_factor": 1} | fields
        answer = peer.ask(step, "CreateTopics", topics=[new] * copies, validate_only=validate)
        # `configs` compares the defaults.
        for topic in answer["topics"]:
            if topic.get("configs"):
                topic["configs"] = [each for each in topic["configs"] if each["config_source"] == 1]
        return answer

    def placed(*brokers: list[int]) -> Fields:
        places = [{"partition_index": n, "broker_ids": ids} for n, ids in enumerate(brokers)]
        return {"num_partitions": -1, "replication_factor": -1, "assignments": places}

    cases: dict[str, Fields] = {
        "plain": {"num_partitions": 3},
        "defaults": {"num_partitions": -1, "replication_factor": -1},
        "configured": {"configs": entries({"cleanup.policy": "compact,delete", "flush.ms": "5"})},
        "no partitions": {"num_partitions": 0},
        "negative partitions": {"num_partitions": -2},
        "no copies": {"replication_factor": 0},
        "three copies": {"replication_factor": 3},
        "placed": placed([0], [0]),
        "placed elsewhere": placed([7]),
        "placed and counted": placed([0]) | {"num_partitions": 1},
        "a bad number": {"configs": entries({"retention.ms": "soon"})},
        "a number out of range": {"configs": entries({"min.cleanable.dirty.ratio": "2"})},
        "a bad policy": {"configs": entries({"cleanup.policy": "shred"})},
        "a bad codec": {"configs": entries({"compression.type": "zip"})},
        "a null config": {"configs": entries({"retention.ms": None})},
        "twice in a request": {"copies": 2},
        "only validated": {"validate": True},
    }
    for step, fields in cases.items():
        create(step, peer.name(step.replace(" ", "-")), **fields)
    create("again", peer.name("plain"))
    create("again, only validated", peer.name("plain"), validate=True)
    unknown = create("an unknown config", peer.name("x"), configs=entries({"colour": "red"}))
    peer.note("the error names it", "colour" in next(values(unknown, "error_message")))
    for step, name in {"empty": "", "dots": "..", "slash": "a/b", "long": "x" * 250}.items():
        create(f"a bad name: {step}", name)
    create("with a dot", peer.name("a.b"))
    create("with an underscore for the dot", peer.name("a_b"))
    peer.settle()
    names = [{"name": peer.name(name)} for name in ("plain", "defaults", "only-validated")]
    peer.note("the result", peer.call("Metadata", topics=names, allow_auto_topic_creation=False))


def grow_and_delete(peer: Peer) -> None:
    topic = peer.topic("log", 2)
    fill(peer, topic, batch())

    def grow(step: str, count: int, copies: int = 1, validate: bool = False, **fields: Any) -> None:
        topics = [{"name": topic, "count": count, "assignments": None} | fields] * copies
        peer.ask(step, "CreatePartitions", topics=topics, timeout_ms=10_000, validate_only=validate)

    grow("grow", 3)
    grow("to the same size", 3)
    grow("shrink", 1)
    grow("only validated", 9, validate=True)
    grow("grow twice in a request", 9, copies=2)
    grow("placed", 4, assignments=[{"broker_ids": [0]}])
    grow("too few placed", 6, assignments=[{"broker_ids": [0]}])
    grow("grow no topic", 2, name=peer.name("missing"))
    peer.settle()
    peer.ask("grown", "Metadata", topics=[{"name": topic}])

    def delete(step: str, *names: str) -> None:
        both = {"topic_names": names, "topics": [{"name": name} for name in names]}
        peer.ask(step, "DeleteTopics", **both, timeout_ms=10_000)

    delete("delete twice in a request", topic, topic)
    delete("delete", topic, peer.name("missing"))
    delete("delete a bad name", "a/b")
    peer.settle()
    old = fetching(peer, topic)
    peer.ask("fetch from the deleted", "Fetch", **old)
    peer.topic("log")
    peer.ask("fetch from its successor", "Fetch", **old)
    peer.ask("its successor's end", "ListOffsets", **looking_up(topic, LATEST))
    if peer.version("DeleteTopics") >= 6:
        targets: dict[str, Fields] = {
            "by name and id": {"name": topic, "topic_id": peer.topic_ids[topic]},
            "by neither": {},
            "by an unknown id": {"topic_id": UNKNOWN_ID},
            "by id": {"topic_id": peer.topic_ids[topic]},
        }
        for step, target in targets.items():
            peer.ask(step, "DeleteTopics", topics=[target], timeout_ms=10_000)


def configs(peer: Peer) -> None:
    topic = peer.topic("log", 1, {"retention.ms": "1000000", "segment.ms": "2000000"})
    watched = ["retention.ms", "segment.ms", "cleanup.policy", "min.insync.replicas", "colour"]

    def describe(step: str, kind: int, name: str, keys: list[str] | None, **fields: Any) -> None:
        resource = {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
        peer.ask(step, "DescribeConfigs", resources=[resource], **fields)

    describe("every config", TOPIC, topic, None)
    describe("with synonyms", TOPIC, topic, watched[:3], include_synonyms=True)
    describe("of no topic", TOPIC, peer.name("missing"), None)
    describe("of a bad name", TOPIC, "a/b", None)
    wanted = ["num.partitions", "auto.create.topics.enable", "log.cleanup.policy"]
    describe("of the broker", BROKER, "0", wanted)
    describe("of every broker", BROKER, "", wanted)
    describe("of another broker", BROKER, "7", wanted)

    def alter(
        step: str, api: str, changes: list[Fields], validate: bool = False, **to: Any
    ) -> None:
        resource = {"resource_type": TOPIC, "resource_name": topic, "configs": changes} | to
        peer.ask(step, api, resources=[resource], validate_only=validate)

    def show(step: str) -> None:
        peer.settle()
        describe(step, TOPIC, topic, watched)

    def change(name: str, operation: int, value: str | None = None) -> Fields:
        return {"name": name, "config_operation": operation, "value": value}

    api = "IncrementalAlterConfigs"
    for step, changes in {
        "set and delete": [change("retention.ms", SET, "3000000"), change("segment.ms", DELETE)],
        "append": [change("cleanup.policy", APPEND, "compact")],
        "append again": [change("cleanup.policy", APPEND, "compact")],
        "append to a number": [change("retention.ms", APPEND, "1")],
        "set an unknown one": [change("segment.ms", SET, "5000000"), change("colour", SET, "red")],
        "set a bad value": [change("retention.ms", SET, "soon")],
        "set null": [change("retention.ms", SET)],
        "set twice": [change("retention.ms", SET, "1"), change("retention.ms", SET, "2")],
        "delete an unknown one": [change("colour", DELETE)],
    }.items():
        alter(step, api, changes)
    alter("set, only validated", api, [change("retention.ms", SET, "1")], validate=True)
    alter("set on no topic", api, [change("retention.ms", SET, "1")], resource_name="missing")
    broker = {"resource_type": BROKER, "resource_name": "0"}
    alter("set on the broker", api, [change("log.retention.ms", SET, "1")], True, **broker)
    show("after the changes")
    alter("subtract", api, [change("cleanup.policy", SUBTRACT, "delete")])
    show("after subtracting")

    api = "AlterConfigs"
    alter("replace", api, entries({"min.insync.replicas": "2"}))
    alter("replace with an unknown one", api, entries({"colour": "red"}))
    alter("replace, only validated", api, [], validate=True)
    alter("replace on no topic", api, [], resource_name="missing")
    show("after replacing")


SCRIPTS = [cluster, metadata, create_topics, grow_and_delete, configs]
