"""Scripts that produce, fetch and look up records."""

from typing import Any

from differential import batches
from differential.batches import CONTROL, GZIP, THEN, Record, batch, old_message
from differential.codec import Fields
from differential.peer import UNKNOWN_ID, Peer, errors

LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3
THREE = [Record()] * 3


def producing(topic: str, *partitions: bytes, **fields: Any) -> Fields:
    data = [{"index": index, "records": records} for index, records in enumerate(partitions)]
    topics = [{"name": topic, "partition_data": data}]
    return {"acks": -1, "timeout_ms": 10_000, "topic_data": topics} | fields


def fill(peer: Peer, topic: str, *contents: bytes) -> None:
    for records in contents:
        assert not errors(peer.call("Produce", **producing(topic, records)))


def fetching(peer: Peer, topic: str, *partitions: Fields, **fields: Any) -> Fields:
    wanted = [{"partition_max_bytes": 1 << 20} | each for each in partitions or [{}]]
    identity = {"topic": topic, "topic_id": peer.topic_ids.get(topic, UNKNOWN_ID)}
    return {"topics": [identity | {"partitions": wanted}]} | fields


def looking_up(topic: str, timestamp: int, isolation_level: int = 0, **fields: Any) -> Fields:
    topics = [{"name": topic, "partitions": [{"timestamp": timestamp} | fields]}]
    return {"replica_id": -1, "isolation_level": isolation_level, "topics": topics}


def produce(peer: Peer) -> None:
    topic = peer.topic("log", 2)
    for step, request in {
        "one record": producing(topic, batch()),
        "two partitions": producing(topic, batch(THREE), batch(THREE), acks=1),
        "gzip": producing(topic, batch(THREE, attributes=GZIP)),
        "nulls": producing(topic, batch([Record(None, None), Record(b"", b"")])),
        "no max timestamp": producing(topic, batch([Record(after=5), Record()], max_timestamp=-1)),
        "no such partition": producing(topic, batch(), batch(), batch()),
        "no such topic": producing(peer.name("missing"), batch()),
        "a bad name": producing(peer.name("a/b"), batch()),
        "bad acks": producing(topic, batch(), acks=2),
    }.items():
        peer.ask(step, "Produce", **request)
    peer.send("Produce", **producing(topic, batch(), acks=0))
    peer.ask("after acks=0", "Produce", **producing(topic, batch()))
    peer.ask("as stored", "Fetch", **fetching(peer, topic, {}, {"partition": 1}))
    peer.ask("a failure with acks=0", "Produce", **producing(peer.name("missing"), batch(), acks=0))


def produce_faults(peer: Peer) -> None:
    topic = peer.topic("log", 2, {"max.message.bytes": "1000"})
    sound = batch(THREE)
    for step, faulty in {
        "a bad checksum": sound[:-1] + b"?",
        "a batch that is cut short": sound[:-5],
        "a header that is cut short": sound[:20],
        "a length below the header's": sound[:8] + (20).to_bytes(4) + sound[12:32],
        "too high a count": batch(THREE, count=4, last_offset_delta=3),
        "too low a count": batch(THREE, count=2, last_offset_delta=1),
        "too high a count in gzip": batch(THREE, attributes=GZIP, count=4, last_offset_delta=3),
        "too low a count in gzip": batch(THREE, attributes=GZIP, count=2, last_offset_delta=1),
        "a wrong last offset": batch(THREE, last_offset_delta=7),
        "no records": batch([]),
        "no batch": b"",
        "two batches": sound + sound,
        "an oversize batch": batch([Record(value=b"x" * 1000)]),
        "message format 0": old_message(0),
        "message format 1": old_message(1),
        "message format 3": batch(magic=3),
        "a control batch": batch(attributes=CONTROL),
        "garbage for records": batch(body=b"\x7f" * 20),
        "garbage for gzip": batch(body=b"\x7f" * 20, attributes=GZIP),
        "an unknown codec": batch(attributes=7),
        "a base offset": batch(base_offset=5),
        "a gap in the offsets": batch([Record(), Record(offset_delta=5)]),
        "a producer without a sequence": batch(producer_id=1 << 40, producer_epoch=0),
    }.items():
        # One batch that only one broker takes would shift every later offset.
        answer = peer.ask(step, "Produce", **producing(topic, faulty, sound))
        for partition in answer["responses"][0]["partition_responses"]:
            partition["base_offset"] = min(partition["base_offset"], 0)

    compacted = peer.topic("compacted", 1, {"cleanup.policy": "compact"})
    keyless = [Record(), Record(key=None)]
    peer.ask("a keyless record", "Produce", **producing(compacted, batch(keyless)))
    peer.ask("a tombstone", "Produce", **producing(compacted, batch([Record(value=None)])))


