"""Scripts of classic groups, and of offsets."""

import struct
from typing import Any

from differential.codec import Fields
from differential.peer import Peer, errors
from differential.transactions import Transactor


def subscription(topic: str) -> bytes:
    """Version 0 of the consumer protocol's, with no user data."""
    return struct.pack(">hih", 0, 1, len(topic)) + topic.encode() + struct.pack(">i", -1)


def offsets(topic: str, offset: int, **fields: Any) -> list[Fields]:
    return [{"name": topic, "partitions": [{"committed_offset": offset} | fields]}]


class Group:
    def __init__(self, peer: Peer, name: str = "group") -> None:
        self._peer = peer
        self.id = peer.name(name)
        self.protocol: Fields = {"protocol_type": "connect", "protocol_name": "first"}
        """What the group last chose."""

    def ask(self, step: str, api: str, **fields: Any) -> Fields:
        return self._peer.ask(step, api, **{"group_id": self.id} | fields)

    def joining(self, member: str = "", **fields: Any) -> Fields:
        protocols = [{"name": "first", "metadata": b"1"}, {"name": "second", "metadata": b"2"}]
        timeouts = {"session_timeout_ms": 30_000, "rebalance_timeout_ms": 30_000}
        kind = {"protocol_type": "connect", "protocols": protocols}
        return {"group_id": self.id, "member_id": member} | timeouts | kind | fields

    def introduce(self, who: str, **fields: Any) -> str:
        """The member id to join with, which from version 4 takes a request of its own."""
        if self._peer.version("JoinGroup") < 4 or "group_instance_id" in fields:
            return ""
        answer = self._peer.ask(f"{who} gets an id", "JoinGroup", **self.joining(**fields))
        return self.named(who, answer)

    def named(self, who: str, joined: Fields) -> str:
        member: str = joined["member_id"]
        assert member, joined
        self._peer.aliases[member] = who
        if not joined["error_code"]:
            self.protocol = {key: joined.get(key) for key in self.protocol}
        return member

    def join(self, who: str, **fields: Any) -> str:
        request = self.joining(self.introduce(who, **fields), **fields)
        return self.named(who, self._peer.ask(f"{who} joins", "JoinGroup", **request))

    def sync(self, step: str, member: str, generation: int, *given: str, **fields: Any) -> None:
        shares = [{"member_id": each, "assignment": bytes([n])} for n, each in enumerate(given)]
        place = {"member_id": member, "generation_id": generation, "assignments": shares}
        self.ask(step, "SyncGroup", **place | self.protocol | fields)

    def beat(self, step: str, member: str, generation: int, **fields: Any) -> None:
        self.ask(step, "Heartbeat", member_id=member, generation_id=generation, **fields)

    def leave(self, step: str, member: str, instance: str | None = None, **fields: Any) -> None:
        members = [{"member_id": member, "group_instance_id": instance}]
        self.ask(step, "LeaveGroup", member_id=member, members=members, **fields)

    def commit(
        self, step: str, topics: list[Fields], member: str = "", epoch: int = -1, **fields: Any
    ) -> None:
        place = {"member_id": member, "generation_id_or_member_epoch": epoch}
        self.ask(step, "OffsetCommit", topics=topics, **place | fields)

    def fetch(self, step: str, topic: str | None, stable: bool = False, **fields: Any) -> None:
        if topic is None and self._peer.version("OffsetFetch") < 2:
            return
        topics = topic and [{"name": topic, "partition_indexes": [0, 1]}]
        groups = [{"group_id": self.id, "topics": topics} | fields]
        self.ask(step, "OffsetFetch", topics=topics, groups=groups, require_stable=stable)

    def describe(self, step: str) -> None:
        self._peer.ask(step, "DescribeGroups", groups=[self.id])
        self._peer.ask_for_own(f"{step}, listed", "ListGroups", "groups", "group_id")

    def delete(self, step: str) -> None:
        self._peer.ask(step, "DeleteGroups", groups_names=[self.id])

    def delete_offset(self, step: str, topic: str, partition: int = 0) -> None:
        topics = [{"name": topic, "partitions": [{"partition_index": partition}]}]
        self.ask(step, "OffsetDelete", topics=topics)


