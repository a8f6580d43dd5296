//! Deliveries to a client: a head that is encoded once for all subscribers, and those that
//! must wait.

mod runs;

use std::collections::VecDeque;

use bytes::Bytes;

use super::aliases::{self, Aliases};
use super::mapping;
use super::receipts::{Fate, Receipt, Receipts};
use super::stored::reason;
use super::window::{Awaiting, Window};
use crate::buffer::{SHARE_FROM, Slice, Writer};
use crate::codec::mqtt::{
    Ack, AckKind, Connect, EncodedHead, MAX_REMAINING_LEN, PacketId, Property, PublishHead, Version,
};
use crate::engine::{Custody, Grant, Loan, Tag};
use crate::message::{Delivery, Layout, Message, Qos};
use crate::time::{Now, Timestamp};

/// A session's repeats are among the first deliveries of a connection.
const REPEATS_WITHIN: usize = 4096;

/// A delivery that waits for room in the window, or for a SUBACK.
#[derive(Debug)]
struct Kept {
    head: Box<[u8]>,
    payload: Bytes,
    qos: Qos,
    expires_at: Option<Timestamp>,
    receipt: Option<Box<Receipt>>,
}

impl Kept {
    fn len(&self) -> usize {
        size_of::<Self>() + self.head.len() + self.payload.len()
    }

    fn shared_len(&self) -> usize {
        if self.payload.len() >= SHARE_FROM { self.payload.len() } else { 0 }
    }
}

/// A delivery for this client alone, from a source such as a stream.
#[derive(Clone, Copy, Debug)]
pub(super) struct Addressed<'a> {
    /// Stands for the message's own.
    pub topic: &'a str,
    pub grant: Grant,
    /// User properties that follow the message's own.
    pub added: &'a [(&'a str, &'a str)],
    pub receipt: Option<Receipt>,
}

/// What the subscriptions that match a message make of it.
#[derive(Clone, Copy)]
struct Terms {
    qos: Qos,
    retain: bool,
    meta: bool,
    expires_at: Option<Timestamp>,
}

/// What a client that keeps up with plain subscriptions never needs.
#[derive(Debug, Default)]
struct Rare {
    kept: VecDeque<Kept>,
    held: Vec<Kept>,
    /// Of both.
    kept_bytes: usize,
    shared_bytes: usize,
    receipts: Receipts,
    /// For what differs from one subscriber to the next: identifiers, and a head that gets an alias.
    scratch: Vec<u8>,
    aliases: Option<Box<Aliases>>,
}

#[derive(Debug)]
pub(super) struct Outbound {
    version: Version,
    window: Window,
    largest_packet: u32,
    is_holding: bool,
    rare: Option<Box<Rare>>,
}

impl Outbound {
    pub fn new(Connect { version, properties, .. }: &Connect<'_>) -> Self {
        let largest_packet = properties.maximum_packet_size().unwrap_or(u32::MAX);
        Self {
            version: *version,
            window: Window::new(properties.receive_maximum().unwrap_or(u16::MAX)),
            largest_packet: largest_packet.min(MAX_REMAINING_LEN as u32),
            is_holding: false,
            rare: (properties.topic_alias_maximum().and_then(Aliases::new))
                .map(|aliases| Box::new(Rare { aliases: Some(aliases), ..Rare::default() })),
        }
    }

    #[inline]
    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    #[inline]
    pub fn kept_bytes(&self) -> usize {
        self.rare.as_ref().map_or(0, |rare| rare.kept_bytes)
    }

    pub fn memory(&self) -> usize {
        // Each has two small allocations of its own.
        const OVERHEAD: usize = 32;
        self.rare.as_deref().map_or(0, |Rare { kept, kept_bytes, shared_bytes, .. }| {
            kept_bytes - shared_bytes
                + kept.len() * OVERHEAD
                + (kept.capacity() - kept.len()) * size_of::<Kept>()
        })
    }

    /// Whether a delivery at `qos` would be written now, and not kept.
    #[inline]
    pub fn sends_at_once(&self, qos: Qos) -> bool {
        self.sends_so_many(qos, 1)
    }

    #[inline]
    fn sends_so_many(&self, qos: Qos, count: usize) -> bool {
        let is_first = || self.rare.as_ref().is_none_or(|rare| rare.kept.is_empty());
        !self.is_holding && (qos == Qos::AtMostOnce || (is_first() && self.window.room() >= count))
    }

