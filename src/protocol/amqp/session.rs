//! One session: its links, and whose turn it is to use its window.
//!
//! After every call, either the window is shut or no consumer is ready to send.

use std::collections::{BTreeMap, VecDeque};

use super::attach::{acceptance, refusal};
use super::consumer::Consumer;
use super::fault::{Ends, Fault};
use super::publisher::{Publisher, Unfinished};
use super::settlement::{SessionId, Settlements};
use super::subscriptions::{Place, Subscriptions, Waiting};
use super::terminus::{Feed, Route};
use super::window::{HANDLE_MAX, Window};
use crate::buffer::{Slice, Writer};
use crate::codec::amqp::{
    Attach, Begin, Condition, DeliveryState, Detach, Disposition, Flow, FrameBody, Handle, Role,
    Transfer,
};
use crate::engine::Publish;
use crate::message::Delivery;
use crate::protocol::{Context, Scratch, Step};
use crate::time::Timestamp;

/// The most links of one connection, with those that it has been refused and has not detached.
const MOST_LINKS: usize = 20_000;

/// What the sessions of one connection have in common.
#[derive(Debug, Default)]
pub struct Shared {
    pub subscriptions: Subscriptions,
    pub settlements: Settlements,
    /// Publishers that are owed credit, each at most once.
    pub owed: Vec<Place>,
    unfinished: Unfinished,
    links: usize,
}

#[derive(Debug)]
enum Link {
    Publisher(Publisher),
    Consumer(Consumer),
    /// The broker has detached it. Frames for it are ignored until the client does too.
    Detached,
}

#[derive(Debug)]
pub struct Session {
    pub id: SessionId,
    window: Window,
    handle_max: Handle,
    links: BTreeMap<Handle, Link>,
    /// Consumers that wait only for the window, each at most once.
    line: VecDeque<Handle>,
}

impl Session {
    pub fn begin(id: SessionId, begin: &Begin<'_>, max_frame_size: u32, out: &mut Vec<u8>) -> Self {
        Self {
            id,
            window: Window::begin(id.channel, begin, max_frame_size, out),
            handle_max: begin.handle_max,
            links: BTreeMap::new(),
            line: VecDeque::new(),
        }
    }

    /// Lets go of every link.
    pub fn end(self, shared: &mut Shared, cx: &mut Context<'_>) {
        shared.owed.retain(|place| place.session != self.id.channel);
        shared.links -= self.links.len();
        for link in self.links.into_values() {
            if let Link::Consumer(Consumer { channel, feed, .. }) = link {
                shared.subscriptions.close(channel, feed, cx.requests);
            }
        }
    }

    pub fn attach(
        &mut self,
        attach: &Attach<'_>,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> Result<(), Ends> {
        self.check_handle(attach.handle, shared)?;
        let acceptance = acceptance(attach, cx.environment.limits.message, &self.window)?;
        let refusal = refusal(attach, &self.window)?;
        let place = Place { session: self.id.channel, handle: attach.handle };
        let link = match attach.role {
            Role::Sender => Route::resolve(attach, cx.catalog).map(|route| {
                cx.out.bytes().extend_from_slice(&acceptance);
                let mut publisher = Publisher::new(attach, route, shared.unfinished.clone());
                if cx.slowed {
                    owe_credit(&mut publisher, place, shared);
                } else {
                    self.window.write_flow(publisher.grant(), &mut cx.out);
                }
                Link::Publisher(publisher)
            }),
            Role::Receiver => Feed::resolve(attach).and_then(|feed| {
                let channel = shared.subscriptions.open(place, &feed, cx.requests)?;
                let refusal = refusal.clone();
                shared.subscriptions.waiting = Some(Waiting { channel, acceptance, refusal });
                Ok(Link::Consumer(Consumer::new(attach, channel, feed)))
            }),
        };
        let link = link.unwrap_or_else(|fault| {
            cx.out.bytes().extend_from_slice(&refusal);
            self.write_detach(attach.handle, &fault, cx);
            Link::Detached
        });
        self.links.insert(attach.handle, link);
        shared.links += 1;
        Ok(())
    }

