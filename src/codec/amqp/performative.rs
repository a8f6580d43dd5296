//! The nine performatives (section 2.7), with every field.
//!
//! Make one with struct update syntax: `Flow { echo: true, ..Flow::default() }`.

use super::composite::{Composite, Decode, choice, composite};
use super::reader::Reader;
use super::{
    DecodeError, DeliveryState, Descriptor, ErrorInfo, Handle, Map, ReceiverSettleMode, Role,
    SenderSettleMode, Serial, Source, Symbols, TargetKind,
};

choice! {
    /// The body of an AMQP frame, less its payload.
    Performative {
        Open(Open<'a>),
        Begin(Begin<'a>),
        Attach(Attach<'a>),
        Flow(Flow<'a>),
        Transfer(Transfer<'a>),
        Disposition(Disposition<'a>),
        Detach(Detach<'a>),
        End(End<'a>),
        Close(Close<'a>),
    }
}

impl<'a> Performative<'a> {
    /// Decodes a frame's body, and gives its payload too, which only a transfer may have.
    #[inline]
    pub fn decode(body: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        let mut reader = Reader(body);
        let performative = Decode::decode(&mut reader)?;
        if !matches!(performative, Self::Transfer(_)) {
            reader.finish()?;
        }
        Ok((performative, reader.0))
    }

    /// What a frame's body holds. With this, the three frequent performatives can be decoded
    /// directly, and not into an enum as large as an attach.
    #[inline]
    pub fn peek(body: &[u8]) -> Result<Descriptor, DecodeError> {
        Descriptor::read(&mut Reader(body))
    }
}

composite! {
    /// Begins a connection.
    Open<'a> {
        container_id: &'a str,
        hostname: Option<&'a str>,
        max_frame_size: u32 = u32::MAX,
        channel_max: u16 = u16::MAX,
        /// In milliseconds. Zero is the same as none.
        idle_time_out: Option<u32>,
        outgoing_locales: Symbols<'a>,
        incoming_locales: Symbols<'a>,
        offered_capabilities: Symbols<'a>,
        desired_capabilities: Symbols<'a>,
        properties: Map<'a>,
    }
}

composite! {
    /// Begins a session on a channel.
    Begin<'a> {
        /// In an answer, the channel of the begin that it answers.
        remote_channel: Option<u16>,
        next_outgoing_id: Serial,
        incoming_window: u32,
        outgoing_window: u32,
        handle_max: Handle = Handle(u32::MAX),
        offered_capabilities: Symbols<'a>,
        desired_capabilities: Symbols<'a>,
        properties: Map<'a>,
    }
}

composite! {
    /// Attaches a link to a session.
    Attach<'a> {
        name: &'a str,
        handle: Handle,
        role: Role,
        snd_settle_mode: SenderSettleMode = SenderSettleMode::Mixed,
        rcv_settle_mode: ReceiverSettleMode = ReceiverSettleMode::First,
        source: Option<Source<'a>>,
        target: Option<TargetKind<'a>>,
        /// From delivery tag to state. Present, even if empty, when a link is resumed.
        unsettled: Option<Map<'a>>,
        incomplete_unsettled: bool = false,
        /// A sender must give it.
        initial_delivery_count: Option<Serial>,
        /// Zero is the same as none.
        max_message_size: Option<u64>,
        offered_capabilities: Symbols<'a>,
        desired_capabilities: Symbols<'a>,
        properties: Map<'a>,
    }
}

composite! {
    /// Gives a session's windows and, with a handle, a link's credit.
    Flow<'a> {
        next_incoming_id: Option<Serial>,
        incoming_window: u32,
        next_outgoing_id: Serial,
        outgoing_window: u32,
        handle: Option<Handle>,
        delivery_count: Option<Serial>,
        link_credit: Option<u32>,
        available: Option<u32>,
        drain: bool = false,
        echo: bool = false,
        properties: Map<'a>,
    }
}

impl<'a> Flow<'a> {
    /// Decodes a frame's body.
    #[inline]
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        decode_whole(body)
    }
}

composite! {
    /// Carries a message, or a part of one.
    Transfer<'a> {
        handle: Handle,
        /// This and the next two may be left out after a delivery's first frame.
        delivery_id: Option<Serial>,
        delivery_tag: Option<&'a [u8]>,
        message_format: Option<u32>,
        settled: Option<bool>,
        more: bool = false,
        rcv_settle_mode: Option<ReceiverSettleMode>,
        state: Option<DeliveryState<'a>>,
        resume: bool = false,
        aborted: bool = false,
        batchable: bool = false,
    }
}

impl<'a> Transfer<'a> {
    /// The longest delivery tag that may be sent (section 2.8.7).
    pub const MAX_TAG_LEN: usize = 32;
    /// The `message_format` of the messages that part 3 defines.
    pub const STANDARD_FORMAT: u32 = 0;

    /// Decodes a frame's body, and gives its payload too.
    #[inline]
    pub fn decode(body: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        let mut reader = Reader(body);
        Ok((Self::read_described(&mut reader)?, reader.0))
    }
}

composite! {
    /// Gives the state of a range of deliveries.
    Disposition<'a> {
        role: Role,
        first: Serial,
        /// `None` means `first` alone.
        last: Option<Serial>,
        settled: bool = false,
        state: Option<DeliveryState<'a>>,
        batchable: bool = false,
    }
}

impl<'a> Disposition<'a> {
    /// Decodes a frame's body.
    #[inline]
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        decode_whole(body)
    }

    /// Whether `delivery` is in the range.
    #[inline]
    pub fn covers(&self, delivery: Serial) -> bool {
        delivery.is_within(self.first, self.last.unwrap_or(self.first))
    }
}

composite! {
    /// Detaches a link from its session.
    Detach<'a> {
        handle: Handle,
        /// The link ends for good, and cannot be resumed.
        closed: bool = false,
        error: Option<ErrorInfo<'a>>,
    }
}

composite! {
    /// Ends a session.
    End<'a> {
        error: Option<ErrorInfo<'a>>,
    }
}

composite! {
    /// Ends a connection.
    Close<'a> {
        error: Option<ErrorInfo<'a>>,
    }
}

#[inline]
pub(super) fn decode_whole<'a, T: Decode<'a>>(body: &'a [u8]) -> Result<T, DecodeError> {
    let mut reader = Reader(body);
    let decoded = T::decode(&mut reader)?;
    reader.finish()?;
    Ok(decoded)
}
