"""Scripts of idempotent and transactional producers."""

from typing import Any

from differential.batches import TRANSACTIONAL, Record, batch
from differential.codec import Fields
from differential.peer import Peer
from differential.records import LATEST, fetching, fill, looking_up, producing

TWO = [Record()] * 2


def initialise(peer: Peer, step: str, name: str | None, **fields: Any) -> Fields:
    """Returns the producer's id and epoch."""
    request = {"transactional_id": name, "transaction_timeout_ms": 60_000} | fields
    answer = peer.ask(step, "InitProducerId", **request)
    if answer["producer_id"] >= 0:
        peer.aliases.setdefault(answer["producer_id"], f"producer of {step!r}")
    return {key: answer[key] for key in ("producer_id", "producer_epoch")}


class Transactor:
    """The fields of a call replace the producer's own."""

    def __init__(self, peer: Peer, step: str, name: str) -> None:
        self._peer = peer
        self.name = peer.name(name)
        self.producer = initialise(peer, step, self.name)
        self.identity = {"transactional_id": self.name} | self.producer

    def add(self, step: str, topic: str, *partitions: int, **fields: Any) -> None:
        request = self.identity | fields | {"topics": [{"name": topic, "partitions": partitions}]}
        old_names = {f"v3_and_below_{key}": value for key, value in request.items()}
        self._peer.ask(step, "AddPartitionsToTxn", **old_names)

    def produce(self, step: str, topic: str, sequence: int) -> None:
        records = batch(TWO, attributes=TRANSACTIONAL, base_sequence=sequence, **self.producer)
        self._peer.ask(step, "Produce", **producing(topic, records, transactional_id=self.name))

    def end(self, step: str, committed: bool, **fields: Any) -> None:
        self._peer.ask(step, "EndTxn", committed=committed, **self.identity | fields)
        self._peer.until(
            lambda: self._peer.call("DescribeTransactions", transactional_ids=[self.name]),
            lambda answer: "Prepare" not in answer["transaction_states"][0]["transaction_state"],
        )

    def describe(self, step: str) -> None:
        self._peer.ask(step, "DescribeTransactions", transactional_ids=[self.name])


def describe_producers(peer: Peer, step: str, topic: str, *partitions: int) -> None:
    peer.ask(step, "DescribeProducers", topics=[{"name": topic, "partition_indexes": partitions}])


def idempotence(peer: Peer) -> None:
    topic = peer.topic("log")
    producer = initialise(peer, "a producer", None)

    def send(step: str, sequence: int, records: list[Record] = TWO, **fields: int) -> None:
        sent = batch(records, None, base_sequence=sequence, **producer | fields)
        peer.ask(step, "Produce", **producing(topic, sent))

    for sequence in range(0, 14, 2):
        send(f"sequence {sequence}", sequence)
    send("the last again", 12)
    send("the fifth last again", 4)
    send("the sixth last again", 2)
    send("a part of the last again", 12, [Record()])
    send("a gap", 15)
    send("a new epoch that does not start at 0", 14, producer_epoch=1)
    send("a new epoch", 0, producer_epoch=1)
    send("the old epoch", 14)
    stranger = initialise(peer, "a second producer", None)
    send("a first batch that does not start at 0", 5, **stranger)
    describe_producers(peer, "the producers", topic, 0, 1)
    describe_producers(peer, "the producers of no topic", peer.name("missing"), 0)
    initialise(peer, "a producer that starts over", None, **producer)