    fn check_handle(&self, handle: Handle, shared: &Shared) -> Result<(), Ends> {
        let ends = |condition, reason: String| Err(Ends::Session(Fault::new(condition, reason)));
        if handle > HANDLE_MAX {
            // Section 2.7.2 has this end the connection.
            let reason = format!("handle {handle} is above handle-max, {HANDLE_MAX}");
            Err(Ends::Connection(Fault::new(Condition::FramingError, reason)))
        } else if handle > self.handle_max {
            ends(Condition::NotAllowed, format!("handle {handle} is above the client's own limit"))
        } else if self.links.contains_key(&handle) {
            ends(Condition::HandleInUse, format!("handle {handle} is attached already"))
        } else if shared.links >= MOST_LINKS {
            let reason = format!("a connection may have at most {MOST_LINKS} links");
            ends(Condition::ResourceLimitExceeded, reason)
        } else {
            Ok(())
        }
    }

    pub fn detach(&mut self, detach: &Detach<'_>, shared: &mut Shared, cx: &mut Context<'_>) {
        let Detach { handle, closed, .. } = *detach;
        // fe2o3-amqp can detach a refused link twice, and the second does no harm.
        let Some(link) = self.links.remove(&handle) else { return };
        shared.links -= 1;
        if !matches!(link, Link::Detached) {
            Detach { handle, closed, error: None }.encode_frame(self.id.channel, cx.out.bytes());
        }
        self.release(handle, link, shared, cx);
    }

    /// Ends a link from the broker's side.
    pub fn fail(
        &mut self,
        handle: Handle,
        fault: &Fault,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        if let Some(link) = self.links.get_mut(&handle) {
            let link = std::mem::replace(link, Link::Detached);
            self.write_detach(handle, fault, cx);
            self.release(handle, link, shared, cx);
        }
    }

    fn write_detach(&self, handle: Handle, fault: &Fault, cx: &mut Context<'_>) {
        let detach = Detach { handle, closed: true, error: Some(fault.info()) };
        detach.encode_frame(self.id.channel, cx.out.bytes());
    }

    fn release(&mut self, handle: Handle, link: Link, shared: &mut Shared, cx: &mut Context<'_>) {
        match link {
            Link::Consumer(Consumer { channel, feed, .. }) => {
                self.line.retain(|&waiting| waiting != handle);
                shared.subscriptions.close(channel, feed, cx.requests);
            }
            Link::Publisher(Publisher { owed: true, .. }) => {
                shared.owed.retain(|at| (at.session, at.handle) != (self.id.channel, handle));
            }
            Link::Publisher(_) | Link::Detached => {}
        }
    }

    pub fn flow(
        &mut self,
        flow: &Flow<'_>,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> Result<(), Ends> {
        self.window.update(flow);
        if let Some(handle) = flow.handle {
            match self.links.get_mut(&handle).ok_or_else(|| unattached(handle))? {
                Link::Publisher(publisher) => {
                    publisher.update(flow);
                    owe_credit(publisher, Place { session: self.id.channel, handle }, shared);
                }
                Link::Consumer(consumer) => {
                    consumer.update(flow);
                    consumer.finish_drain(&mut self.window, &mut cx.out);
                    line_up(&mut self.line, handle, consumer);
                }
                Link::Detached => {}
            }
        }
        self.send_kept(cx.now.wall, &mut cx.out);
        if flow.echo {
            let state = match flow.handle.and_then(|handle| self.links.get(&handle)) {
                Some(Link::Publisher(publisher)) => publisher.flow(),
                Some(Link::Consumer(consumer)) => consumer.flow(),
                Some(Link::Detached) | None => Flow::default(),
            };
            self.window.write_flow(state, &mut cx.out);
        }
        Ok(())
    }

    /// Gives the window to the consumers in line, a message at a time.
    fn send_kept(&mut self, now: Timestamp, out: &mut Writer<'_>) {
        while self.window.has_room()
            && let Some(handle) = self.line.pop_front()
        {
            let Some(Link::Consumer(consumer)) = self.links.get_mut(&handle) else { continue };
            consumer.in_line = false;
            if consumer.is_ready() {
                consumer.send_next(now, &mut self.window, out);
            }
            consumer.finish_drain(&mut self.window, out);
            line_up(&mut self.line, handle, consumer);
        }
    }

