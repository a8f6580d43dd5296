//! Each way of logging in, and each way of failing to.

use std::time::Duration;

use tercet::unstable::auth::{Hash, Identity, LoginError, Proof, scram};
use tercet::unstable::codec::amqp::{ProtocolHeader, SaslCode};
use tercet::unstable::codec::kafka::messages::{ApiVersionsRequest, MetadataRequest};
use tercet::unstable::codec::mqtt::{Auth, Connect, Packet, Property, Version};

use super::*;
use crate::script::mqtt::properties;

const MECHANISMS: [(&str, Hash); 2] =
    [("SCRAM-SHA-256", Hash::Sha256), ("SCRAM-SHA-512", Hash::Sha512)];
const FIRST: &str = "n,,n=ann,r=abc";

#[test]
fn mqtt_tells_a_wrong_password_from_none_and_never_which_part_was_wrong() {
    let world = &mut broker(&[]);
    for version in [Version::V31, Version::V311, Version::V5] {
        let mut answer = |username, password: Option<&'static [u8]>| {
            let (_, answer) = Mqtt::connect_with(
                world,
                Connect { username, password, ..Connect::new(version, "c") },
            );
            (answer.reason, answer.properties.reason_string())
        };
        assert_eq!(answer(Some("ann"), Some(b"pencil")).0, ReasonCode::Success);
        let wrong = answer(Some("ann"), Some(b"pen"));
        assert_eq!(wrong.0, ReasonCode::BadUserNameOrPassword);
        assert_eq!(wrong, answer(Some("nobody"), Some(b"pencil")));
        assert_eq!(
            [answer(None, None).0, answer(Some("ann"), None).0],
            [ReasonCode::NotAuthorized; 2]
        );
    }
}

#[test]
fn a_broker_with_no_users_ignores_a_password() {
    let world = &mut World::started(world::settings(1));
    Mqtt::of(world, "anyone");
    assert_eq!(world.kafka_line().shake_hands(1, "PLAIN"), Err(ResponseError::IllegalSaslState));
}

#[test]
fn what_follows_connect_waits_for_the_password_however_long_that_takes() {
    let world = &mut broker(&[]);
    let mut witness = subscriber(world, "root", "t/#");
    world.holds_checks = true;
    let [mut ann, mut eve] = ["ann", "eve"].map(|user| {
        let mut client = Mqtt::open(world, Version::V5);
        client.send(
            world,
            Packet::Connect(logged_in(Connect::new(Version::V5, &format!("c-{user}")), user)),
        );
        client.publish(world, &format!("t/{user}"), b"", Qos::AtMostOnce);
        client
    });
    world.run_for(Duration::from_secs(25));
    witness.expect_nothing(world);
    world.holds_checks = false;
    assert!(matches!(ann.next(world), Packet::ConnAck(it) if it.reason == ReasonCode::Success));
    assert!(matches!(eve.next(world), Packet::ConnAck(it) if it.reason.is_error()));
    assert_eq!(topics(&mut witness, world), ["t/ann"]);
}

fn awaiting_check(world: &mut World) -> Mqtt {
    world.holds_checks = true;
    let mut client = Mqtt::open(world, Version::V5);
    client.send(world, Packet::Connect(logged_in(Connect::new(Version::V5, "c"), "ann")));
    world.run_until("a check", |world| !world.checks.is_empty());
    client
}

#[test]
fn a_check_is_withdrawn_with_its_client_and_void_once_the_password_has_changed() {
    let world = &mut broker(&[]);
    awaiting_check(world).vanish(world);
    assert!(!world.checks.remove(0).2.is_wanted());

    let mut client = awaiting_check(world);
    world.edit_access([AccessEdit::RemoveUser("ann".into())]);
    world.holds_checks = false;
    assert!(
        matches!(client.next(world), Packet::ConnAck(it) if it.reason == ReasonCode::BadUserNameOrPassword)
    );
}

