//! What the broker says of itself under `$SYS/`, and that nobody else can say it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value as Json;
use tercet::unstable::batch::{BatchBuilder, Offset};
use tercet::unstable::codec::kafka::ResponseError;
use tercet::unstable::codec::mqtt::*;

use super::*;
use crate::script::mqtt::Mqtt;
use crate::support::kafka::{Kafka, Record};

const MOMENT: Duration = Duration::from_millis(100);
const INTERVAL: Duration = Duration::from_secs(10);
const BRIDGE_STATE: &str = "$SYS/broker/connection/edge.cloud/state";

fn messages(world: &mut World, client: &mut Mqtt, wait: Duration) -> Vec<Publish<'static>> {
    world.run_for(wait);
    let message = |packet| match packet {
        Packet::Publish(publish) => publish,
        other => panic!("{other:?}"),
    };
    std::iter::from_fn(|| client.poll(world)).map(message).collect()
}

fn figures(messages: &[Publish<'static>]) -> BTreeMap<&'static str, &'static str> {
    let figure = |message: &Publish<'static>| {
        (&message.topic["$SYS/broker/".len()..], str::from_utf8(message.payload).unwrap())
    };
    messages.iter().map(figure).collect()
}

fn retained(world: &mut World, filter: &str) -> BTreeMap<&'static str, &'static str> {
    let mut client = Mqtt::on(world, 1, "monitor");
    client.subscribe(world, filter, AtMostOnce);
    let messages = messages(world, &mut client, MOMENT);
    assert!(messages.iter().all(|message| message.retain));
    figures(&messages)
}

fn client(world: &mut World, version: Version, id: &str) -> Mqtt {
    Mqtt::connect_with(world, Connect { keep_alive: 0, ..Connect::new(version, id) }).0
}

fn retain(world: &mut World, client: &mut Mqtt, topic: &str) -> ReasonCode {
    let (qos, packet_id) = (AtLeastOnce, PacketId::new(1));
    let message =
        Publish { qos, retain: true, topic, packet_id, payload: b"1", ..Default::default() };
    client.send(world, Packet::Publish(message));
    client.outcome(world)
}

#[test]
fn figures_are_summed_over_cores_and_are_there_for_a_new_subscriber() {
    let world = &mut three_cores();
    world.run_for(MOMENT);
    let mut clients = [0, 1, 2].map(|core| Mqtt::on(world, core, "c"));
    clients[1].subscribe(world, "t", AtMostOnce);
    clients[2].subscribe(world, "t", AtMostOnce);
    retain(world, &mut clients[0], "t");
    world.run_for(INTERVAL);
    let figures = retained(world, "$SYS/broker/#");
    for (name, value) in [
        ("version", concat!("tercet version ", env!("CARGO_PKG_VERSION"))),
        ("uptime", "10 seconds"),
        ("clients/connected", "3"),
        ("clients/disconnected", "0"),
        ("clients/total", "3"),
        ("clients/maximum", "3"),
        ("subscriptions/count", "2"),
        ("retained messages/count", "1"),
        ("publish/messages/received", "1"),
        ("publish/messages/sent", "2"),
        ("publish/messages/dropped", "0"),
        // Three CONNECTs, two SUBSCRIBEs and a PUBLISH; their answers, and two deliveries.
        ("messages/received", "6"),
        ("messages/sent", "8"),
        // 18 a minute, for a sixth of a minute: 18 × (1 − e^(−1/6)).
        ("load/connections/1min", "2.76"),
    ] {
        assert_eq!(figures[name], value, "{name}");
    }
    assert!(figures["bytes/received"] != "0" && figures["bytes/sent"] != "0");

    clients.iter().for_each(|client| world.network.close(client.wire));
    world.run_for(INTERVAL);
    let figures = retained(world, "$SYS/broker/clients/+");
    assert_eq!((figures["clients/connected"], figures["clients/maximum"]), ("1", "3"));
}

#[test]
fn only_figures_that_change_are_sent_again_and_none_reaches_the_disk() {
    let world = &mut three_cores();
    let mut monitor = Mqtt::on(world, 2, "m");
    monitor.subscribe(world, "$SYS/broker/#", AtMostOnce);
    messages(world, &mut monitor, 2 * INTERVAL + MOMENT);
    let contents = |world: &mut World| {
        world.disk.files().map(|(file, _)| world.disk.read(file).to_vec()).collect::<Vec<_>>()
    };
    let before = contents(world);
    let changed = figures(&messages(world, &mut monitor, INTERVAL));
    assert_eq!(changed["uptime"], "30 seconds");
    assert!(!changed.contains_key("version") && !changed.contains_key("clients/connected"));
    world.run_for(30 * INTERVAL);
    assert!(contents(world) == before, "an idle broker wrote to its disk");
}

#[test]
fn an_interval_of_zero_turns_the_figures_off() {
    let mut settings = world::settings(2);
    settings.sys_interval = Duration::ZERO;
    let world = &mut World::started(settings);
    world.run_for(2 * INTERVAL);
    assert_eq!(retained(world, "$SYS/broker/#"), BTreeMap::new());
}

