//! A session's numbering and windows (section 2.5.6), and the frames that depend on them.

use std::collections::BTreeMap;

use crate::buffer::{Slice, Writer};
use crate::codec::amqp::{Begin, Flow, FrameBody, Handle, Serial, Transfer};

/// The highest handle of a session.
pub const HANDLE_MAX: Handle = Handle(u16::MAX as u32);
/// Both of the broker's windows. Link credit is what paces a sender, so these never close.
const WIDE_OPEN: u32 = i32::MAX as u32;
const FIRST_TRANSFER: Serial = Serial(0);

/// How many deliveries of its session came before one. Its low bits are the delivery's id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeliveryNumber(i64);

impl DeliveryNumber {
    fn id(self) -> Serial {
        Serial(self.0 as u32)
    }

    /// The nearest number that has this id.
    fn nearest(self, id: Serial) -> Self {
        Self(self.0 + i64::from(id.since(self.id()).cast_signed()))
    }
}

#[derive(Debug)]
pub struct Window {
    pub channel: u16,
    pub max_frame_size: u32,
    next_incoming: Serial,
    /// `next_incoming` as the client was last told it.
    announced: Serial,
    next_outgoing: Serial,
    next_delivery: DeliveryNumber,
    /// The link of each delivery whose outcome matters to its source.
    unsettled: BTreeMap<DeliveryNumber, Handle>,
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
            next_delivery: DeliveryNumber::default(),
            unsettled: BTreeMap::new(),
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

    /// Notes that the next delivery to begin awaits its outcome.
    pub fn remember_next(&mut self, handle: Handle) -> DeliveryNumber {
        self.unsettled.insert(self.next_delivery, handle);
        self.next_delivery
    }

    pub fn forget(&mut self, number: DeliveryNumber) {
        self.unsettled.remove(&number);
    }

    /// Removes the deliveries that await their outcome, from `first` on to `last`.
    pub fn take_unsettled(
        &mut self,
        first: Serial,
        last: Serial,
    ) -> impl Iterator<Item = (DeliveryNumber, Handle)> {
        let from = self.next_delivery.nearest(first);
        let to = DeliveryNumber(from.0 + i64::from(last.since(first)));
        self.unsettled.extract_if(from..=to, |_, _| true)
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
            let tag = self.next_delivery.id().0.to_be_bytes();
            let mut transfer = Transfer { handle, settled: Some(settled), ..Transfer::default() };
            if sent == 0 {
                transfer.delivery_id = Some(self.next_delivery.id());
                transfer.delivery_tag = Some(&tag);
                transfer.message_format = Some(Transfer::STANDARD_FORMAT);
                self.next_delivery.0 += 1;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_ids_finds_its_deliveries_across_the_wrap() {
        let mut window = Window::begin(0, &Begin::default(), 512, &mut Vec::new());
        for (handle, number) in (0..).zip((1 << 32) - 3..(1 << 32) + 3) {
            window.next_delivery = DeliveryNumber(number);
            window.remember_next(Handle(handle));
        }
        let mut take = |first, last| {
            Vec::from_iter(
                window.take_unsettled(Serial(first), Serial(last)).map(|(_, link)| link.0),
            )
        };
        assert_eq!(take(u32::MAX - 1, 1), [1, 2, 3, 4]);
        assert_eq!(take(u32::MAX, 0), [0; 0]);
        assert_eq!(take(3 << 30, 1 << 29), [0, 5]);
    }
}