#[test]
fn a_token_lets_a_client_in_until_it_expires_and_a_busy_broker_says_so() {
    let world = &mut broker(&[]);
    let mut client = awaiting_check(world);
    world.answer_check(Err(LoginError::busy()));
    assert!(
        matches!(client.next(world), Packet::ConnAck(it) if it.reason == ReasonCode::ServerUnavailable)
    );

    let mut client = awaiting_check(world);
    let expiry = world.now().wall + Duration::from_secs(60);
    world.answer_check(Identity::named("sensor", Proof::Token(expiry)));
    assert!(matches!(client.next(world), Packet::ConnAck(it) if it.reason == ReasonCode::Success));
    world.run_for(Duration::from_secs(59));
    client.expect_nothing(world);
    client.expect_close(world, Some(ReasonCode::MaximumConnectTime));
    assert!(world.now().wall <= expiry + Duration::from_secs(1));
}

fn method(name: &str, data: &str) -> Properties<'static> {
    properties(&[
        Property::AuthenticationMethod(name),
        Property::AuthenticationData(data.as_bytes()),
    ])
}

/// Answers the challenge, and gives the proof that the broker then owes.
fn answer_challenge(
    world: &mut World,
    client: &mut Mqtt,
    (name, hash): (&str, Hash),
    first: &str,
    password: &str,
) -> String {
    let Packet::Auth(Auth { reason: ReasonCode::ContinueAuthentication, properties }) =
        client.next(world)
    else {
        panic!("no challenge");
    };
    assert_eq!(properties.authentication_method(), Some(name));
    let challenge = str::from_utf8(properties.authentication_data().unwrap()).unwrap();
    let (last, proof) = scram::prove(hash, password.as_bytes(), first, challenge).unwrap();
    client.send(
        world,
        Packet::Auth(Auth {
            reason: ReasonCode::ContinueAuthentication,
            properties: method(name, &last),
        }),
    );
    proof
}

fn begin_scram(world: &mut World, name: &str) -> Mqtt {
    let mut client = Mqtt::open(world, Version::V5);
    let connect = Connect { properties: method(name, FIRST), ..Connect::new(Version::V5, "c") };
    client.send(world, Packet::Connect(connect));
    client
}

#[test]
fn mqtt_5_logs_in_with_scram_and_again_only_as_the_same_user() {
    let world = &mut broker(&["allow publish topic {user}"]);
    for mechanism @ (name, _) in MECHANISMS {
        let client = &mut begin_scram(world, name);
        answer_challenge(world, client, mechanism, FIRST, "pen");
        assert!(
            matches!(client.next(world), Packet::ConnAck(it) if it.reason == ReasonCode::BadUserNameOrPassword)
        );

        for (first, password) in [("n,,n=bob,r=x", PASSWORD), (FIRST, "pen")] {
            let client = &mut begin_scram(world, name);
            let proof = answer_challenge(world, client, mechanism, FIRST, PASSWORD);
            let Packet::ConnAck(answer) = client.next(world) else { panic!("no CONNACK") };
            assert_eq!(answer.properties.authentication_method(), Some(name));
            assert_eq!(answer.properties.authentication_data(), Some(proof.as_bytes()));

            let again = |first| {
                Packet::Auth(Auth {
                    reason: ReasonCode::ReAuthenticate,
                    properties: method(name, first),
                })
            };
            client.send(world, again(FIRST));
            let proof = answer_challenge(world, client, mechanism, FIRST, PASSWORD);
            assert_eq!(
                client.next(world),
                Packet::Auth(Auth {
                    reason: ReasonCode::Success,
                    properties: method(name, &proof)
                })
            );
            client.publish(world, "ann", b"", Qos::AtLeastOnce);
            assert!(mqtt_allows(client.outcome(world)));

            client.send(world, again(first));
            answer_challenge(world, client, mechanism, first, password);
            client.expect_close(world, Some(ReasonCode::NotAuthorized));
        }
    }
}

#[test]
fn nothing_but_the_next_auth_of_the_same_method_may_come_before_connack() {
    let world = &mut broker(&[]);
    let auth = |reason, name| Packet::Auth(Auth { reason, properties: method(name, "x") });
    for packet in [
        Packet::PingReq,
        auth(ReasonCode::ContinueAuthentication, "SCRAM-SHA-512"),
        auth(ReasonCode::ReAuthenticate, "SCRAM-SHA-256"),
    ] {
        let client = &mut begin_scram(world, "SCRAM-SHA-256");
        assert!(matches!(client.next(world), Packet::Auth(_)));
        client.send(world, packet);
        assert!(
            matches!(client.next(world), Packet::ConnAck(it) if it.reason == ReasonCode::ProtocolError)
        );
    }
    let answer = begin_scram(world, "SCRAM-SHA-1").next(world);
    assert!(
        matches!(answer, Packet::ConnAck(it) if it.reason == ReasonCode::BadAuthenticationMethod)
    );
}