    /// Keeps every new delivery, at any QoS, until [`release`](Self::release).
    pub fn hold(&mut self) {
        self.is_holding = true;
    }

    /// Treats what was held as if it were delivered now, in the same order.
    pub fn release(&mut self, now: Now, out: &mut Writer<'_>) {
        self.is_holding = false;
        let Some(rare) = &mut self.rare else { return };
        for held in std::mem::take(&mut rare.held) {
            if self.sends_at_once(held.qos) {
                self.write_kept(held, now, out);
            } else {
                self.rare().kept.push_back(held);
            }
        }
    }

    /// The next receipt of a delivery that the client has finished with.
    #[inline]
    pub fn poll_receipt(&mut self) -> Option<(Receipt, Fate)> {
        self.rare.as_mut()?.receipts.finished.pop_front()
    }

    pub fn await_drain(&mut self, loan: Loan) {
        self.rare().receipts.draining.push(loan);
    }

    #[inline]
    pub fn poll_drained(&mut self) -> Option<Loan> {
        self.rare.as_mut()?.receipts.draining.pop()
    }

    #[inline]
    pub fn deliver(
        &mut self,
        grants: &[Grant],
        delivery: &mut Delivery<'_>,
        custody: Option<Custody>,
        now: Now,
        out: &mut Writer<'_>,
    ) -> bool {
        let (message, version, receipt) =
            (delivery.message, self.version, custody.map(Receipt::Queue));
        let Some(terms @ Terms { qos, meta, .. }) = self.terms(grants, delivery, receipt, now)
        else {
            return false;
        };
        let shared =
            delivery.encoded(layout(version, qos != Qos::AtMostOnce, meta), |delivery, out| {
                encode_head(delivery, (message.topic, &[]), version, terms, now, out);
            });
        self.send(message, terms, receipt, now, out, |extra_properties, buffer| {
            if extra_properties.is_empty() {
                buffer.extend_from_slice(shared);
            } else if !shared.is_empty() {
                let head = PublishHead { extra_properties, ..EncodedHead::parse(shared) };
                head.encode(version, message.payload.len(), buffer).ok();
            }
        })
    }

    /// Returns `false` if the client can never take it. A receipt comes back then too.
    pub fn deliver_addressed(
        &mut self,
        Addressed { topic, grant, added, receipt }: Addressed<'_>,
        delivery: &Delivery<'_>,
        now: Now,
        out: &mut Writer<'_>,
    ) -> bool {
        let version = self.version;
        let is_taken = self.terms(&[grant], delivery, receipt, now).is_some_and(|terms| {
            for (name, value) in added.iter().filter(|_| version.is_v5()) {
                mapping::write_user_property(delivery, name, value, &mut self.rare().scratch);
            }
            self.send(delivery.message, terms, receipt, now, out, |extra_properties, buffer| {
                encode_head(delivery, (topic, extra_properties), version, terms, now, buffer);
            })
        });
        if !is_taken {
            self.give_back(receipt, Fate::Dropped);
        }
        is_taken
    }

    /// `None` if the message has expired. Leaves the subscription identifiers in `scratch`.
    #[inline]
    fn terms(
        &mut self,
        grants: &[Grant],
        delivery: &Delivery<'_>,
        receipt: Option<Receipt>,
        now: Now,
    ) -> Option<Terms> {
        let (message, expires_at) = (delivery.message, mapping::expires_at(delivery));
        if has_expired(expires_at, receipt, now) {
            return None;
        }
        // MQTT-3.3.4-2 and MQTT-3.3.4-4: one copy, at the highest QoS, with every identifier.
        let mut terms = Terms { qos: Qos::AtMostOnce, retain: false, meta: false, expires_at };
        self.rare.iter_mut().for_each(|rare| rare.scratch.clear());
        for grant in grants {
            terms.qos = terms.qos.max(grant.qos.min(message.qos));
            terms.retain |= grant.retain_as_published && message.retain;
            terms.meta |= grant.meta;
            if let Some(identifier) = grant.identifier.filter(|_| self.version.is_v5()) {
                let written = Property::SubscriptionIdentifier(identifier.get())
                    .encode(&mut self.rare().scratch);
                written.expect("the identifier came in this form");
            }
        }
        Some(terms)
    }

