//! MQTT over WebSocket through the wire: the handshake, frames, closing, and moves between cores.

use std::time::Duration;

use tercet::unstable::codec::mqtt::Qos::AtMostOnce;
use tercet::unstable::codec::mqtt::*;

use crate::script::mqtt::Mqtt;
use crate::script::websocket::*;
use crate::world::{self, World};

fn three_cores() -> World {
    World::started(world::settings(3))
}

fn publish(payload: &[u8]) -> Packet<'_> {
    Packet::Publish(Publish { topic: "t", payload, ..Default::default() })
}

fn watcher(world: &mut World) -> Mqtt {
    let mut watcher = Mqtt::on(world, 2, "watcher");
    watcher.subscribe(world, "t", AtMostOnce);
    watcher
}

fn with_header(header: &str) -> String {
    REQUEST.replace("\r\n\r\n", &format!("\r\n{header}\r\n\r\n"))
}

fn ask(world: &mut World, origins: &[&str], request: &str) -> WebSocket {
    let client = WebSocket::open(world, origins);
    client.write(world, request.as_bytes());
    client
}

fn connections(world: &mut World) -> Vec<usize> {
    world.status().iter().map(|core| core.connections.iter().sum()).collect()
}

#[test]
fn the_handshake_proves_the_key_and_picks_a_subprotocol_on_any_path() {
    let world = &mut three_cores();
    let request = with_header("Sec-WebSocket-Extensions: permessage-deflate")
        .replace("/mqtt", "/any?thing=1")
        .replace("Connection: Upgrade", "connection: keep-alive, upgrade");
    for (offered, picked) in [("mqttv3.1", "mqttv3.1"), ("chat, mqttv3.1,mqtt", "mqtt")] {
        let request = request.replace("Protocol: mqtt", &format!("Protocol: {offered}"));
        let head = ask(world, &[], &request).response(world);
        assert!(head.contains("\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"));
        assert!(head.contains(&format!("\r\nSec-WebSocket-Protocol: {picked}\r\n")), "{head}");
        assert!(!head.contains("Extensions"));
    }
}

#[test]
fn a_bad_handshake_gets_an_http_error_that_says_why() {
    let world = &mut three_cores();
    for (request, status, reason) in [
        ("\x10\x0c\0\x04MQTT".into(), 400, "not HTTP"),
        (REQUEST.replace("GET", "POST"), 405, "GET"),
        (REQUEST.replace("HTTP/1.1", "HTTP/1.0"), 400, "HTTP/1.1"),
        (REQUEST.replace("Host", "Guest"), 400, "Host"),
        (REQUEST.replace("Upgrade: websocket", "Accept: */*"), 426, "no upgrade"),
        (REQUEST.replace("Version: 13", "Version: 8"), 426, "must be 13"),
        (REQUEST.replace("dGhl", ""), 400, "Sec-WebSocket-Key"),
        (REQUEST.replace("Protocol: mqtt", "Protocol: chat"), 400, "must offer mqtt"),
        (with_header(&format!("Cookie: {}", "x".repeat(100_000))), 431, "16384 bytes"),
        (with_header(&["A: b"; 100].join("\r\n")), 431, "100 headers"),
    ] {
        let body = ask(world, &[], &request).expect_refusal(world, status);
        assert!(body.contains(reason), "{body}");
    }
    world.run_for(Duration::from_secs(2));
    assert_eq!(connections(world), [0, 0, 0]);
}

#[test]
fn a_page_from_another_origin_is_refused_unless_it_is_listed() {
    let world = &mut three_cores();
    let mut watcher = watcher(world);
    let foreign = with_header("Origin: https://app.example");
    for (listed, request) in [
        (&[][..], &foreign),
        (&["https://other.example"], &foreign),
        (&[], &with_header("Origin: null")),
        (&[], &with_header("Origin: http://localhost\r\nOrigin: https://app.example")),
    ] {
        let mut client = ask(world, listed, request);
        client.send(world, Packet::Connect(connect_on(world, 0)));
        client.send(world, publish(b"unwanted"));
        assert!(client.expect_refusal(world, 403).contains("--mqtt-ws-origins"));
    }
    watcher.expect_nothing(world);

    for (listed, request) in [
        (&[][..], &with_header("Origin: http://localhost:5173")),
        (&["https://other.example", "https://app.example"], &foreign),
        (&["*"], &foreign),
    ] {
        assert!(ask(world, listed, request).response(world).starts_with("HTTP/1.1 101 "));
    }
}