def rebalance(peer: Peer) -> None:
    topic, group = peer.topic("log"), Group(peer)
    a = group.join("a")
    group.describe("awaiting the assignment")
    group.beat("a heartbeat before the sync", a, 1)
    group.commit("a commit before the sync", offsets(topic, 1), a, 1)
    group.sync("a syncs", a, 1, a)
    group.sync("a syncs again", a, 1)
    group.beat("a heartbeat", a, 1)
    group.describe("stable")
    peer.ask("the new protocol's description", "ConsumerGroupDescribe", group_ids=[group.id])
    filters: dict[str, Fields] = {
        "stable ones": {"states_filter": ["stable"]},
        "empty ones": {"states_filter": ["Empty"]},
        "classic ones": {"types_filter": ["Classic"]},
        "new ones": {"types_filter": ["consumer"]},
    }
    for step, fields in filters.items():
        peer.ask_for_own(step, "ListGroups", "groups", "group_id", **fields)

    only_second = {"protocols": [{"name": "second", "metadata": b"b"}]}
    joined = peer.begin(
        "b joins", "JoinGroup", **group.joining(group.introduce("b"), **only_second)
    )
    peer.until(
        lambda: peer.call("Heartbeat", group_id=group.id, member_id=a, generation_id=1), errors
    )
    group.beat("a hears of it", a, 1)
    group.sync("a sync in the rebalance", a, 1)
    group.commit("a commit in the rebalance", offsets(topic, 2), a, 1)
    peer.ask("a joins again", "JoinGroup", **group.joining(a))
    b = group.named("b", joined())
    place = {"group_id": group.id, "member_id": b, "generation_id": 2}
    synced = peer.begin("b syncs", "SyncGroup", **place | group.protocol)
    group.sync("a assigns", a, 2, a, b)
    synced()
    peer.ask("b joins again, unchanged", "JoinGroup", **group.joining(b, **only_second))
    group.describe("with two")
    group.beat("an old generation's heartbeat", a, 1)
    group.commit("an old generation's commit", offsets(topic, 3), a, 1)
    group.commit("an outsider's commit", offsets(topic, 3))
    group.delete("delete it in use")
    group.delete_offset("delete an offset in use", topic)

    group.leave("the leader leaves", a)
    group.beat("b hears of it", b, 2)
    peer.ask("b leads", "JoinGroup", **group.joining(b, **only_second))
    group.sync("b assigns nothing", b, 3)
    group.leave("b leaves", b)
    group.describe("empty")
    group.fetch("its offsets", topic)
    group.delete("delete it")
    group.describe("deleted")
    group.fetch("its offsets are gone", topic)


def group_faults(peer: Peer) -> None:
    topic, group = peer.topic("log"), Group(peer)

    def as_a_stranger(when: str) -> None:
        peer.ask(f"a stranger joins {when}", "JoinGroup", **group.joining("stranger"))
        group.sync(f"a stranger syncs {when}", "stranger", 1)
        group.beat(f"a stranger's heartbeat {when}", "stranger", 1)
        group.leave(f"a stranger leaves {when}", "stranger")
        group.commit(f"a stranger commits {when}", offsets(topic, 1), "stranger", 1)

    as_a_stranger("with no group")
    group.delete("delete no group")
    group.delete_offset("delete an offset of no group", topic)
    a = group.join("a")
    group.sync("a syncs", a, 1, a)
    as_a_stranger("with a group")
    faults: dict[str, Fields] = {
        "no group id": {"group_id": ""},
        "a short session": {"session_timeout_ms": 5999},
        "a long session": {"session_timeout_ms": 1_800_001},
        "another type": {"protocol_type": "other"},
        "no type": {"protocol_type": ""},
        "no protocols": {"protocols": []},
        "no common protocol": {"protocols": [{"name": "third"}]},
    }
    for step, fields in faults.items():
        peer.ask(f"join with {step}", "JoinGroup", **group.joining(**fields))
    group.sync("sync a later generation", a, 2)
    group.sync("sync another protocol", a, 1, protocol_name="second")
    group.sync("sync no protocol", a, 1, protocol_name=None)
    group.sync("sync with no group id", a, 1, group_id="")
    group.beat("a heartbeat with no group id", a, 1, group_id="")
    group.leave("leave with no group id", a, group_id="")
    group.beat("a is undisturbed", a, 1)


