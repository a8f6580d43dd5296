//! Gives a new subscription the retained messages that match it, at the subscriber's own pace.
//!
//! The subscription is live first. Every other core then confirms that the retained messages which
//! it published before have reached their owners, and only then are the owners read. So each value
//! is either read or delivered live, and one that is read never follows a live one for its topic.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::Page;
use crate::engine::barrier::{Barrier, Barriers};
use crate::engine::pressure::Publisher;
use crate::engine::queue::Intake;
use crate::engine::routing::Recipient;
use crate::engine::{Consumers, Engine, Grant, Note, SendRetained};
use crate::mesh::{Core, CoreSet, Slot};
use crate::message::topic::has_wildcard;
use crate::message::{Delivery, Message};

/// The work that all catching up on a core may do in one turn.
const TURN_BUDGET: usize = 1 << 20;
const MESSAGE_COST: usize = 256;

#[derive(Debug)]
struct Scan {
    serial: u64,
    filter: Rc<str>,
    grant: Grant,
    /// It may begin once this has passed.
    settled: Barrier,
    /// The owner being read, its latest page, and the owners still to read.
    owner: Option<Core>,
    page: Page,
    owners: CoreSet,
    is_page_awaited: bool,
}

#[derive(Debug, Default)]
struct CatchUp {
    /// One for each new subscription. They run one after another.
    scans: VecDeque<Scan>,
    /// Topics whose retained value has come live, each with the last scan that had begun by then.
    superseded: BTreeMap<Box<str>, u64>,
}

#[derive(Debug)]
pub(in crate::engine) struct CatchUps {
    by_recipient: BTreeMap<Recipient, CatchUp>,
    scans_made: u64,
    /// Those that wait for no page. They may wait for their barrier, or for room.
    ready: BTreeSet<Recipient>,
    /// The turn's budget ran out here.
    resume_at: Option<Recipient>,
    /// Passed once the other cores' earlier retained messages are with their owners.
    pub settlements: Barriers,
    /// Whether this core has sent a retained message since `sent`, which is behind all earlier ones.
    pub has_sent: bool,
    sent: Barrier,
    /// Other cores' settlements, each to be confirmed once a barrier of ours has passed.
    to_confirm: VecDeque<(Barrier, Core, Barrier)>,
}

impl CatchUps {
    pub fn new(cores: usize) -> Self {
        Self {
            by_recipient: BTreeMap::new(),
            scans_made: 0,
            ready: BTreeSet::new(),
            resume_at: None,
            settlements: Barriers::new(cores),
            has_sent: false,
            sent: Barrier::default(),
            to_confirm: VecDeque::new(),
        }
    }

    pub fn are_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn has_work(&self) -> bool {
        self.resume_at.is_some()
    }

    /// The subscriber was just given a live message that replaces the retained value of `topic`.
    pub fn supersede(&mut self, recipient: Recipient, topic: &str) {
        if let Some(catch_up) = self.by_recipient.get_mut(&recipient) {
            catch_up.superseded.insert(topic.into(), self.scans_made);
        }
    }

    pub fn cancel(&mut self, recipient: Recipient, filter: &str) {
        if let Some(catch_up) = self.by_recipient.get_mut(&recipient) {
            catch_up.scans.retain(|scan| *scan.filter != *filter);
            self.ready.insert(recipient);
            self.resume_at.get_or_insert(recipient);
        }
    }

    pub fn cancel_all(&mut self, recipients: std::ops::RangeInclusive<Recipient>) {
        self.by_recipient.extract_if(recipients, |_, _| true).for_each(drop);
    }

    pub fn take_page(&mut self, recipient: Recipient, serial: u64, page: Page) {
        let scan =
            self.by_recipient.get_mut(&recipient).and_then(|catch_up| catch_up.scans.front_mut());
        if let Some(scan) = scan.filter(|scan| scan.serial == serial) {
            (scan.page, scan.is_page_awaited) = (page, false);
            self.ready.insert(recipient);
        }
    }
}

impl Engine {
    /// The subscription has just been made, or else replaced.
    pub(in crate::engine) fn send_retained_if_asked(
        &mut self,
        recipient: Recipient,
        filter: Rc<str>,
        grant: Grant,
        is_new: bool,
    ) {
        match (grant.retained, is_new) {
            (SendRetained::Never, _) | (SendRetained::IfNew, false) => return,
            (SendRetained::Always, false) => self.catch_ups.cancel(recipient, &filter),
            (_, true) => {}
        }
        self.begin_catch_up(recipient, filter, grant);
    }

    fn begin_catch_up(&mut self, recipient: Recipient, filter: Rc<str>, grant: Grant) {
        let mut owners = CoreSet::default();
        if has_wildcard(&filter) {
            self.placement.all().for_each(|core| owners.set(core, true));
        } else {
            owners.set(self.placement.owner(Slot::of_name(&filter)), true);
        }
        let catch_ups = &mut self.catch_ups;
        catch_ups.scans_made += 1;
        catch_ups.by_recipient.entry(recipient).or_default().scans.push_back(Scan {
            serial: catch_ups.scans_made,
            filter,
            // MQTT-3.3.1-9: it is sent with the retain flag, whatever the subscription says.
            grant: Grant { retain_as_published: true, ..grant },
            settled: catch_ups.settlements.next(),
            owner: None,
            page: Page::default(),
            owners,
            is_page_awaited: false,
        });
        catch_ups.ready.insert(recipient);
        catch_ups.resume_at.get_or_insert(recipient);
    }

