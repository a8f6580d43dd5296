//! Wills that have no delay.

use super::exchanges::TRAVELLING;
use super::*;

type Ending = fn(&mut World, Mqtt);

fn device(world: &mut World, version: Version, will: Option<Will<'_>>) -> Mqtt {
    let connect = Connect { will, ..Connect::new(version, id_on(world, 2, "device")) };
    Mqtt::accepted(world, connect, false)
}

#[test]
fn a_will_goes_out_once_however_the_connection_fails() {
    let endings: [(_, Ending); 5] = [
        ("a close", |world, client| client.vanish(world)),
        ("a reset", |world, client| world.network.cut(client.wire)),
        ("a protocol error", |world, mut client| client.send(world, Packet::PingResp)),
        ("a malformed DISCONNECT", |world, client| world.network.write(client.wire, b"\xe1\0")),
        ("a takeover", |world, client| drop(device(world, client.version, None))),
    ];
    in_each_version(|world, version| {
        let mut watcher = watcher(world, "#");
        for (ending, end) in endings {
            let client = device(world, version, Some(will(ending)));
            watcher.expect_nothing(world);
            end(world, client);
            assert_eq!(received(world, &mut watcher), [ending]);
            device(world, version, None).vanish(world);
            watcher.expect_nothing(world);
        }
    });
}

#[test]
fn a_normal_disconnect_discards_the_will_for_good() {
    in_each_version(|world, version| {
        let mut watcher = watcher(world, "#");
        let connect = Connect { will: Some(will("discarded")), ..lasting(version, "device", 5) };
        Mqtt::accepted(world, connect, false).disconnect(world);
        Mqtt::connect_with(world, lasting(version, "device", 5)).0.vanish(world);
        world.run_for(seconds(10));
        watcher.expect_nothing(world);
    });
}

#[test]
fn a_disconnect_with_any_other_reason_sends_the_will() {
    let world = &mut three_cores();
    let mut watcher = watcher(world, "#");
    for reason in [ReasonCode::DisconnectWithWill, ReasonCode::UnspecifiedError] {
        let mut client = device(world, V5, Some(will("asked for")));
        client.send(world, Packet::Disconnect(Disconnect::new(reason)));
        client.expect_close(world, None);
        assert_eq!(received(world, &mut watcher), ["asked for"]);
    }
}

#[test]
fn a_will_has_its_own_qos_and_is_retained_only_if_it_asks() {
    for qos in LEVELS {
        in_each_version(|world, version| {
            for retain in [false, true] {
                let mut early = watcher(world, "wills");
                device(world, version, Some(Will { qos, retain, ..will("x") })).vanish(world);
                assert_eq!(early.message(world).qos, qos);
                assert_eq!(watcher(world, "wills").take_all(world).len(), usize::from(retain));
            }
        });
    }
}

#[test]
fn a_will_keeps_its_properties_in_order_and_ages_only_once_it_is_published() {
    let world = &mut three_cores();
    let mut watcher = watcher(world, "wills");
    let sent = [&TRAVELLING[..], &[Property::MessageExpiryInterval(5)]].concat();
    let client = device(world, V5, Some(Will { properties: properties(&sent), ..will("x") }));
    world.run_for(seconds(60));
    client.vanish(world);
    assert_eq!(watcher.message(world).properties.iter().collect::<Vec<_>>(), sent);
}