    pub fn grant_credit(&mut self, handle: Handle, out: &mut Writer<'_>) {
        if let Some(Link::Publisher(publisher)) = self.links.get_mut(&handle) {
            self.window.write_flow(publisher.grant(), out);
        }
    }

    #[inline]
    pub fn transfer<'a>(
        &mut self,
        transfer: &Transfer<'_>,
        payload: Slice<'a>,
        scratch: &'a mut Scratch,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> Result<Step<'a>, Ends> {
        self.window.received(&mut cx.out);
        let handle = transfer.handle;
        let result = match self.links.get_mut(&handle).ok_or_else(|| unattached(handle))? {
            Link::Publisher(publisher) => {
                let received = publisher.receive(transfer, payload, cx.environment.limits.message);
                owe_credit(publisher, Place { session: self.id.channel, handle }, shared);
                received.and_then(|received| {
                    let Some((envelope, whole)) = received else { return Ok(Step::Done) };
                    let publish = publisher.publish(envelope, whole, scratch);
                    // A settled message has no outcome, so only its link's end can say that it failed.
                    if envelope.settled {
                        return publish.map(Step::Publish);
                    }
                    let token = shared.settlements.expect(self.id, envelope);
                    Ok(match publish {
                        Ok(publish) => Step::Publish(Publish { ack: Some(token), ..publish }),
                        Err(fault) => {
                            shared.settlements.decide(token, Err(fault));
                            Step::Done
                        }
                    })
                })
            }
            Link::Consumer(_) => {
                Err(Fault::new(Condition::NotAllowed, "a transfer came on a link that receives"))
            }
            Link::Detached => Ok(Step::Done),
        };
        Ok(result.unwrap_or_else(|fault| {
            self.fail(handle, &fault, shared, cx);
            Step::Done
        }))
    }

    /// A receiver that gives an outcome without settling waits for the sender to (section 2.6.12).
    pub fn disposition(&self, disposition: &Disposition<'_>, out: &mut Writer<'_>) {
        let Disposition { role: Role::Receiver, settled: false, state: Some(state), .. } =
            disposition
        else {
            return;
        };
        // An error or annotations might not fit the client's own frame size.
        let state = match *state {
            DeliveryState::Rejected(_) => DeliveryState::Rejected(Default::default()),
            DeliveryState::Modified(_) => DeliveryState::Modified(Default::default()),
            state @ (DeliveryState::Accepted(_) | DeliveryState::Released(_)) => state,
            _ => return,
        };
        let answer =
            Disposition { role: Role::Sender, settled: true, state: Some(state), ..*disposition };
        answer.encode_frame(self.id.channel, out.bytes());
    }

    #[inline]
    pub fn deliver(
        &mut self,
        handle: Handle,
        delivery: &mut Delivery<'_>,
        meta: bool,
        now: Timestamp,
        out: &mut Writer<'_>,
    ) -> bool {
        let Some(Link::Consumer(consumer)) = self.links.get_mut(&handle) else { return true };
        let fits = consumer.deliver(delivery, meta, now, &mut self.window, out);
        line_up(&mut self.line, handle, consumer);
        fits
    }

    #[inline]
    pub fn kept(&self, handle: Handle) -> usize {
        match self.links.get(&handle) {
            Some(Link::Consumer(consumer)) => consumer.kept(),
            _ => 0,
        }
    }
}

/// One that is part-way through a message goes first: some clients cannot take two interleaved.
#[inline]
fn line_up(line: &mut VecDeque<Handle>, handle: Handle, consumer: &mut Consumer) {
    if !consumer.in_line && consumer.is_ready() {
        consumer.in_line = true;
        if consumer.is_mid_message() { line.push_front(handle) } else { line.push_back(handle) }
    }
}

#[inline]
fn owe_credit(publisher: &mut Publisher, place: Place, shared: &mut Shared) {
    if !publisher.owed && publisher.wants_credit() {
        publisher.owed = true;
        shared.owed.push(place);
    }
}

fn unattached(handle: Handle) -> Ends {
    let reason = format!("handle {handle} is not attached");
    Ends::Session(Fault::new(Condition::UnattachedHandle, reason))
}