    pub(in crate::engine) fn settle_for(&mut self, core: Core, settlement: Barrier) {
        if std::mem::take(&mut self.catch_ups.has_sent) {
            self.catch_ups.sent = self.barriers.next();
        }
        self.catch_ups.to_confirm.push_back((self.catch_ups.sent, core, settlement));
    }

    pub(in crate::engine) fn run_catch_ups(&mut self, consumers: &mut impl Consumers) {
        while let Some((_, core, settlement)) =
            self.catch_ups.to_confirm.pop_front_if(|(own, ..)| self.barriers.has_passed(*own))
        {
            self.post.send(core, Note::RetainedSettled(settlement));
        }
        let resume_at = self.catch_ups.resume_at.take();
        if self.catch_ups.ready.is_empty() {
            return;
        }
        let mut ready: Vec<_> = self.catch_ups.ready.iter().copied().collect();
        let first = ready.partition_point(|recipient| Some(*recipient) < resume_at);
        ready.rotate_left(first);
        let budget = self.work + TURN_BUDGET;
        for (index, recipient) in ready.iter().enumerate() {
            if !self.catch_up(*recipient, budget, consumers) {
                self.catch_ups.ready.remove(recipient);
            }
            if self.work >= budget {
                self.catch_ups.resume_at = Some(ready[(index + 1) % ready.len()]);
                return;
            }
        }
    }

    /// Returns whether the subscriber stays among those that are ready.
    fn catch_up(
        &mut self,
        recipient: Recipient,
        budget: usize,
        consumers: &mut impl Consumers,
    ) -> bool {
        let Some(mut catch_up) = self.catch_ups.by_recipient.remove(&recipient) else {
            return false;
        };
        // Half of the level at which it would slow its publishers.
        let room = self.limits.subscriber_queue / 2;
        while let Some(scan) = catch_up.scans.front_mut() {
            let may_go_on = !scan.is_page_awaited
                && self.catch_ups.settlements.has_passed(scan.settled)
                && self.work < budget
                && self.queued_for(recipient, consumers) < room
                && !(matches!(recipient, Recipient::Queue(_)) && self.is_disk_behind());
            if !may_go_on {
                let is_ready = !scan.is_page_awaited;
                self.catch_ups.by_recipient.insert(recipient, catch_up);
                return is_ready;
            }
            if let Some((topic, retained)) = scan.page.messages.pop_front() {
                if catch_up.superseded.get(&topic[..]).is_none_or(|serial| *serial < scan.serial) {
                    self.deliver_retained(
                        recipient,
                        scan.grant,
                        retained.message(&topic),
                        consumers,
                    );
                }
                self.work += MESSAGE_COST;
            } else if !self.turn_page(recipient, scan) {
                catch_up.scans.pop_front();
            }
        }
        false
    }

    /// Gets or asks for the scan's next page. Returns `false` if it has read every owner.
    fn turn_page(&mut self, recipient: Recipient, scan: &mut Scan) -> bool {
        let from = scan.page.next.take().unwrap_or_else(|| {
            scan.owner = scan.owners.pop();
            String::new()
        });
        self.work += MESSAGE_COST;
        match scan.owner {
            None => return false,
            Some(owner) if owner == self.placement.here() => {
                scan.page = self.retained_page(&scan.filter, from)
            }
            Some(owner) => {
                let (serial, filter) = (scan.serial, scan.filter[..].into());
                self.post.send(owner, Note::ReadRetained { recipient, serial, filter, from });
                scan.is_page_awaited = true;
            }
        }
        true
    }

    fn deliver_retained(
        &mut self,
        recipient: Recipient,
        grant: Grant,
        message: Message<'_>,
        consumers: &mut impl Consumers,
    ) {
        let is_own = match recipient {
            Recipient::Channel(to) => {
                self.sessions.holder(message.publisher) == Some(to.connection)
            }
            Recipient::Queue(id) => self.is_by_session((message.origin, message.publisher), id),
        };
        if grant.no_local && is_own {
            return;
        }
        self.work += message.payload.len();
        self.with_workspace(|engine, workspace| {
            let mut delivery = Delivery::new(&message, engine.describe, &mut workspace.encodings);
            match recipient {
                Recipient::Channel(subscriber) => {
                    let is_delivered = consumers.may_receive(subscriber, message.topic)
                        && consumers.deliver(subscriber, &[grant], &mut delivery);
                    engine.counters.delivered += u64::from(is_delivered);
                }
                Recipient::Queue(id) => {
                    let from = (engine.placement.here(), Publisher::Broker);
                    let mut intake = Intake::new(from, None, true);
                    engine.offer(id, &[grant], &mut delivery, &mut intake, consumers);
                }
            }
        });
    }

    /// A session whose client has gone takes the rest at once, into its backlog.
    fn queued_for(&mut self, recipient: Recipient, consumers: &impl Consumers) -> usize {
        match recipient {
            Recipient::Channel(subscriber) => consumers.queued(subscriber),
            Recipient::Queue(id) => {
                let client = self.session(id).and_then(|session| session.subscriber());
                self.awaited_bytes(id) + client.map_or(0, |client| consumers.queued(client))
            }
        }
    }
}
