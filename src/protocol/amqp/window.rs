//! A session's numbering and windows (section 2.5.6), and the frames that depend on them.

use crate::buffer::{Slice, Writer};
use crate::codec::amqp::{Begin, Flow, FrameBody, Handle, Serial, Transfer};

/// The highest handle of a session.
pub const HANDLE_MAX: Handle = Handle(u16::MAX as u32);
/// Both of the broker's windows. Link credit is what paces a sender, so these never close.
const WIDE_OPEN: u32 = i32::MAX as u32;
const FIRST_TRANSFER: Serial = Serial(0);

#[derive(Debug)]
pub struct Window {
    pub channel: u16,
    pub max_frame_size: u32,
    next_incoming: Serial,
    /// `next_incoming` as the client was last told it.
    announced: Serial,
    next_outgoing: Serial,
    next_delivery: Serial,
    /// How many more transfer frames the client will take.
    room: u32,
}

impl Window {
    /// Answers the client's begin.
    pub fn begin(channel: u16, begin: &Begin<'_>, max_frame_size: u32, out: &mut Vec<u8>) -> Self {
        let answer = Begin {
            remote_channel: Some(channel),
            next_outgoing_id: FIRST_TRANSFER,
            incoming_window: WIDE_OPEN,
            outgoing_window: WIDE_OPEN,
            handle_max: HANDLE_MAX,
            ..Begin::default()
        };
        answer.encode_frame(channel, out);
        Self {
            channel,
            max_frame_size,
            next_incoming: begin.next_outgoing_id,
            announced: begin.next_outgoing_id,
            next_outgoing: FIRST_TRANSFER,
            next_delivery: Serial(0),
            room: begin.incoming_window,
        }
    }

    pub fn has_room(&self) -> bool {
        self.room > 0
    }

    /// Frames that the client had not yet seen when it wrote `flow` count against its window.
    pub fn update(&mut self, flow: &Flow<'_>) {
        let unseen = self.next_outgoing.since(flow.next_incoming_id.unwrap_or(FIRST_TRANSFER));
        self.room = flow.incoming_window.saturating_sub(unseen);
    }

    /// Counts a transfer frame from the client, and renews the window long before it runs out.
    #[inline]
    pub fn received(&mut self, out: &mut Writer<'_>) {
        self.next_incoming = self.next_incoming.next();
        if self.next_incoming.since(self.announced) > WIDE_OPEN / 2 {
            self.write_flow(Flow::default(), out);
        }
    }

    /// Writes `link`, a flow with only a link's fields or none, with the session's filled in.
    pub fn write_flow(&mut self, link: Flow<'_>, out: &mut Writer<'_>) {
        self.announced = self.next_incoming;
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming),
            incoming_window: WIDE_OPEN,
            next_outgoing_id: self.next_outgoing,
            outgoing_window: WIDE_OPEN,
            ..link
        };
        flow.encode_frame(self.channel, out.bytes());
    }

    /// Writes the message that `parts` make, less its first `sent` bytes, as far as the window
    /// allows. Returns how many of its bytes have now been sent. A message has at least one.
    #[inline]
    pub fn write_transfers(
        &mut self,
        handle: Handle,
        settled: bool,
        parts: [Slice<'_>; 3],
        mut sent: usize,
        out: &mut Writer<'_>,
    ) -> usize {
        let size: usize = parts.iter().map(|part| part.len()).sum();
        while sent < size && self.has_room() {
            let tag = self.next_delivery.0.to_be_bytes();
            let mut transfer = Transfer { handle, settled: Some(settled), ..Transfer::default() };
            if sent == 0 {
                transfer.delivery_id = Some(self.next_delivery);
                transfer.delivery_tag = Some(&tag);
                transfer.message_format = Some(Transfer::STANDARD_FORMAT);
                self.next_delivery = self.next_delivery.next();
            }
            let len =
                transfer.encode_part(self.channel, size - sent, self.max_frame_size, out.bytes());
            write_range(parts, sent, len, out);
            sent += len;
            self.next_outgoing = self.next_outgoing.next();
            self.room -= 1;
        }
        sent
    }
}

#[inline]
fn write_range(parts: [Slice<'_>; 3], mut skip: usize, mut len: usize, out: &mut Writer<'_>) {
    for part in parts {
        let start = skip.min(part.len());
        let taken = len.min(part.len() - start);
        out.payload(part.narrow(&part.bytes()[start..start + taken]));
        skip -= start;
        len -= taken;
    }
}