    /// `write_head` is given the properties in `scratch`, and appends nothing if they cannot fit.
    #[inline]
    fn send(
        &mut self,
        message: &Message<'_>,
        Terms { qos, retain, expires_at, .. }: Terms,
        receipt: Option<Receipt>,
        now: Now,
        out: &mut Writer<'_>,
        write_head: impl FnOnce(&[u8], &mut Vec<u8>),
    ) -> bool {
        let must_wait = !self.sends_at_once(qos);
        let mut waiting = Vec::new();
        let buffer = if must_wait { &mut waiting } else { out.bytes() };
        let start = buffer.len();
        write_head(self.rare.as_ref().map_or(&[], |rare| &rare.scratch), buffer);
        let len = buffer.len() - start;
        // MQTT-3.1.2-25: a packet that is too large for the client is left out.
        if len == 0 || len + message.payload.len() > self.largest_packet as usize {
            buffer.truncate(start);
            return false;
        }
        let mut head = EncodedHead(&mut buffer[start..]);
        head.set_flags(qos, retain);
        if must_wait {
            let (head, payload) = (waiting.into(), message.payload.to_shared());
            self.keep(Kept { head, payload, qos, expires_at, receipt: receipt.map(Box::new) });
        } else {
            self.age(&mut head, expires_at, now);
            self.complete(start, qos, message.payload, receipt, out);
        }
        true
    }

    /// MQTT-3.3.2-6: the client is told the time that is left.
    #[inline]
    fn age(&self, head: &mut EncodedHead<'_>, expires_at: Option<Timestamp>, now: Now) {
        if let Some(expiry) = expires_at.filter(|_| self.version.is_v5()) {
            head.set_expiry(mapping::seconds_left(expiry, now.wall));
        }
    }

    /// Ends the packet whose head begins at `start` in `out`. Every PUBLISH passes through here.
    #[inline]
    fn complete(
        &mut self,
        start: usize,
        qos: Qos,
        payload: Slice<'_>,
        receipt: Option<Receipt>,
        out: &mut Writer<'_>,
    ) {
        let buffer = out.bytes();
        if let Some(Rare { aliases: Some(aliases), scratch, .. }) = self.rare.as_deref_mut()
            && buffer.len() - start + payload.len() + aliases::GROWTH
                <= self.largest_packet as usize
        {
            aliases.apply(buffer, start, payload.len(), scratch);
        }
        if qos == Qos::AtMostOnce {
            self.give_back(receipt, Fate::Written);
        } else if let Some(Receipt::Queue(Custody::Session { tag, is_repeat })) = receipt {
            let mut head = EncodedHead(&mut buffer[start..]);
            head.set_packet_id(self.window.take_tag(tag));
            head.set_dup(is_repeat);
        } else {
            let id = self.window.take_id(qos);
            EncodedHead(&mut buffer[start..]).set_packet_id(id);
            if let Some(receipt) = receipt {
                self.rare().receipts.in_flight.insert(id, receipt);
            }
        }
        out.payload(payload);
    }

    #[inline]
    fn give_back(&mut self, receipt: Option<Receipt>, fate: Fate) {
        if let Some(receipt) = receipt {
            self.rare().receipts.finished.push_back((receipt, fate));
        }
    }

    fn keep(&mut self, kept: Kept) {
        let is_holding = self.is_holding;
        let rare = self.rare();
        rare.kept_bytes += kept.len();
        rare.shared_bytes += kept.shared_len();
        if is_holding {
            rare.held.push(kept);
        } else {
            rare.kept.push_back(kept);
        }
    }

    fn uncount(&mut self, kept: &Kept) {
        let rare = self.rare();
        rare.kept_bytes -= kept.len();
        rare.shared_bytes -= kept.shared_len();
    }

    #[inline]
    pub fn send_kept(&mut self, now: Now, out: &mut Writer<'_>) {
        while let Some(rare) = &mut self.rare {
            match rare.kept.pop_front_if(|_| self.window.room() > 0) {
                Some(kept) => self.write_kept(kept, now, out),
                None if rare.kept.is_empty() => return rare.kept.shrink_to_fit(),
                None => return,
            }
        }
    }

    fn write_kept(&mut self, mut kept: Kept, now: Now, out: &mut Writer<'_>) {
        self.uncount(&kept);
        let receipt = kept.receipt.map(|receipt| *receipt);
        if has_expired(kept.expires_at, receipt, now) {
            return self.give_back(receipt, Fate::Dropped);
        }
        self.age(&mut EncodedHead(&mut kept.head), kept.expires_at, now);
        let start = out.bytes().len();
        out.bytes().extend_from_slice(&kept.head);
        self.complete(start, kept.qos, (&kept.payload).into(), receipt, out);
    }

