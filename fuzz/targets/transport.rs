//! PROXY headers, and WebSocket's handshake and frames. How the bytes are cut must not matter.
#![no_main]

use std::sync::Arc;

use tercet::unstable::buffer::{Outbox, Pool};
use tercet::unstable::codec::proxy;
use tercet::unstable::shard::Transport;

const UPGRADE: &[u8] = b"GET / HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: mqtt\r\n";

fn unwrap(wire: &[u8], part: usize) -> (Vec<u8>, bool) {
    let transport = Transport { websocket: Some(Arc::new([])), ..Transport::default() };
    let (mut layer, mut pool, mut plain) =
        (transport.layer().unwrap(), Pool::default(), Vec::new());
    for bytes in wire.chunks(part) {
        layer.unwrap(bytes, &mut plain, &mut pool);
        layer.wrap(Outbox::default(), &mut pool);
    }
    (plain, layer.has_ended())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some(header)) = proxy::parse(bytes) {
        assert_eq!(proxy::parse(&bytes[..header.len]), Ok(Some(header)));
        assert_eq!(proxy::parse(&bytes[..header.len - 1]), Ok(None));
    }
    let part = bytes.first().map_or(1, |byte| usize::from(byte % 16) + 1);
    for before in [&b""[..], UPGRADE, &[UPGRADE, b"\r\n"].concat()] {
        let wire = [before, bytes].concat();
        assert_eq!(unwrap(&wire, part), unwrap(&wire, usize::MAX));
    }
});