#[test]
fn a_stream_collects_each_arrival_and_end_in_order_with_its_reason() {
    let world = &mut three_cores();
    world.create_stream("events", 1, &[("mq.filters", "$SYS/clients/mqtt/+")]).unwrap();
    client(world, Version::V5, "d");
    client(world, Version::V311, "d")
        .send(world, Packet::Disconnect(Disconnect::new(ReasonCode::Success)));
    world.run_for(MOMENT);
    let lost = client(world, Version::V5, "d");
    world.network.close(lost.wire);
    world.run_for(MOMENT);
    client(world, Version::V5, "d").send(world, Packet::PingResp);
    world.run_for(MOMENT);

    let records = world.records(("events", 0)).unwrap();
    let parse = |record: &Record| serde_json::from_str(record.value.as_ref().unwrap()).unwrap();
    let events: Vec<Json> = records.iter().map(parse).collect();
    assert_eq!(events.len(), 8);
    for (pair, reason) in events.chunks(2).zip(["taken_over", "goodbye", "closed", "error"]) {
        assert_eq!([&pair[0]["event"], &pair[1]["event"]], ["connected", "disconnected"]);
        assert_eq!((pair[0].get("reason"), &pair[1]["reason"]), (None, &reason.into()));
        for event in pair {
            assert_eq!([&event["client"], &event["protocol"]], ["d", "mqtt"]);
            assert!(event["peer"].as_str().unwrap().parse::<std::net::SocketAddr>().is_ok());
            assert!((0..1000).contains(&(world.now().wall.0 - event["time"].as_i64().unwrap())));
        }
    }
    assert!(world.status().iter().all(|core| core.counters.received == [0; 3]));
}

#[test]
fn any_client_id_of_any_protocol_makes_one_topic_level() {
    let world = &mut three_cores();
    let mut monitor = Mqtt::on(world, 0, "m");
    monitor.subscribe(world, "$SYS/clients/+/+", AtMostOnce);
    let long = "/".repeat(60_000);
    for (id, level) in
        [("a/+/#%", "a%2F%2B%2F%23%25"), ("é \n", "é%20%0A"), (&long, &"%2F".repeat(336))]
    {
        client(world, Version::V5, id);
        let message = monitor.message(world);
        assert_eq!(message.topic, format!("$SYS/clients/mqtt/{level}"));
        assert_eq!(serde_json::from_slice::<Json>(message.payload).unwrap()["client"], id);
    }
    world.create("made", 1, &[]).unwrap();
    let topics: Vec<_> =
        messages(world, &mut monitor, MOMENT).iter().map(|message| message.topic).collect();
    assert!(
        matches!(topics[..], [came, went] if came == went && came.starts_with("$SYS/clients/kafka/"))
    );
}

#[test]
fn an_mqtt_client_cannot_publish_under_sys_or_leave_a_will_there() {
    let world = &mut three_cores();
    let mut monitor = Mqtt::on(world, 0, "m");
    monitor.subscribe(world, "$SYS/broker/connection/#", AtMostOnce);
    monitor.subscribe(world, "$SYS", AtMostOnce);
    for topic in ["$SYS", "$SYS/broker/connection/a/b/state", "$SYS/broker/connection/a"] {
        for (version, told) in
            [(Version::V5, ReasonCode::NotAuthorized), (Version::V311, ReasonCode::Success)]
        {
            let will = Will {
                topic,
                payload: b"0",
                qos: AtLeastOnce,
                retain: true,
                properties: Properties::EMPTY,
            };
            let (mut client, _) = Mqtt::connect_with(
                world,
                Connect { will: Some(will), ..Connect::new(version, "c") },
            );
            assert_eq!(retain(world, &mut client, topic), told);
            client.expect_nothing(world);
            world.network.close(client.wire);
        }
    }
    monitor.expect_nothing(world);
    assert_eq!(retained(world, "$SYS/broker/connection/#"), BTreeMap::new());
}

#[test]
fn a_stream_cannot_be_made_to_publish_under_sys() {
    let world = &mut three_cores();
    for (name, filters) in [("home", "$SYS/x/y"), ("claimed", "$SYS/x/#"), ("keyed", "{key}/x/y")] {
        world.create_stream(name, 1, &[("mq.filters", filters)]).unwrap();
    }
    let (mut monitor, mut publisher) = (Mqtt::on(world, 0, "m"), Mqtt::on(world, 1, "p"));
    for filter in ["$SYS/x/#", "#"] {
        monitor.subscribe(world, filter, AtMostOnce);
    }
    let mut bytes = Vec::new();
    let mut builder = BatchBuilder::begin(&mut bytes);
    builder.push(
        &mut bytes,
        -1,
        Some(b"$SYS"),
        Some(b"v"),
        [(&b"mq.topic"[..], Some(&b"$SYS/x/y"[..]))],
    );
    builder.finish(&mut bytes, Offset(0));
    for name in ["home", "claimed"] {
        world.produce((name, 0), bytes.clone().into()).unwrap();
        publisher.publish(world, &format!("$stream/{name}"), b"v", AtMostOnce);
        assert_eq!([(); 2].map(|()| monitor.message(world).topic), [name; 2]);
    }
    assert_eq!(world.produce(("keyed", 0), bytes.into()), Err(ResponseError::InvalidRecord));
    monitor.expect_nothing(world);
}

#[test]
fn a_bridge_reports_its_state_which_does_not_outlive_the_broker() {
    let world = &mut three_cores();
    let will = Will {
        topic: BRIDGE_STATE,
        payload: b"0",
        qos: AtLeastOnce,
        retain: true,
        properties: Properties::EMPTY,
    };
    let connect =
        Connect { will: Some(will), bridge: true, ..Connect::new(Version::V311, "edge.cloud") };
    let (mut bridge, _) = Mqtt::connect_with(world, connect);
    retain(world, &mut bridge, BRIDGE_STATE);
    assert!(retained(world, BRIDGE_STATE).into_values().eq(["1"]));
    world.network.close(bridge.wire);
    world.run_for(MOMENT);
    assert!(retained(world, BRIDGE_STATE).into_values().eq(["0"]));
    world.stop();
    world.start().unwrap();
    assert_eq!(retained(world, BRIDGE_STATE), BTreeMap::new());
}
