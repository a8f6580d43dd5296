//! A shared subscription on the core that owns it: who belongs to it, and whether it is on disk.
//!
//! It lasts while it has a **member**, which is a connection, or a **holder**, which is a stored
//! session. Sessions store their own subscriptions, and join again at each start.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::members::Members;
use super::{Borrower, Outlet, QueueId};
use crate::engine::routing::{Recipient, Subscriber};
use crate::engine::{Caller, Engine, Grant, Group, Pace, Reply, Token};
use crate::log::{Change, Kind, StorageError, Stored, Urgency};
use crate::mesh::{Core, Slot};
use crate::message::Qos;

#[derive(Serialize, Deserialize)]
struct StoredGroup(Group);

impl Stored for StoredGroup {
    const KIND: Kind = Kind::SharedSubscription;
    type Id = QueueId;

    fn slot(id: &QueueId) -> Slot {
        id.slot
    }
}

#[derive(Debug)]
pub struct Joining {
    pub group: Group,
    pub grant: Grant,
    /// The connection and its window, unless a session joins that has none.
    pub member: Option<(Subscriber, u16)>,
    pub session: Option<QueueId>,
    /// Set if the member waits for an answer.
    pub token: Option<Token>,
}

#[derive(Debug)]
pub(in crate::engine) struct Shared {
    pub(super) group: Group,
    /// Each with its stored session, if it has one.
    pub(super) members: Members<Option<QueueId>>,
    holders: BTreeSet<QueueId>,
    /// Those of the holders that take messages above QoS 0.
    keepers: BTreeSet<QueueId>,
    /// What its filter is routed with. Messages above QoS 0 go to disk if that has such a QoS.
    grant: Option<Grant>,
    is_stored: bool,
}

impl Shared {
    fn new(group: Group, is_stored: bool) -> Self {
        let (members, holders, keepers) = Default::default();
        Self { group, members, holders, keepers, grant: None, is_stored }
    }

    pub(super) fn has_members(&self) -> bool {
        self.members.staying() > 0
    }
}

#[derive(Debug, Default)]
pub(super) struct Directory {
    by_group: BTreeMap<Group, QueueId>,
}

impl Engine {
    pub(super) fn restore_shared(&mut self) -> Result<(), StorageError> {
        let mut groups = self.store.table().all::<StoredGroup>()?;
        groups.sort_unstable_by_key(|(id, _)| *id);
        for (id, StoredGroup(group)) in groups {
            // A repair may have lost the end of an earlier one.
            if let Some(&earlier) = self.queues.shared.by_group.get(&group) {
                self.end_shared(earlier);
            }
            self.queues.shared.by_group.insert(group.clone(), id);
            self.queues.insert(id, Outlet::Shared(Box::new(Shared::new(group, true))));
            self.route_shared(id, Some(true));
        }
        Ok(())
    }

    pub(super) fn shared(&mut self, id: QueueId) -> Option<&mut Shared> {
        match self.queues.outlet(id)? {
            Outlet::Shared(shared) => Some(shared),
            _ => None,
        }
    }

    pub(super) fn admit_member(&mut self, core: Core, joining: Joining) {
        let Joining { group, grant, member, session, token } = joining;
        let id = self.queues.shared.by_group.get(&group).copied().unwrap_or_else(|| {
            let outlet = Outlet::Shared(Box::new(Shared::new(group.clone(), false)));
            let id = self.create_queue(group.slot(), outlet);
            self.queues.shared.by_group.insert(group, id);
            id
        });
        let shared = self.shared(id).expect("the directory names only shared subscriptions");
        if let Some(session) = session {
            shared.holders.insert(session);
            match grant.qos {
                Qos::AtMostOnce => shared.keepers.remove(&session),
                _ => shared.keepers.insert(session),
            };
        }
        if let Some((subscriber, window)) = member {
            shared.members.admit((core, subscriber), grant, Pace::Window(window), session);
            self.queues.by_member.insert(((core, subscriber), id));
            self.queues.wake(id);
            self.spare_publishers(id);
        }
        self.review_shared(id);
        if let (Some((Subscriber { connection, .. }, _)), Some(token)) = (member, token) {
            let is_stored = self.shared(id).is_some_and(|shared| shared.is_stored);
            let caller = Caller { core, connection, token };
            self.reply_once_known(caller, Reply::Subscribed(vec![true]), is_stored);
        }
    }

    pub(super) fn dismiss_member(
        &mut self,
        group: &Group,
        member: Option<Borrower>,
        session: Option<QueueId>,
    ) {
        let Some(&id) = self.queues.shared.by_group.get(group) else { return };
        let shared = self.shared(id).expect("the directory names only shared subscriptions");
        if let Some(session) = session {
            shared.holders.remove(&session);
            shared.keepers.remove(&session);
        }
        if let Some(member) = member.filter(|member| shared.members.dismiss(*member)) {
            self.forget_member(member, id);
        }
        self.review_shared(id);
    }

    /// Ends those that no session has joined again since the start.
    pub(in crate::engine) fn review_restored_shared(&mut self) {
        let ids: Vec<_> = self.queues.shared.by_group.values().copied().collect();
        ids.into_iter().for_each(|id| self.review_shared(id));
    }

    /// Brings a shared subscription in line with who belongs to it.
    pub(super) fn review_shared(&mut self, id: QueueId) {
        let has_started = self.startup.is_over();
        let Some(shared) = self.shared(id) else { return };
        // Its holders may not all have joined yet.
        let is_kept = !shared.keepers.is_empty() || (shared.is_stored && !has_started);
        if !is_kept && shared.holders.is_empty() && !shared.has_members() {
            return self.end_shared(id);
        }
        if is_kept && !std::mem::replace(&mut shared.is_stored, true) {
            let change = Change::put(&id, &StoredGroup(shared.group.clone()));
            self.store.change(change, Urgency::Interval);
        }
        self.route_shared(id, Some(is_kept));
    }

    fn route_shared(&mut self, id: QueueId, is_kept: Option<bool>) {
        let Some(shared) = self.shared(id) else { return };
        let qos = is_kept.map(|is_kept| if is_kept { Qos::ExactlyOnce } else { Qos::AtMostOnce });
        let grant = qos.map(|qos| Grant { qos, ..Grant::default() });
        let old = std::mem::replace(&mut shared.grant, grant);
        if old != grant {
            let filter = Rc::from(&shared.group.filter[..]);
            self.reroute(&filter, Recipient::Queue(id), old, grant);
        }
    }

    fn end_shared(&mut self, id: QueueId) {
        self.route_shared(id, None);
        let leaving = self.shared(id).map(|shared| shared.members.all()).unwrap_or_default();
        leaving.into_iter().for_each(|member| self.recall_loans(id, member));
        if let Outlet::Shared(shared) = self.close_queue(id) {
            self.queues.shared.by_group.remove(&shared.group);
            if shared.is_stored {
                self.store.change(Change::delete::<StoredGroup>(&id), Urgency::Interval);
            }
        }
    }
}