def commit_and_abort(peer: Peer) -> None:
    topic = peer.topic("log", 2)

    def look(when: str) -> None:
        for level, name in enumerate(("uncommitted", "committed")):
            both = fetching(peer, topic, {}, {"partition": 1}, isolation_level=level)
            peer.ask(f"{name} records {when}", "Fetch", **both)
            peer.ask(f"{name} end {when}", "ListOffsets", **looking_up(topic, LATEST, level))
        describe_producers(peer, f"producers {when}", topic, 0, 1)
        listing = ("ListTransactions", "transaction_states", "transactional_id")
        peer.ask_for_own(f"transactions {when}", *listing)
        peer.ask_for_own(f"open ones {when}", *listing, state_filters=["Ongoing", "Dormant"])
        ids = [one.producer["producer_id"]]
        peer.ask_for_own(f"one's {when}", *listing, producer_id_filters=ids)

    one, two = Transactor(peer, "one", "one"), Transactor(peer, "two", "two")
    one.describe("new")
    fill(peer, topic, batch())
    one.add("one adds", topic, 0, 1)
    one.add("one adds again", topic, 0)
    two.add("two adds", topic, 0)
    one.produce("one produces", topic, 0)
    two.produce("two produces", topic, 0)
    one.produce("one produces more", topic, 2)
    one.describe("open")
    look("while both are open")
    one.end("one aborts", committed=False)
    one.end("one aborts again", committed=False)
    one.end("one commits what it aborted", committed=True)
    one.describe("aborted")
    look("after the abort")
    two.end("two commits", committed=True)
    two.end("two commits again", committed=True)
    two.end("two aborts what it committed", committed=False)
    two.describe("committed")
    look("after the commit")
    later = fetching(peer, topic, {"fetch_offset": 8}, isolation_level=1)
    peer.ask("from past the abort", "Fetch", **later)


def fencing(peer: Peer) -> None:
    topic = peer.topic("log")
    old = Transactor(peer, "the first", "job")
    old.add("it adds", topic, 0)
    old.produce("it produces", topic, 0)
    new = Transactor(peer, "its successor", "job")
    new.describe("taken over")
    old.produce("the fenced one produces", topic, 2)
    old.add("the fenced one adds", topic, 0)
    peer.ask("the fenced one adds offsets", "AddOffsetsToTxn", group_id="g", **old.identity)
    old.end("the fenced one commits", committed=True)
    peer.ask("what is left", "Fetch", **fetching(peer, topic, isolation_level=1))
    if peer.version("InitProducerId") >= 3:
        initialise(peer, "the fenced one starts over", old.name, **old.producer)
        initialise(peer, "the successor starts over", new.name, **new.producer)
        initialise(peer, "and asks that again", new.name, **new.producer)
        initialise(
            peer, "an id without an epoch", new.name, producer_id=new.producer["producer_id"]
        )


def transaction_faults(peer: Peer) -> None:
    topic = peer.topic("log")
    initialise(peer, "an empty id", "")
    initialise(peer, "no timeout", peer.name("x"), transaction_timeout_ms=0)
    initialise(peer, "too long a timeout", peer.name("x"), transaction_timeout_ms=900_001)
    peer.ask("describe no transaction", "DescribeTransactions", transactional_ids=["missing"])
    job = Transactor(peer, "a producer", "job")
    job.end("commit nothing", committed=True)
    job.end("abort nothing", committed=False)
    job.produce("produce before adding", topic, 0)
    job.add("add no such partition", topic, 0, 1)
    job.add("add no such topic", peer.name("missing"), 0)
    job.describe("nothing was added")
    wrong: dict[str, Fields] = {
        "an unknown id": {"transactional_id": "missing"},
        "another producer": {"producer_id": 1 << 40},
        "a later epoch": {"producer_epoch": 9},
    }
    job.add("add", topic, 0)
    for step, fields in wrong.items():
        job.add(f"add with {step}", topic, 0, **fields)
        job.end(f"commit with {step}", committed=True, **fields)
        peer.ask(f"offsets with {step}", "AddOffsetsToTxn", group_id="g", **job.identity | fields)
    job.produce("produce", topic, 0)
    plain = batch(TWO, base_sequence=2, **job.producer)
    peer.ask("produce outside the open transaction", "Produce", **producing(topic, plain))
    job.end("commit", committed=True)
    job.produce("produce after the end", topic, 2)
    job.add("add for the next", topic, 0)
    nameless = batch(TWO, attributes=TRANSACTIONAL, base_sequence=2, **job.producer)
    peer.ask("produce without the id", "Produce", **producing(topic, nameless))


SCRIPTS = [idempotence, commit_and_abort, fencing, transaction_faults]
