//! One session: its links, its window, and whose turn it is to use that.
//!
//! After every call, a consumer that is ready to send is in line at a window that is shut, or else
//! due for the next flush.

mod inbound;
mod links;
mod outbound;

use std::collections::{BTreeMap, VecDeque};

use super::channels::Place;
use super::consumer::Consumer;
use super::fault::{Ends, Fault};
use super::publisher::Publisher;
use super::settlement::SessionId;
use super::shared::Shared;
use super::terminus::Owned;
use super::window::Window;
use crate::codec::amqp::{Begin, Condition, Flow, Handle};
use crate::protocol::Context;

#[derive(Debug)]
enum Link {
    Publisher(Publisher),
    Consumer(Box<Consumer>),
    /// The broker has detached it. Frames for it are ignored until the client does too.
    Detached,
}

#[derive(Debug)]
pub struct Session {
    pub id: SessionId,
    window: Window,
    handle_max: Handle,
    links: BTreeMap<Handle, Link>,
    /// The queues that end with a link.
    owned: BTreeMap<Handle, Owned>,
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
            owned: BTreeMap::new(),
            line: VecDeque::new(),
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
            let place = self.place(handle);
            match self.links.get_mut(&handle).ok_or_else(|| unattached(handle))? {
                Link::Publisher(publisher) => {
                    publisher.update(flow);
                    inbound::owe_credit(publisher, place, shared);
                }
                Link::Consumer(consumer) => {
                    consumer.update(flow, shared);
                    self.review(handle, shared, cx);
                }
                Link::Detached => {}
            }
        }
        self.send_kept(shared, cx);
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

    #[inline]
    pub fn consumer(&self, handle: Handle) -> Option<&Consumer> {
        match self.links.get(&handle)? {
            Link::Consumer(consumer) => Some(consumer),
            _ => None,
        }
    }

    #[inline]
    pub fn consumer_mut(&mut self, handle: Handle) -> Option<&mut Consumer> {
        consumer_in(&mut self.links, handle)
    }

    pub fn consumers(&self) -> impl Iterator<Item = &Consumer> {
        self.links.keys().filter_map(|handle| self.consumer(*handle))
    }

    /// Each link that consumes a queue, and that queue's name.
    pub fn queues(&self) -> impl Iterator<Item = (Place, &str)> {
        self.links
            .keys()
            .filter_map(|handle| Some((self.place(*handle), self.consumer(*handle)?.queue()?)))
    }

    fn place(&self, handle: Handle) -> Place {
        Place { session: self.id.channel, handle }
    }
}

#[inline]
fn consumer_in(links: &mut BTreeMap<Handle, Link>, handle: Handle) -> Option<&mut Consumer> {
    match links.get_mut(&handle)? {
        Link::Consumer(consumer) => Some(consumer),
        _ => None,
    }
}

fn unattached(handle: Handle) -> Ends {
    let reason = format!("handle {handle} is not attached");
    Ends::Session(Fault::new(Condition::UnattachedHandle, reason))
}
