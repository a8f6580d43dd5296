"""What JMS programs use, with Qpid JMS. The scenarios are in `java/src/QpidJms.java`."""

import json
from contextlib import closing

import pytest

from clients.java import java_command
from clients.process import Process


@pytest.fixture(scope="module")
def seen_in(shared_broker):
    with closing(Process([*java_command("QpidJms"), shared_broker.amqp])) as program:

        def run(scenario):
            program.write_line(scenario)
            return json.loads(program.read_line())

        yield run
        program.finish()


def test_a_queue_is_created_by_its_first_use_and_keeps_order_and_message_types(seen_in):
    assert seen_in("queue") == ["a", True, "b", 7]


def test_an_unacknowledged_message_comes_again_with_its_count(seen_in):
    assert seen_in("redelivery") == ["a", False, 1, "a", True, 2]


def test_a_browser_sees_what_it_selects_and_removes_nothing(seen_in):
    assert seen_in("browser") == ["a", "bb", "c", "bb", "a"]


def test_a_selector_picks_from_a_topic_and_leaves_the_rest_of_a_queue(seen_in):
    assert seen_in("selectors") == ["bb", "ddd", "c", "e"]


def test_a_durable_subscription_collects_until_it_is_unsubscribed(seen_in):
    assert seen_in("durableSubscription") == ["while away", "anew"]


def test_a_shared_subscription_gives_each_message_to_one_member(seen_in):
    assert seen_in("sharedSubscription") == ["a", "b", "c", "d", "a"]


def test_a_reply_comes_back_on_a_temporary_queue_or_topic(seen_in):
    assert seen_in("temporaryDestinations") == ["ping", "pong", True] * 2


def test_a_transacted_session_is_refused_and_the_connection_goes_on(seen_in):
    refusal, after = seen_in("transaction")
    assert "amqp:not-implemented" in refusal
    assert after == "still works"