#[test]
fn the_greeting_limit_covers_the_handshake_and_connect_together() {
    let world = &mut three_cores();
    let start = world.now().instant;
    let (mut unfinished, mut late) = (ask(world, &[], &REQUEST[..40]), ask(world, &[], ""));
    world.run_for(Duration::from_secs(9));
    late.write(world, REQUEST.as_bytes());
    late.response(world);

    unfinished.expect_refusal(world, 408);
    late.expect_close(world, Some(1008));
    let limit = start + Duration::from_secs(10);
    assert!((limit..limit + Duration::from_secs(1)).contains(&world.now().instant));
}

#[test]
fn frames_may_split_join_and_fragment_packets_with_pings_between() {
    for largest_part in [1, 7, 32 << 10] {
        let world = &mut three_cores();
        let mut watcher = watcher(world);
        world.network.largest_part = largest_part;
        let mut client = WebSocket::upgraded(world);
        let payloads: Vec<Vec<u8>> = (0..40).map(|n| (0..n * 5).collect()).collect();
        let mut stream = encode(Packet::Connect(connect_on(world, 1)));
        stream.extend(payloads.iter().flat_map(|payload| encode(publish(payload))));

        let (mut rest, mut opcode) = (&stream[..], BINARY);
        while !rest.is_empty() {
            let most = if rest.len() + 30 > stream.len() { 5 } else { 400 };
            let part = rest.split_off(..world.random.usize(..most).min(rest.len())).unwrap();
            let is_final = world.random.bool();
            client.write(world, &frame(opcode | if is_final { FINAL } else { 0 }, part));
            client.write(world, &[frame(PING, b"between"), frame(PONG, b"unasked")].concat());
            opcode = if is_final { BINARY } else { CONTINUATION };
        }
        client.write(world, &frame(PING, &[9; 125]));

        client.connack(world);
        payloads.iter().for_each(|payload| assert_eq!(watcher.message(world).payload, payload));
        world.run_until("the last pong", |world| {
            client.read(world) && client.controls.last() == Some(&(PONG, vec![9; 125]))
        });
    }
}

#[test]
fn a_socket_changes_core_wherever_its_bytes_are_cut() {
    let world = &mut three_cores();
    let mut watcher = watcher(world);
    let (connect, message) =
        (encode(Packet::Connect(connect_on(world, 1))), encode(publish(b"moved")));
    let (head, tail) = message.split_at(3);
    let bytes = [
        REQUEST.as_bytes(),
        &frame(BINARY, &[&connect, head].concat()),
        &frame(PING, b"here?"),
        &frame(FINAL | CONTINUATION, tail),
    ]
    .concat();
    for cut in REQUEST.len() - 2..=bytes.len() {
        let mut client = WebSocket::open(world, &[]);
        client.write(world, &bytes[..cut]);
        world.run_for(Duration::from_millis(50));
        client.write(world, &bytes[cut..]);
        client.response(world);
        client.connack(world);
        assert_eq!(watcher.message(world).payload, b"moved");
        assert_eq!(connections(world), [0, 1, 1]);
        client.write(world, &frame(CLOSE, b""));
        client.expect_close(world, None);
        assert_eq!(client.controls[0], (PONG, b"here?".to_vec()));
        world.network.close(client.wire);
    }
}

#[test]
fn a_move_waits_for_a_send_in_flight_and_takes_a_close_along() {
    let world = &mut three_cores();
    let mut watcher = watcher(world);
    world.network.window = 10;
    let mut client = ask(world, &[], REQUEST);
    world.run_for(Duration::from_millis(50));
    client.send(world, Packet::Connect(connect_on(world, 1)));
    client.send(world, publish(b"patient"));
    client.write(world, &frame(CLOSE, &1000_u16.to_be_bytes()));
    watcher.expect_nothing(world);
    assert_eq!(connections(world), [1, 0, 1]);

    client.response(world);
    client.connack(world);
    assert_eq!(watcher.message(world).payload, b"patient");
    client.expect_close(world, Some(1000));
}

#[test]
fn a_move_that_waits_for_a_client_that_never_reads_ends_with_the_greeting_limit() {
    let world = &mut three_cores();
    world.network.window = 10;
    let client = ask(world, &[], REQUEST);
    world.run_for(Duration::from_millis(50));
    client.send(world, Packet::Connect(connect_on(world, 1)));
    world.run_for(Duration::from_secs(16));
    assert_eq!(connections(world), [0, 0, 0]);
}

#[test]
fn payloads_of_every_length_form_pass_both_ways() {
    let world = &mut three_cores();
    let (mut sender, mut receiver) = (WebSocket::on(world, 0), WebSocket::on(world, 1));
    receiver.subscribe(world, "t");
    for len in [0, 119, 120, 8_000, 8_192, 65_535, 65_536, 1 << 20] {
        let payload: Vec<u8> = (0..len).map(|_| world.random.u8(..)).collect();
        (0..3).for_each(|_| sender.send(world, publish(&payload)));
        (0..3).for_each(|_| assert!(receiver.next(world) == publish(&payload), "{len} bytes"));
    }
    assert!(sender.read(world));
}

