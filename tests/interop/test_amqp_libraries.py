"""The same scenarios on each AMQP 1.0 library, which keeps one connection for all of them."""

from contextlib import closing

import pytest

from clients.party import LIBRARIES, Party, Received


@pytest.fixture(scope="module", params=LIBRARIES)
def party(request, shared_broker):
    with closing(Party(request.param, shared_broker.amqp)) as party:
        yield party


@pytest.fixture
def queue(shared_broker, name):
    shared_broker.command("queue", "create", f"{name}.dead")
    shared_broker.command("queue", "create", name, "--dead-letter", f"{name}.dead")
    return f"/queues/{name}"


def test_a_subscription_gets_what_matches_its_filter(party, name):
    link, _ = party.attach(f"/topics/{name}/+/heat")
    for number, topic in enumerate(["a/heat", "a/light", "b/heat"]):
        assert party.send(f"/topics/{name}/{topic}", "21 °C", number)
    assert [party.receive(link) for _ in range(2)] == [Received("21 °C", 0), Received("21 °C", 2)]


def test_each_outcome_has_its_effect_on_a_queue(party, queue):
    link, _ = party.attach(queue)
    assert party.send(queue, "job")
    outcomes = ["release", "fail", "fail", "reject"]
    assert [party.receive(link, outcome).count for outcome in outcomes] == [0, 0, 1, 2]
    assert party.receive(party.attach(f"{queue}.dead")[0]).body == "job"

    for body in ["done", "abandoned"]:
        assert party.send(queue, body)
    assert party.receive(link).body == "done"
    assert party.receive(link, "keep").body == "abandoned"
    party.detach(link)
    assert party.receive(party.attach(queue)[0]).body == "abandoned"


def test_a_stream_is_read_from_a_start_point_and_a_group_goes_on(party, shared_broker, name):
    shared_broker.create_stream(name, f"{name}/#")
    stream = f"/streams/{name}"
    for number in range(3):
        assert party.send(stream, "reading", number)
    links = [party.attach(stream, start)[0] for start in ["first", "1", "last", None]]
    assert party.send(stream, "reading", 3)
    assert [party.receive(link) for link in links] == [
        Received("reading", number, offset=number) for number in range(4)
    ]

    for expected in [[0, 1], [1, 2]]:
        link, _ = party.attach(f"{stream}/groups/{name}", "first")
        assert [party.receive(link, outcome).offset for outcome in ["accept", "keep"]] == expected
        party.detach(link)


def test_a_reply_comes_back_on_a_dynamic_queue(party, queue):
    replies, address = party.attach(None)
    assert party.send(queue, "ping", reply_to=address, correlation="call-1")
    request = party.receive(party.attach(queue)[0])
    assert party.send(request.reply_to, "pong", correlation=request.correlation)
    assert party.receive(replies) == Received("pong", 0, correlation="call-1")


def test_a_message_of_many_frames_passes_through_a_queue(party, queue):
    body = "".join(f"{number:09} " for number in range(300_000))
    assert party.send(queue, body)
    is_unchanged = party.receive(party.attach(queue)[0]).body == body
    assert is_unchanged


def test_a_message_that_a_stream_refuses_is_rejected(party, shared_broker, name):
    shared_broker.command("stream", "create", name, "--config", "max.message.bytes=1000")
    assert not party.send(f"/topics/{name}", "x" * 1000)
    assert party.send(f"/topics/{name}", "x")
