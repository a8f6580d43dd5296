//! Reason strings, for the clients that can take them, and the size that any answer may have.

use super::Violation;
use crate::codec::mqtt::{Connect, EncodeError, Properties, Property, ReasonCode};

/// A longer reason is cut, since it may quote the client.
const MAX_REASON_LEN: usize = 512;

/// Which packets may give a reason in words. By default none may.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reasons {
    /// Zero until a CONNECT has been read.
    largest_packet: u32,
    is_wanted_in_acks: bool,
}

impl Reasons {
    pub fn asked_by(Connect { properties, .. }: &Connect<'_>) -> Self {
        Self {
            largest_packet: properties.maximum_packet_size().unwrap_or(u32::MAX),
            is_wanted_in_acks: properties.request_problem_information().unwrap_or(true),
        }
    }

    /// MQTT-3.1.2-29: a client can decline them in all but CONNACK and DISCONNECT.
    pub fn in_acks(self) -> Self {
        if self.is_wanted_in_acks { self } else { Self::default() }
    }

    /// MQTT-3.1.2-24: a request fails if its answer, of `body_len` bytes after the fixed header,
    /// could not be sent.
    pub fn check_room(self, body_len: usize) -> Result<(), Violation> {
        let header_len = 2 + body_len.ilog(128) as usize;
        if header_len + body_len <= self.largest_packet as usize {
            return Ok(());
        }
        let detail = "the answer would be over the client's Maximum Packet Size";
        Err(Violation::new(ReasonCode::ImplementationSpecificError, detail))
    }

    /// Appends a packet with `text`, or without if that is too large for the client (MQTT-3.2.2-19).
    #[cold]
    pub fn write(
        self,
        text: &str,
        out: &mut Vec<u8>,
        encode: impl Fn(Properties<'_>, &mut Vec<u8>) -> Result<(), EncodeError>,
    ) {
        let (start, mut block) = (out.len(), Vec::new());
        let fits = Property::ReasonString(&text[..text.floor_char_boundary(MAX_REASON_LEN)])
            .encode(&mut block)
            .and_then(|()| encode(Properties::from_encoded(&block), out))
            .is_ok_and(|()| out.len() - start <= self.largest_packet as usize);
        if !fits {
            out.truncate(start);
            encode(Properties::EMPTY, out).expect("an answer with no properties always fits");
            if (1..out.len() - start).contains(&(self.largest_packet as usize)) {
                out.truncate(start);
            }
        }
    }
}
