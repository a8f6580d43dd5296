//! An MQTT 5 client over WebSocket that a test drives frame by frame. It has its own framing.

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::message::Origin;
use tercet::unstable::shard::Transport;

use super::mqtt::{id_on, options};
use crate::world::{Wire, World};

/// The first byte of a frame is an opcode, with `FINAL` if it ends a message.
pub const FINAL: u8 = 0x80;
pub const CONTINUATION: u8 = 0;
pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = FINAL | 8;
pub const PING: u8 = FINAL | 9;
pub const PONG: u8 = FINAL | 10;

/// With the key of the example in RFC 6455.
pub const REQUEST: &str = "GET /mqtt HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n\
    Connection: Upgrade\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n";

pub fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = vec![first];
    match payload.len() {
        len @ ..126 => bytes.push(0x80 | len as u8),
        len @ ..65_536 => bytes.extend([0xfe, (len >> 8) as u8, len as u8]),
        len => bytes.extend([0xff].into_iter().chain((len as u64).to_be_bytes())),
    }
    let key = [0x37, 0xfa, 0x21, payload.len() as u8];
    bytes.extend(key);
    bytes.extend(payload.iter().zip(key.iter().cycle()).map(|(byte, key)| byte ^ key));
    bytes
}

pub fn binary(payload: &[u8]) -> Vec<u8> {
    frame(FINAL | BINARY, payload)
}

pub fn encode(packet: Packet<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.encode(Version::V5, &mut bytes).unwrap();
    bytes
}

/// A CONNECT with no keep-alive, for a session on `core`.
pub fn connect_on(world: &World, core: u8) -> Connect<'static> {
    Connect { keep_alive: 0, ..Connect::new(Version::V5, id_on(world, core, "web")) }
}

pub struct WebSocket {
    pub wire: Wire,
    input: Vec<u8>,
    /// The payloads of binary frames, joined.
    stream: Vec<u8>,
    /// The control frames that have come.
    pub controls: Vec<(u8, Vec<u8>)>,
}

impl WebSocket {
    /// A socket on which nothing has been sent, to a listener that allows `origins`.
    pub fn open(world: &mut World, origins: &[&str]) -> Self {
        let origins = origins.iter().map(|origin| origin.parse().unwrap()).collect();
        let wire = world.network.connect_over(
            Origin::Mqtt,
            Transport { websocket: Some(origins), ..Transport::default() },
        );
        Self { wire, input: Vec::new(), stream: Vec::new(), controls: Vec::new() }
    }

    pub fn upgraded(world: &mut World) -> Self {
        let mut client = Self::open(world, &[]);
        client.write(world, REQUEST.as_bytes());
        assert!(client.response(world).starts_with("HTTP/1.1 101 "));
        client
    }

    pub fn connect_with(world: &mut World, connect: Connect<'_>) -> Self {
        let mut client = Self::upgraded(world);
        client.send(world, Packet::Connect(connect));
        client.connack(world);
        client
    }

    pub fn on(world: &mut World, core: u8) -> Self {
        Self::connect_with(world, connect_on(world, core))
    }

    pub fn write(&self, world: &mut World, bytes: &[u8]) {
        world.network.write(self.wire, bytes);
    }

    pub fn send(&self, world: &mut World, packet: Packet<'_>) {
        self.write(world, &binary(&encode(packet)));
    }

    /// The head of the HTTP response.
    #[track_caller]
    pub fn response(&mut self, world: &mut World) -> String {
        let mut end = None;
        world.run_until("an HTTP response", |world| {
            world.network.read(self.wire, &mut self.input);
            end = self.input.windows(4).position(|bytes| bytes == b"\r\n\r\n");
            end.is_some()
        });
        String::from_utf8(self.input.drain(..end.unwrap() + 4).collect()).unwrap()
    }

    /// The broker answers with this HTTP status and closes. Returns the body.
    #[track_caller]
    pub fn expect_refusal(&mut self, world: &mut World, status: u16) -> String {
        let head = self.response(world);
        assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{head}");
        world.run_until("the close", |world| !world.network.read(self.wire, &mut self.input));
        assert!(head.contains(&format!("Content-Length: {}\r\n", self.input.len())));
        String::from_utf8(std::mem::take(&mut self.input)).unwrap()
    }

    /// Takes in the frames that have come. Returns whether more may.
    pub fn read(&mut self, world: &mut World) -> bool {
        let is_open = world.network.read(self.wire, &mut self.input);
        while let [first, short, ref rest @ ..] = self.input[..] {
            assert!(short < 0x80, "a server's frame is masked");
            let (extra, least) = match short {
                126 => (2, 126),
                127 => (8, 65_536),
                _ => (0, 0),
            };
            let Some((long, rest)) = rest.split_at_checked(extra) else { break };
            let long = long.iter().fold(0, |len, byte| len << 8 | usize::from(*byte));
            assert!(long >= least, "a length is not in its shortest form");
            let Some(payload) = rest.get(..if extra > 0 { long } else { short.into() }) else {
                break;
            };
            assert!(self.controls.iter().all(|(first, _)| *first != CLOSE), "a frame after close");
            match first {
                CLOSE | PONG => self.controls.push((first, payload.to_vec())),
                _ if first == FINAL | BINARY => self.stream.extend(payload),
                _ => panic!("a frame begins with {first:#x}"),
            }
            self.input.drain(..2 + extra + payload.len());
        }
        is_open
    }

    #[track_caller]
    pub fn next(&mut self, world: &mut World) -> Packet<'static> {
        let mut len = None;
        world.run_until("a packet", |world| {
            self.read(world);
            len = Packet::parse(&self.stream, Version::V5).unwrap().map(|(_, len)| len);
            len.is_some()
        });
        let bytes = self.stream.drain(..len.unwrap()).collect::<Vec<_>>().leak();
        Packet::parse(bytes, Version::V5).unwrap().unwrap().0
    }

    #[track_caller]
    pub fn connack(&mut self, world: &mut World) {
        let Packet::ConnAck(answer) = self.next(world) else { panic!("no CONNACK") };
        assert_eq!(answer.reason, ReasonCode::Success);
    }

    pub fn send_subscribe(&self, world: &mut World, filter: &str) {
        let filters = [Subscription { filter, options: options(Qos::AtMostOnce) }];
        let (packet_id, properties) = (PacketId::FIRST, Properties::EMPTY);
        let subscribe = Subscribe { packet_id, properties, filters: filters[..].into() };
        self.send(world, Packet::Subscribe(subscribe));
    }

    #[track_caller]
    pub fn subscribe(&mut self, world: &mut World, filter: &str) {
        self.send_subscribe(world, filter);
        assert!(matches!(self.next(world), Packet::SubAck(_)));
    }

    /// The broker sends a close frame with `status`, and then closes the socket.
    #[track_caller]
    pub fn expect_close(&mut self, world: &mut World, status: Option<u16>) {
        world.run_until("the close", |world| !self.read(world));
        let payload = status.into_iter().flat_map(u16::to_be_bytes).collect();
        assert_eq!(self.controls.last(), Some(&(CLOSE, payload)));
        assert_eq!(self.input, b"");
    }
}