def timestamps(peer: Peer) -> None:
    topic = peer.topic("log")
    times = {"earliest": EARLIEST, "latest": LATEST, "the largest": MAX_TIMESTAMP, "zero": 0}
    for step, timestamp in times.items():
        peer.ask(f"{step} when empty", "ListOffsets", **looking_up(topic, timestamp))
    unordered = ([10, 30, 20], [5, 50, 50], [40])
    fill(peer, topic, *(batch([Record(after=after) for after in each]) for each in unordered))
    times |= {f"{after} ms on": THEN + after for after in (10, 15, 31, 50, 51)}
    for step, timestamp in (times | {"an unknown kind": -100}).items():
        peer.ask(step, "ListOffsets", **looking_up(topic, timestamp))
    for step, request in {
        "no such topic": looking_up(peer.name("missing"), LATEST),
        "no such partition": looking_up(topic, LATEST, partition_index=1),
        "the leader's epoch": looking_up(topic, LATEST, current_leader_epoch=0),
        "a later epoch": looking_up(topic, LATEST, current_leader_epoch=1),
    }.items():
        peer.ask(step, "ListOffsets", **request)
    twice = [{"name": topic, "partitions": [{"timestamp": LATEST}, {"timestamp": EARLIEST}]}]
    peer.ask("a partition twice", "ListOffsets", replica_id=-1, topics=twice)

    stamped = peer.topic("stamped", 1, {"message.timestamp.type": "LogAppendTime"})
    peer.ask("log-append time", "Produce", **producing(stamped, batch(THREE)))
    peer.ask("log-append time as stored", "Fetch", **fetching(peer, stamped))
    peer.ask("by log-append time", "ListOffsets", **looking_up(stamped, THEN + 1))
    ahead = batch(base_timestamp=THEN + 2 * 86_400_000)
    peer.ask("a day ahead", "Produce", **producing(topic, ahead))
    claimed = batch(attributes=batches.LOG_APPEND_TIME)
    peer.ask("a producer's log-append time", "Produce", **producing(peer.topic("other"), claimed))


def fetch(peer: Peer) -> None:
    topic = peer.topic("log", 2)
    peer.ask("empty", "Fetch", **fetching(peer, topic))
    for _ in range(2):
        peer.call("Produce", **producing(topic, batch(THREE), batch(THREE)))
    small = {"partition_max_bytes": 10}
    for step, request in {
        "everything": fetching(peer, topic, {}, {"partition": 1}),
        "from inside a batch": fetching(peer, topic, {"fetch_offset": 4}),
        "at the end": fetching(peer, topic, {"fetch_offset": 6}, max_wait_ms=10, min_bytes=1),
        "past the end": fetching(peer, topic, {"fetch_offset": 7}, {"partition": 1}),
        "a negative offset": fetching(peer, topic, {"fetch_offset": -1}),
        "committed": fetching(peer, topic, isolation_level=1),
        "room for one batch": fetching(
            peer, topic, {"partition_max_bytes": len(batch(THREE)) + 20}
        ),
        "small partition limits": fetching(peer, topic, small, small | {"partition": 1}),
        "no such partition": fetching(peer, topic, {"partition": 2}),
        "no such topic": fetching(peer, peer.name("missing")),
        "the leader's epoch": fetching(peer, topic, {"current_leader_epoch": 0}),
        "a later epoch": fetching(peer, topic, {"current_leader_epoch": 1}),
        "an unknown session": fetching(peer, topic, session_id=77, session_epoch=3),
        "nothing": {},
        "a small limit": fetching(peer, topic, {}, {"partition": 1}, max_bytes=10),
    }.items():
        peer.ask(step, "Fetch", **request)
    answer = peer.ask("a new session", "Fetch", **fetching(peer, topic, session_epoch=0))
    answer["session_id"] = bool(answer.get("session_id"))

    waiting = fetching(peer, topic, {"fetch_offset": 6}, max_wait_ms=60_000, min_bytes=1)
    woken = peer.begin("woken by a record", "Fetch", **waiting)
    fill(peer, topic, batch())
    # Kafka may read these before the record that it then returns.
    [partition] = woken()["responses"][0]["partitions"]
    del partition["high_watermark"], partition["last_stable_offset"]

    for step, (name, asked) in {
        "the end of the epoch": (topic, {"leader_epoch": 0}),
        "the end of a later epoch": (topic, {"leader_epoch": 3}),
        "the end of no epoch": (topic, {"leader_epoch": -1}),
        "an epoch from a later leader": (topic, {"current_leader_epoch": 1}),
        "an epoch of no partition": (topic, {"partition": 2}),
        "an epoch of no topic": (peer.name("missing"), {}),
    }.items():
        topics = [{"topic": name, "partitions": [asked]}]
        peer.ask(step, "OffsetForLeaderEpoch", replica_id=-1, topics=topics)


def delete_records(peer: Peer) -> None:
    def delete(step: str, name: str, offset: int, partition: int = 0) -> None:
        topics = [{"name": name, "partitions": [{"partition_index": partition, "offset": offset}]}]
        peer.ask(step, "DeleteRecords", topics=topics, timeout_ms=10_000)

    topic = peer.topic("log")
    fill(peer, topic, batch(THREE), batch(THREE))
    delete("into a batch", topic, 4)
    peer.ask("the new start", "ListOffsets", **looking_up(topic, EARLIEST))
    peer.ask("a deleted time", "ListOffsets", **looking_up(topic, THEN))
    peer.ask("a deleted offset", "Fetch", **fetching(peer, topic, {"fetch_offset": 3}))
    peer.ask("the first that is left", "Fetch", **fetching(peer, topic, {"fetch_offset": 4}))
    delete("backwards", topic, 1)
    delete("past the end", topic, 7)
    delete("a negative offset", topic, -2)
    delete("everything", topic, -1)
    peer.ask("the next record", "Produce", **producing(topic, batch()))
    delete("no such partition", topic, 0, partition=1)
    delete("no such topic", peer.name("missing"), 0)
    delete("compacted", peer.topic("compacted", 1, {"cleanup.policy": "compact"}), 0)


SCRIPTS = [produce, produce_faults, timestamps, fetch, delete_records]
