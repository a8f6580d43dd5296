//! The rules for retained messages that the versions share.

use super::*;

fn retained(payload: &str, qos: Qos) -> Publish<'_> {
    Publish { retain: true, ..message("t", payload, qos) }
}

/// What a new subscription to `t` is sent.
fn stored(world: &mut World, version: Version) -> Vec<(&'static str, Qos)> {
    let mut client = Mqtt::speaking(world, version, 1, "late");
    client.subscribe(world, "t", ExactlyOnce);
    let messages = client.take_all(world);
    assert!(messages.iter().all(|message| message.retain));
    payloads(&messages).into_iter().zip(messages.iter().map(|message| message.qos)).collect()
}

#[test]
fn a_retained_message_of_any_qos_replaces_the_last_and_a_plain_one_does_not() {
    in_each_version(|world, version| {
        let mut publisher = Mqtt::speaking(world, version, 2, "p");
        publisher.hand_over(world, message("t", "plain", AtLeastOnce));
        assert_eq!(stored(world, version), []);
        for (payload, qos) in [("one", AtLeastOnce), ("two", ExactlyOnce), ("zero", AtMostOnce)] {
            publisher.hand_over(world, retained(payload, qos));
            publisher.hand_over(world, message("t", "plain", qos));
            publisher.hand_over(world, message("t", "", qos));
            assert_eq!(stored(world, version), [(payload, qos)]);
        }
    });
}

#[test]
fn an_empty_retained_message_is_delivered_and_leaves_nothing_stored() {
    in_each_version(|world, version| {
        let mut publisher = Mqtt::speaking(world, version, 2, "p");
        let mut watcher = watcher(world, "t");
        for qos in LEVELS {
            publisher.hand_over(world, retained("x", AtLeastOnce));
            publisher.hand_over(world, retained("", qos));
            assert_eq!(received(world, &mut watcher), ["x", ""]);
            assert_eq!(stored(world, version), []);
        }
    });
}

#[test]
fn the_retain_flag_marks_what_each_subscribe_brings_and_no_live_message() {
    in_each_version(|world, version| {
        let mut client = Mqtt::speaking(world, version, 1, "s");
        client.subscribe(world, "t", ExactlyOnce);
        Mqtt::speaking(world, version, 2, "p").hand_over(world, retained("x", AtLeastOnce));
        let [live] = client.take_all(world)[..] else { panic!("not one copy") };
        assert!(!live.retain);
        for qos in LEVELS {
            client.subscribe(world, "t", qos);
            let [again] = client.take_all(world)[..] else { panic!("not one copy") };
            assert_eq!((again.retain, again.qos), (true, qos.min(AtLeastOnce)));
        }
    });
}

#[test]
fn retain_as_published_passes_the_flag_on_either_way() {
    let world = &mut three_cores();
    let (mut client, mut publisher) = (Mqtt::on(world, 1, "s"), Mqtt::on(world, 2, "p"));
    let options = SubscribeOptions { retain_as_published: true, ..options(AtMostOnce) };
    client.send_subscribe(world, "t", options, Properties::EMPTY);
    client.suback(world);
    for retain in [true, false] {
        publisher.hand_over(world, Publish { retain, ..message("t", "x", AtLeastOnce) });
        assert_eq!(client.message(world).retain, retain);
    }
}

#[test]
fn a_retained_message_outlasts_its_publishers_session() {
    in_each_version(|world, version| {
        let mut publisher = Mqtt::accepted(world, lasting(version, "p", 60), false);
        publisher.hand_over(world, retained("x", AtLeastOnce));
        publisher.disconnect(world);
        Mqtt::accepted(world, Connect::new(version, "p"), false).disconnect(world);
        assert_eq!(stored(world, version), [("x", AtLeastOnce)]);
    });
}
