"""Scripts of the group protocol in which the broker assigns (KIP-848)."""

from typing import Any

from differential.codec import Fields
from differential.groups import Group, offsets
from differential.peer import Peer, values

JOIN, LEAVE, LEAVE_FOR_NOW = 0, -1, -2


class Member:
    """The fields of a call replace the member's own."""

    def __init__(self, peer: Peer, group: Group, name: str) -> None:
        self._peer = peer
        self._group = group
        self.id = name
        self.epoch = JOIN

    def beat(self, step: str, **fields: Any) -> Fields:
        request = {"member_id": self.id, "member_epoch": self.epoch} | fields
        answer = self._group.ask(step, "ConsumerGroupHeartbeat", **request)
        if not answer["error_code"]:
            self.epoch = answer["member_epoch"]
        return answer

    def join(self, step: str, topic: str, **fields: Any) -> Fields:
        first = {"member_epoch": JOIN, "rebalance_timeout_ms": 30_000, "topic_partitions": []}
        wish = {"subscribed_topic_names": [topic], "server_assignor": "range"}
        return self.beat(step, **first | wish | fields)

    def own(self, step: str, topic: str, *partitions: int, **fields: Any) -> None:
        owned = [{"topic_id": self._peer.topic_ids[topic], "partitions": partitions}]
        self.beat(step, topic_partitions=owned, **fields)


def describe(peer: Peer, step: str, group: Group) -> None:
    peer.ask(step, "ConsumerGroupDescribe", group_ids=[group.id])
    group.describe(f"{step}, the classic way")


def count_epochs_from(peer: Peer, first: int) -> None:
    """The brokers begin with different epochs, which would hide how they go on."""
    for answer in peer.answers.values():
        groups = answer.get("groups", [])
        members = [member for group in groups for member in group.get("members", [])]
        for entry in (answer, *groups, *members):
            for key in entry.keys() & {"group_epoch", "assignment_epoch", "member_epoch"}:
                entry[key] -= first - 1 if entry[key] > 0 else 0
    peer.note("the first epoch", {"epoch": first})


def reconciliation(peer: Peer) -> None:
    topic, group = peer.topic("log", 2), Group(peer)
    describe(peer, "no group", group)
    # The range assignor orders static members by their instance ids, and others as it likes.
    a, b = Member(peer, group, "a"), Member(peer, group, "b")
    a.join("a joins", topic, instance_id="1")
    a.own("a has both", topic, 0, 1)
    a.beat("nothing new")
    describe(peer, "stable", group)
    group.commit("a commits", offsets(topic, 1), a.id, a.epoch)

    first_epoch = a.epoch
    b.join("b joins", topic, instance_id="2", rack_id="rack")
    a.beat("a is told to give one up")
    b.beat("b waits")
    describe(peer, "reconciling", group)
    a.own("a has given it up", topic, 0)
    a.own("a missed that answer", topic, 0, member_epoch=first_epoch)
    b.beat("b gets it")
    b.own("b has it", topic, 1)
    describe(peer, "shared", group)

    lost = offsets(topic, 2, partition_index=1)
    group.commit("a commit of what was lost, in the old epoch", lost, a.id, first_epoch)
    group.commit(
        "a commit of what was kept, in the old epoch", offsets(topic, 1), a.id, first_epoch
    )
    group.commit("a commit in a later epoch", offsets(topic, 2), a.id, 99)
    group.commit("a stranger's commit", offsets(topic, 2), "stranger", a.epoch)
    group.commit("an outsider's commit", offsets(topic, 2))
    group.fetch("a member's fetch", topic, member_id=a.id, member_epoch=a.epoch)
    group.fetch("a fetch in the old epoch", topic, member_id=a.id, member_epoch=first_epoch)
    group.fetch("a stranger's fetch", topic, member_id="stranger", member_epoch=a.epoch)
    group.delete("delete it in use")
    group.delete_offset("delete an offset in use", topic)

    successor = Member(peer, group, "c")
    successor.join("an instance id in use", topic, instance_id="2")
    b.beat("b leaves for now", member_epoch=LEAVE_FOR_NOW, instance_id="2")
    successor.join("c takes its place", topic, instance_id="2", rack_id="rack")
    b.beat("b is fenced", member_epoch=successor.epoch, instance_id="2")
    successor.beat("c leaves", member_epoch=LEAVE)
    a.beat("a has both again")
    a.beat("a leaves", member_epoch=LEAVE)
    describe(peer, "empty", group)
    group.delete("delete it")
    count_epochs_from(peer, first_epoch)


def heartbeat_faults(peer: Peer) -> None:
    topic, group = peer.topic("log"), Group(peer)
    a = Member(peer, group, "a")
    a.beat("a heartbeat with no group", member_epoch=1)
    faults: dict[str, Fields] = {
        "no group id": {"group_id": ""},
        "no rebalance timeout": {"rebalance_timeout_ms": -1},
        "no subscription": {"subscribed_topic_names": None},
        "no list of partitions": {"topic_partitions": None},
        "partitions": {
            "topic_partitions": [{"topic_id": peer.topic_ids[topic], "partitions": [0]}]
        },
        "an unknown assignor": {"server_assignor": "lottery"},
        "an empty instance id": {"instance_id": ""},
        "an empty rack": {"rack_id": ""},
        "an epoch of -3": {"member_epoch": -3},
    }
    if peer.version("ConsumerGroupHeartbeat") >= 1:
        faults["no member id"] = {"member_id": ""}
        faults["a bad pattern"] = {"subscribed_topic_regex": "("}
    for step, fields in faults.items():
        a.join(f"join with {step}", topic, **fields)
    a.join("a joins", topic, server_assignor=None)
    a.beat("a later epoch", member_epoch=99)
    a.beat("a stranger", member_id="stranger")
    a.beat("a stranger leaves", member_id="stranger", member_epoch=LEAVE)
    a.beat("leave for now without an instance id", member_epoch=LEAVE_FOR_NOW)
    a.join("a joins again", topic, server_assignor=None)
    describe(peer, "the default assignor", group)
    peer.ask("a classic member of another type", "JoinGroup", **group.joining())
    peer.ask("describe no group id", "ConsumerGroupDescribe", group_ids=[""])

    classic = Group(peer, "classic")
    member = classic.join("a worker")
    classic.sync("it syncs", member, 1, member)
    Member(peer, classic, "b").join("join a classic group of another type", topic)
    count_epochs_from(peer, a.epoch)


def patterns(peer: Peer) -> None:
    if peer.version("ConsumerGroupHeartbeat") < 1:
        return
    wanted, group = peer.topic("log", 2), Group(peer)
    peer.topic("logs")
    a = Member(peer, group, "a")
    # Kafka resolves a pattern behind its answer, so only the outcome is compared.
    joining = {"rebalance_timeout_ms": 30_000, "topic_partitions": []}
    joining["subscribed_topic_regex"] = f"{wanted[:-1]}[gx]"

    def beat() -> Fields:
        place = {"group_id": group.id, "member_id": a.id, "member_epoch": a.epoch}
        answer = peer.call("ConsumerGroupHeartbeat", **place | (joining if a.epoch == JOIN else {}))
        a.epoch = answer["member_epoch"]
        return answer

    assigned = peer.until(beat, lambda answer: any(values(answer, "topic_id")))
    peer.note("the whole name must match", assigned["assignment"])


SCRIPTS = [reconciliation, heartbeat_faults, patterns]
