//! How a session's links are attached, refused and detached.

use super::{Link, Session};
use crate::codec::amqp::{Attach, Condition, Detach, FrameBody, Handle, Role};
use crate::engine::QueueRequest;
use crate::protocol::Context;
use crate::protocol::amqp::attach;
use crate::protocol::amqp::consumer::Consumer;
use crate::protocol::amqp::fault::{Ends, Fault};
use crate::protocol::amqp::publisher::Publisher;
use crate::protocol::amqp::shared::{AWAITED, Shared, UNAWAITED, Waiting, ask_queue};
use crate::protocol::amqp::terminus::{Destination, Owned, Supply};
use crate::protocol::amqp::window::HANDLE_MAX;

/// The most links of one connection, with those that it has been refused and has not detached.
const MOST_LINKS: usize = 20_000;

/// A link that has passed the checks that need no engine.
struct Opened {
    link: Link,
    owned: Option<Owned>,
    acceptance: Vec<u8>,
    /// The engine has the last word.
    is_awaited: bool,
}

impl Session {
    pub fn attach(
        &mut self,
        attach: &Attach<'_>,
        client: &str,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> Result<(), Ends> {
        let handle = attach.handle;
        self.check_handle(handle, shared)?;
        let refusal = attach::refusal(attach, &self.window).map_err(Ends::Session)?;
        let opened = match attach.role {
            Role::Sender => self.open_publisher(attach, shared, cx),
            Role::Receiver => self.open_consumer(attach, client, shared, cx),
        };
        shared.links += 1;
        match opened {
            Ok(Opened { link, owned, acceptance, is_awaited }) => {
                self.links.insert(handle, link);
                self.owned.extend(owned.map(|owned| (handle, owned)));
                if is_awaited {
                    let place = self.place(handle);
                    shared.waiting = Some(Waiting::Attach { place, acceptance, refusal });
                } else {
                    self.accept(handle, &acceptance, shared, cx);
                }
            }
            Err(fault) => {
                self.links.insert(handle, Link::Detached);
                cx.out.bytes().extend_from_slice(&refusal);
                self.fail(handle, &fault, shared, cx);
            }
        }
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

    fn open_publisher(
        &self,
        attach: &Attach<'_>,
        shared: &Shared,
        cx: &mut Context<'_>,
    ) -> Result<Opened, Fault> {
        let destination = Destination::resolve(attach, cx)?;
        cx.logged(destination.check(cx)).map_err(|_| Fault::denied())?;
        let most = cx.environment.limits.message;
        let acceptance = attach::of_sender(attach, &destination, most, &self.window)?;
        let Destination { route, missing, owned, .. } = destination;
        let is_awaited = missing.is_some();
        if let Some((name, spec)) = missing {
            ask_queue(AWAITED, name, QueueRequest::Ensure(spec), cx);
        }
        let link = Link::Publisher(Publisher::new(attach, route, shared.unfinished.clone()));
        Ok(Opened { link, owned, acceptance, is_awaited })
    }

    fn open_consumer(
        &self,
        attach: &Attach<'_>,
        client: &str,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> Result<Opened, Fault> {
        let mut supply = Supply::resolve(attach, client, cx)?;
        cx.logged(supply.check(cx)).map_err(|_| Fault::denied())?;
        let acceptance = attach::of_receiver(attach, &supply, &self.window)?;
        let (owned, place) = (supply.owned.take(), self.place(attach.handle));
        let link =
            Link::Consumer(Consumer::open(attach, supply, (client, place), shared, cx)?.into());
        Ok(Opened { link, owned, acceptance, is_awaited: true })
    }

    pub fn accept(
        &mut self,
        handle: Handle,
        frame: &[u8],
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        cx.out.bytes().extend_from_slice(frame);
        let place = self.place(handle);
        match self.links.get_mut(&handle) {
            Some(Link::Publisher(publisher)) if cx.slowed => {
                super::inbound::owe_credit(publisher, place, shared);
            }
            _ => self.grant_credit(handle, &mut cx.out),
        }
    }

    /// The answer waits for whatever the client may count on once it has that.
    pub fn detach(&mut self, detach: &Detach<'_>, shared: &mut Shared, cx: &mut Context<'_>) {
        let Detach { handle, closed, .. } = *detach;
        let reader = self.consumer(handle).and_then(Consumer::group_reader);
        // fe2o3-amqp can detach a refused link twice, and the second does no harm.
        let Some(link) = self.links.remove(&handle) else { return };
        shared.links -= 1;
        if matches!(link, Link::Detached) {
            return;
        }
        self.release(handle, link, true, shared, cx);
        let deleted = match self.owned.remove(&handle) {
            Some(Owned::Temporary(name)) => Some((name, false)),
            Some(Owned::Subscription(name)) if closed => Some((name, true)),
            _ => None,
        };
        let (session, answer) = (self.id.channel, Detach { handle, closed, error: None });
        if deleted.is_none() && reader.is_none() {
            return answer.encode_frame(session, cx.out.bytes());
        }
        if let Some((name, if_unused)) = deleted {
            ask_queue(AWAITED, name, QueueRequest::Delete { if_unused }, cx);
        }
        shared.waiting = Some(Waiting::Detach { session, answer, reader });
    }

    /// Ends a link from the broker's side.
    pub fn fail(
        &mut self,
        handle: Handle,
        fault: &Fault,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        let Some(link) = self.links.insert(handle, Link::Detached) else {
            unreachable!("only a link that is attached can fail");
        };
        let detach = Detach { handle, closed: true, error: Some(fault.info()) };
        detach.encode_frame(self.id.channel, cx.out.bytes());
        shared.report(fault, cx);
        self.release(handle, link, false, shared, cx);
        self.owned.remove(&handle).into_iter().for_each(|owned| abandon(owned, cx));
    }

    /// Lets go of every link. The client `is_answerable` unless the broker ends the session.
    pub fn end(mut self, is_answerable: bool, shared: &mut Shared, cx: &mut Context<'_>) {
        shared.owed.retain(|place| place.session != self.id.channel);
        shared.links -= self.links.len();
        for link in self.links.into_values() {
            if let Link::Consumer(consumer) = link {
                consumer.close(is_answerable, &mut self.window, shared, cx);
            }
        }
        self.owned.into_values().for_each(|owned| abandon(owned, cx));
    }

    fn release(
        &mut self,
        handle: Handle,
        link: Link,
        is_answerable: bool,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) {
        match link {
            Link::Consumer(consumer) => {
                if consumer.in_line {
                    self.line.retain(|&waiting| waiting != handle);
                }
                consumer.close(is_answerable, &mut self.window, shared, cx);
            }
            Link::Publisher(Publisher { owed: true, .. }) => {
                shared.owed.retain(|place| *place != self.place(handle));
            }
            Link::Publisher(_) | Link::Detached => {}
        }
    }
}

/// Its link has ended without the client's detach.
fn abandon(owned: Owned, cx: &mut Context<'_>) {
    if let Owned::Temporary(name) = owned {
        ask_queue(UNAWAITED, name, QueueRequest::Delete { if_unused: false }, cx);
    }
}
