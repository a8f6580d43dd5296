//! Connecting, staying alive, coming back and leaving.

use proptest::prelude::*;

use super::*;

#[test]
fn connect_carries_the_login_the_will_and_the_clients_limits() {
    let mut will = Message::new("status", "gone", Qos::AtLeastOnce);
    will.headers.push(("name".into(), "value".into()));
    let (user, password) = (Some("ann".into()), Some("secret".into()));
    let bytes = Options { user, password, will: Some(will), ..lasting() }.connect_packet().unwrap();
    let Ok(Some((Packet::Connect(connect), _))) = Packet::parse(&bytes, mqtt::Version::V5) else {
        panic!("expected CONNECT");
    };
    assert_eq!((connect.username, connect.password), (Some("ann"), Some(&b"secret"[..])));
    assert!(!connect.clean_start);
    assert_eq!(connect.properties.session_expiry_interval(), Some(60));
    assert_eq!(connect.properties.receive_maximum(), Some(1024));
    let will = connect.will.unwrap();
    assert_eq!((will.topic, will.payload, will.qos), ("status", &b"gone"[..], Qos::AtLeastOnce));
    assert!(will.properties.user_properties().eq([("name", "value")]));
}

#[test]
fn the_first_connection_is_tried_once() {
    let mut script = Script::resumed(clean(), Session::default());
    script.open();
    assert_eq!(script.wait(), 10 * SECOND);
    assert!(matches!(script.machine.poll_connected(), Some(Err(Error::Network(_)))));
    assert_eq!(script.machine.want(), Want::Stop);
}

#[test]
fn silence_is_pinged_at_the_brokers_interval_and_then_given_up_on() {
    let mut script = Script::online(clean(), &[Property::ServerKeepAlive(5)]);
    assert_eq!(script.wait(), 5 * SECOND);
    script.expect(&["PINGREQ"]);
    script.hear(Packet::PingResp);
    script.wait();
    script.expect(&["PINGREQ"]);
    assert_eq!(script.wait(), 5 * SECOND);
    assert_eq!(script.machine.want(), Want::Rest);
}

#[test]
fn a_keep_alive_of_zero_sets_no_timer() {
    let script = Script::online(Options { keep_alive: Duration::ZERO, ..clean() }, &[]);
    assert_eq!(script.machine.deadline(), None);
}

#[test]
fn waits_double_with_jitter_and_start_over_only_after_a_steady_connection() {
    let options = Options { min_backoff: SECOND, max_backoff: 8 * SECOND, ..clean() };
    let mut script = Script::online(options, &[]);
    for (uptime, ceiling) in [(0, 1), (0, 2), (0, 4), (0, 8), (7, 8), (8, 1)] {
        script.now += uptime * SECOND;
        script.cut();
        let waited = script.wait();
        assert!((ceiling * SECOND / 2..=ceiling * SECOND).contains(&waited), "{waited:?}");
        script.accept(false, &[]);
    }
}

#[test]
fn reconnecting_ends_when_its_time_is_up() {
    let mut script = Script::online(Options { reconnect_for: 5 * SECOND, ..clean() }, &[]);
    let lost = script.now;
    script.cut();
    while script.machine.want() == Want::Rest {
        script.wait();
        script.cut();
    }
    assert_eq!((script.machine.want(), script.now - lost), (Want::Stop, 5 * SECOND));
}

#[test]
fn a_shutdown_is_outlasted_but_a_takeover_is_not() {
    for (reason, want) in
        [(ReasonCode::ServerShuttingDown, Want::Rest), (ReasonCode::SessionTakenOver, Want::Stop)]
    {
        let mut script = Script::online(clean(), &[]);
        script.hear(Packet::Disconnect(Disconnect::new(reason)));
        assert_eq!(script.machine.want(), want);
    }
}

#[test]
fn subscriptions_are_made_again_only_when_the_session_is_gone() {
    let mut script = Script::online(lasting(), &[]);
    script.subscribe("kept");
    let refused = script.subscribe("refused");
    script.sent();
    script.grant(1, ReasonCode::GrantedQos1);
    script.grant(2, ReasonCode::NotAuthorized);
    assert_eq!(refusal(&refused), 0x87);
    script.reconnect(true);
    script.expect(&[]);
    script.reconnect(false);
    script.expect(&["SUBSCRIBE 3 kept"]);
    script.reconnect(false);
    script.expect(&["SUBSCRIBE 4 kept"]);
    script.grant(4, ReasonCode::NotAuthorized);
    assert!(matches!(script.machine.poll_message(), Some(Err(Error::Refused(_)))));
}

#[test]
fn an_oversize_packet_is_refused_from_its_header() {
    let mut script = Script::online(Options { max_packet_size: 64, ..clean() }, &[]);
    script.machine.handle_bytes(script.now, &[0x30, 100]);
    script.expect(&["DISCONNECT PacketTooLarge"]);
    assert!(matches!(script.machine.cause(), Some(Error::Protocol(_))));
}

#[test]
fn a_goodbye_succeeds_only_if_all_was_written() {
    for drained in [true, false] {
        let mut script = Script::online(clean(), &[]);
        script.machine.close(script.now);
        script.expect(&["DISCONNECT Success"]);
        assert_eq!(script.machine.want(), Want::Drain);
        if drained {
            script.machine.handle_drained();
        }
        script.cut();
        assert_eq!(matches!(script.machine.cause(), Some(Error::Closed)), drained);
    }
}

proptest! {
    #[test]
    fn no_run_of_packets_panics(
        steps in prop::collection::vec((0..9_u8, 1..5_u16, any::<[u8; 4]>()), 0..60),
    ) {
        let mut script = Script::online(lasting(), &[Property::ReceiveMaximum(2)]);
        for (step, number, noise) in steps {
            if script.machine.cause().is_some() {
                break;
            }
            let qos = Qos::from_u8(noise[0] % 3).unwrap();
            match step {
                0 | 1 => _ = script.publish(qos, "x"),
                2 => script.hear(Packet::PubAck(ack(number))),
                3 => script.hear(Packet::PubRec(ack(number))),
                4 => script.hear(Packet::PubComp(ack(number))),
                5 => script.deliver(qos, number, "x"),
                6 => _ = (script.received(), script.sent()),
                7 => {
                    script.cut();
                    script.accept(noise[0] < 200, &[Property::ReceiveMaximum(number)]);
                }
                _ => {
                    script.machine.handle_bytes(script.now, &noise);
                    break;
                }
            }
        }
    }
}

#[test]
fn a_will_delay_or_subscription_identifier_that_cannot_work_is_refused() {
    let will = Some(Message::new("t", "gone", Qos::AtLeastOnce));
    let delayed = Options { will, will_delay: SECOND, ..lasting() };
    assert!(Machine::new(delayed.clone()).is_ok());
    for options in [
        Options { will: None, ..delayed.clone() },
        Options { version: Version::V311, ..delayed.clone() },
        Options { session_expiry: Duration::ZERO, ..delayed },
    ] {
        assert!(matches!(Machine::new(options), Err(Error::Invalid(_))));
    }
    for (identifier, version) in [(0, Version::V5), (1 << 28, Version::V5), (1, Version::V311)] {
        let identifier = Some(identifier);
        let subscription = Subscription { identifier, ..Subscription::new("t", Qos::AtMostOnce) };
        assert!(matches!(Request::subscribe(subscription, version), Err(Error::Invalid(_))));
    }
}