#[test]
fn kafka_logs_in_with_scram() {
    let world = &mut broker(&[]);
    for (name, hash) in MECHANISMS {
        for password in [PASSWORD, "pen"] {
            let line = &mut world.kafka_line();
            line.call(3, &ApiVersionsRequest::default()).unwrap();
            line.shake_hands(1, name).unwrap();
            let challenge = line.authenticate(FIRST).unwrap();
            let (last, proof) = scram::prove(hash, password.as_bytes(), FIRST, &challenge).unwrap();
            let expected = if password == PASSWORD {
                Ok(proof)
            } else {
                Err(ResponseError::SaslAuthenticationFailed)
            };
            assert_eq!(line.authenticate(&last), expected);
            assert_eq!(line.call(12, &MetadataRequest::default()).is_ok(), password == PASSWORD);
        }
    }
}

#[test]
fn kafka_answers_nothing_else_before_a_login_and_takes_no_second_one() {
    let world = &mut broker(&[]);
    assert!(world.kafka_line().call(12, &MetadataRequest::default()).is_err());
    let line = &mut world.kafka_line();
    assert_eq!(line.authenticate("\0ann\0pencil"), Err(ResponseError::IllegalSaslState));
    assert_eq!(line.shake_hands(1, "GSSAPI"), Err(ResponseError::UnsupportedSaslMechanism));
    line.shake_hands(1, "PLAIN").unwrap();
    assert!(line.call(12, &MetadataRequest::default()).is_err());

    let line = &mut world.kafka_line();
    line.shake_hands(1, "PLAIN").unwrap();
    assert_eq!(
        line.authenticate("root\0ann\0pencil"),
        Err(ResponseError::SaslAuthenticationFailed)
    );
    assert_eq!(world.kafka_as("ann").shake_hands(1, "PLAIN"), Err(ResponseError::IllegalSaslState));

    let mut line = world.kafka_line();
    line.call(3, &ApiVersionsRequest::default()).unwrap();
    let wire = line.wire;
    world.run_for(Duration::from_secs(11));
    assert!(!world.network.read(wire, &mut Vec::new()));
}

#[test]
fn kafkas_first_handshake_is_followed_by_bare_messages() {
    let world = &mut broker(&[]);
    for (message, expected) in
        [(b"\0\0\0\x0b\0ann\0pencil", Some(vec![0; 4])), (b"\0\0\0\x0b\0ann\0pencie", None)]
    {
        let line = &mut world.kafka_line();
        line.shake_hands(0, "PLAIN").unwrap();
        assert_eq!(line.exchange(message), expected);
        assert_eq!(line.call(12, &MetadataRequest::default()).is_ok(), expected.is_some());
    }
}

#[test]
fn amqp_offers_only_what_could_succeed_and_cannot_be_entered_without_sasl() {
    let world = &mut broker(&[]);
    for (mechanism, message, code) in [
        ("PLAIN", "ann\0ann\0pencil", SaslCode::Ok),
        ("PLAIN", "\0ann\0pen", SaslCode::Auth),
        ("PLAIN", "root\0ann\0pencil", SaslCode::Auth),
        ("ANONYMOUS", "", SaslCode::Auth),
        ("EXTERNAL", "root", SaslCode::Auth),
    ] {
        let wire = world.network.connect(AMQP);
        assert_eq!(amqp_sasl(world, wire, mechanism, message), (vec!["PLAIN".into()], code));
    }
    let (wire, mut answer) = (world.network.connect(AMQP), Vec::new());
    world.network.write(wire, &ProtocolHeader::AMQP);
    world.run_until("the close", |world| !world.network.read(wire, &mut answer));
    assert_eq!(answer, ProtocolHeader::SASL);
}