    pub fn reserve_tags(&mut self) {
        self.window.reserve_tags();
    }

    /// What the stored session knows this packet by, if it is one of its own.
    #[inline]
    pub fn tag_of(&self, id: PacketId) -> Option<Tag> {
        self.window.tag_of(id)
    }

    pub fn tag_answered(&mut self, tag: Tag, is_finished: bool) {
        if self.window.has_sent(tag) {
            if is_finished {
                self.window.free_tag(tag);
            }
            return;
        }
        // The client got it on an earlier connection, so a repeat that waits here must not follow.
        let is_answered = |kept: &Kept| {
            matches!(
                kept.receipt.as_deref(),
                Some(Receipt::Queue(Custody::Session { tag: own, is_repeat: true })) if *own == tag
            )
        };
        let Some(rare) = &mut self.rare else { return };
        let held = rare.held.iter().take(REPEATS_WITHIN).position(is_answered);
        let index = rare.kept.iter().take(REPEATS_WITHIN).position(is_answered);
        let kept = held.map(|index| rare.held.remove(index)).or_else(|| rare.kept.remove(index?));
        kept.iter().for_each(|kept| self.uncount(kept));
    }

    /// Takes the last acknowledgement of a packet.
    #[inline]
    fn finish(&mut self, id: PacketId, expected: Awaiting, is_refused: bool) {
        if self.window.advance(id, expected, Awaiting::Nothing)
            && let Some(rare) = &mut self.rare
        {
            rare.receipts.finish(id, if is_refused { Fate::Refused } else { Fate::Delivered });
        }
    }

    #[inline]
    pub fn acknowledged(&mut self, id: PacketId, is_refused: bool) {
        self.finish(id, Awaiting::PubAck, is_refused);
    }

    pub fn received(&mut self, ack: &Ack<'_>, out: &mut Writer<'_>) {
        let id = ack.packet_id;
        if ack.reason.is_error() {
            return self.finish(id, Awaiting::PubRec, true);
        }
        let is_known = [Awaiting::PubRec, Awaiting::PubComp]
            .into_iter()
            .any(|state| self.window.advance(id, state, Awaiting::PubComp));
        AckKind::PubRel.encode(id, reason(is_known), self.version, out.bytes());
    }

    pub fn completed(&mut self, ack: &Ack<'_>) {
        self.finish(ack.packet_id, Awaiting::PubComp, false);
    }
}

fn is_repeat(receipt: Option<Receipt>) -> bool {
    matches!(receipt, Some(Receipt::Queue(Custody::Session { is_repeat: true, .. })))
}

/// MQTT-3.3.2-5: a message whose delivery has begun no longer expires.
#[inline]
fn has_expired(expires_at: Option<Timestamp>, receipt: Option<Receipt>, now: Now) -> bool {
    expires_at.is_some_and(|expiry| expiry < now.wall) && !is_repeat(receipt)
}

#[inline]
pub(super) fn layout(version: Version, is_acknowledged: bool, meta: bool) -> Layout {
    match (version.is_v5(), meta, is_acknowledged) {
        (false, _, false) => Layout::Mqtt3,
        (false, _, true) => Layout::Mqtt3Acknowledged,
        (true, false, false) => Layout::Mqtt5,
        (true, false, true) => Layout::Mqtt5Acknowledged,
        (true, true, false) => Layout::Mqtt5Meta,
        (true, true, true) => Layout::Mqtt5MetaAcknowledged,
    }
}

/// Appends nothing if MQTT has no room for the message.
fn encode_head(
    delivery: &Delivery<'_>,
    (topic, extra_properties): (&str, &[u8]),
    version: Version,
    Terms { qos, meta, .. }: Terms,
    now: Now,
    out: &mut Vec<u8>,
) {
    let message = delivery.message;
    delivery.with_scratch(|properties| {
        if version.is_v5() {
            mapping::write_properties(delivery, meta, now.wall, properties);
        } else {
            mapping::note_unsent_fields(delivery);
        }
        let head = PublishHead { qos, topic, properties, extra_properties, ..Default::default() };
        head.encode(version, message.payload.len(), out).ok();
    });
}