#[test]
fn a_bad_frame_closes_with_its_status_after_what_came_before_it() {
    let world = &mut three_cores();
    let mut watcher = watcher(world);
    for (bad, status) in [
        (frame(FINAL | TEXT, b"hello"), 1003),
        (vec![FINAL | BINARY, 2, 0xc0, 0], 1002),
        (frame(FINAL | 0x40 | BINARY, b""), 1002),
        (frame(FINAL | 0x10 | BINARY, b""), 1002),
        (frame(FINAL | 3, b""), 1002),
        (frame(FINAL | CONTINUATION, b""), 1002),
        ([frame(BINARY, b""), binary(b"")].concat(), 1002),
        (frame(PING & !FINAL, b""), 1002),
        (frame(PING, &[0; 126]), 1002),
        ([&[FINAL | BINARY][..], &[0xff; 13]].concat(), 1002),
        (frame(CLOSE, b"\x03"), 1002),
        (frame(CLOSE, &1005_u16.to_be_bytes()), 1002),
        (frame(CLOSE, b"\x03\xe8\xff"), 1007),
    ] {
        let mut client = WebSocket::on(world, 1);
        client.send(world, publish(b"before"));
        client.write(world, &bad);
        client.send(world, publish(b"after"));
        client.expect_close(world, Some(status));
        assert_eq!(watcher.message(world).payload, b"before");
        watcher.expect_nothing(world);
    }
}

#[test]
fn a_close_is_echoed_after_packets_that_had_to_wait_and_sends_the_will() {
    let world = &mut three_cores();
    let mut watcher = watcher(world);
    let will = Will {
        topic: "t",
        payload: b"will",
        qos: AtMostOnce,
        retain: false,
        properties: Properties::EMPTY,
    };
    let connect = Connect { will: Some(will), ..connect_on(world, 1) };
    let mut client = WebSocket::connect_with(world, connect);
    // What follows SUBSCRIBE waits until the other cores know of it.
    client.send_subscribe(world, "other");
    client.send(world, publish(b"last"));
    client.write(world, &frame(CLOSE, b"\x0f\xa0done"));
    client.expect_close(world, Some(4000));
    assert_eq!(watcher.message(world).payload, b"last");
    assert_eq!(watcher.message(world).payload, b"will");
}

#[track_caller]
fn disconnect_reason(packet: Packet<'_>) -> ReasonCode {
    let Packet::Disconnect(disconnect) = packet else { panic!("no DISCONNECT, but {packet:?}") };
    disconnect.reason
}

#[test]
fn the_brokers_disconnect_comes_before_its_close_frame() {
    let world = &mut three_cores();
    let (mut first, mut second) = (WebSocket::on(world, 1), WebSocket::on(world, 1));
    first.expect_close(world, Some(1000));
    assert_eq!(disconnect_reason(first.next(world)), ReasonCode::SessionTakenOver);

    world.begin_stop();
    second.expect_close(world, Some(1001));
    assert_eq!(disconnect_reason(second.next(world)), ReasonCode::ServerShuttingDown);
}

#[test]
fn pings_neither_pile_up_nor_stand_for_the_keep_alive() {
    let world = &mut three_cores();
    let connect = Connect { keep_alive: 2, ..connect_on(world, 1) };
    let mut client = WebSocket::connect_with(world, connect);
    world.network.window = 100;
    for _ in 0..35 {
        client.write(world, &frame(PING, &[0; 125]).repeat(100));
        world.run_for(Duration::from_millis(100));
    }
    client.expect_close(world, Some(1000));
    assert!(client.controls.len() <= 3, "{} frames had waited", client.controls.len());
    assert_eq!(disconnect_reason(client.next(world)), ReasonCode::KeepAliveTimeout);
}

#[test]
fn damaged_bytes_end_only_their_own_connection() {
    let world = &mut three_cores();
    let mut bystander = Mqtt::on(world, 0, "bystander");
    let good = [
        REQUEST.as_bytes(),
        &frame(BINARY, &encode(Packet::Connect(connect_on(world, 1)))),
        &frame(PING, b"ping"),
        &frame(FINAL | CONTINUATION, &encode(publish(&[1; 130]))),
        &frame(CLOSE, b"\x03\xe8"),
    ]
    .concat();
    for at in (0..good.len()).cycle().take(3 * good.len()) {
        let (client, mut bytes) = (WebSocket::open(world, &[]), good.clone());
        bytes[at] = world.random.u8(..);
        client.write(world, &bytes);
        world.network.close(client.wire);
        world.run_for(Duration::from_millis(20));
    }
    bystander.expect_nothing(world);
    assert_eq!(connections(world), [1, 0, 0]);
}
