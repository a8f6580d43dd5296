//! Reason strings, for the clients that can take them.

use crate::codec::mqtt::{Connect, EncodeError, Properties, Property};

/// A longer reason is cut, since it may quote the client.
const MAX_REASON_LEN: usize = 512;

/// Which packets may give a reason in words. By default none may.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reasons {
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
        }
    }
}