def static_members(peer: Peer) -> None:
    group = Group(peer)
    if peer.version("JoinGroup") < 5 or peer.version("Heartbeat") < 3:
        return
    static = {"group_instance_id": "one"}
    old = group.join("the first", **static)
    group.sync("it syncs", old, 1, old, **static)
    new = group.join("its successor", **static)
    group.sync("the successor syncs", new, 1, **static)
    group.beat("the successor's heartbeat", new, 1, **static)
    group.beat("the fenced one's heartbeat", old, 1, **static)
    group.sync("the fenced one syncs", old, 1, **static)
    group.commit("the fenced one commits", offsets(peer.topic("log"), 1), old, 1, **static)
    peer.ask("the fenced one joins", "JoinGroup", **group.joining(old, **static))
    group.leave("the fenced one leaves", old, "one")
    group.describe("taken over")
    group.leave("remove an unknown instance", "", "two")
    group.leave("remove the instance", "", "one")
    group.describe("empty")


def committed_offsets(peer: Peer) -> None:
    topic, other, group = peer.topic("log", 2), peer.topic("other"), Group(peer)
    group.fetch("of no group", topic)
    group.fetch("all of no group", None)
    for step, topics in {
        "commit": offsets(topic, 5, committed_metadata="note", committed_leader_epoch=0),
        "null metadata": offsets(topic, 6, partition_index=1, committed_metadata=None),
        "a negative offset": offsets(other, -5),
        "long metadata": offsets(topic, 7, committed_metadata="x" * 4097),
        "no such partition": offsets(topic, 7, partition_index=2),
        "no such topic": offsets(peer.name("missing"), 7) + offsets(other, 8),
    }.items():
        group.commit(step, topics)
    group.fetch("fetch", topic)
    group.fetch("fetch all", None)
    group.fetch("fetch of no topic", peer.name("missing"))
    group.describe("a group of offsets alone")
    group.delete_offset("delete one", topic, 1)
    group.delete_offset("delete one of no partition", topic, 2)
    group.delete_offset("delete one of no topic", peer.name("missing"))
    group.fetch("what is left", None)

    reading = [{"name": "range", "metadata": subscription(topic)}]
    member = group.join("a", protocol_type="consumer", protocols=reading)
    # The metadata holds the topic's name, which differs between the brokers.
    del peer.answers["a joins"]["members"][0]["metadata"]
    group.sync("a syncs", member, 1, member)
    group.delete_offset("delete one that is being read", topic)
    group.delete_offset("delete one that is not", other)
    peer.call("DeleteTopics", topics=[{"name": topic}], timeout_ms=10_000)
    peer.settle()
    peer.topic("log", 2)
    group.fetch("of a topic that was made again", topic)


def offsets_in_transactions(peer: Peer) -> None:
    topic, group = peer.topic("log", 2), Group(peer)
    job = Transactor(peer, "a producer", "job")

    def send(step: str, offset: int, **fields: Any) -> None:
        group.ask(
            step, "TxnOffsetCommit", **job.identity | {"topics": offsets(topic, offset)} | fields
        )

    send("send before adding", 1)
    for end, offset, committed in (("commit", 5, True), ("abort", 9, False)):
        group.ask(f"add, to {end}", "AddOffsetsToTxn", **job.identity)
        send(f"send, to {end}", offset)
        group.fetch(f"before the {end}", topic)
        group.fetch(f"stable, before the {end}", topic, stable=True)
        group.fetch(f"all that are stable, before the {end}", None, stable=True)
        job.end(end, committed)
        group.fetch(f"after the {end}", topic, stable=True)

    member = group.join("a")
    group.sync("a syncs", member, 1, member)
    group.ask("add, with a member", "AddOffsetsToTxn", **job.identity)
    send("as the member", 10, member_id=member, generation_id_or_member_epoch=1)
    send("as another generation", 11, member_id=member, generation_id_or_member_epoch=2)
    send("as a stranger", 12, member_id="stranger", generation_id_or_member_epoch=1)
    send("as nobody", 13)
    send("for no topic", 14, topics=offsets(peer.name("missing"), 14))
    send("as another producer", 15, producer_id=1 << 40)
    group.commit("a plain commit overtakes them", offsets(topic, 20), member, 1)
    job.end("commit what was overtaken", committed=True)
    group.fetch("the later one holds", topic, stable=True)
    group.ask("add, to be fenced", "AddOffsetsToTxn", **job.identity)
    send("send, to be fenced", 30)
    Transactor(peer, "its successor", "job")
    send("send when fenced", 31)
    group.fetch("after the fencing", topic, stable=True)


SCRIPTS = [rebalance, group_faults, static_members, committed_offsets, offsets_in_transactions]
