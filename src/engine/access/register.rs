//! Stores users and rules, on the core that owns the catalogue.
//!
//! A change is in force at once. It is confirmed once it is synced, and every core has applied it to
//! its connections.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{PolicyChange, Scope};
use crate::auth::{
    AccessEdit, AccessError, Declared, PasswordHash, Policy, Registry, Rule, User, Who,
};
use crate::engine::{Caller, Engine, Note, Reply};
use crate::log::{Change, Kind, StorageError, Stored, Urgency};
use crate::mesh::Slot;

/// So that one request is a short turn.
const MOST_EDITS: usize = 1000;

/// Each replies with `Access`.
#[derive(Debug)]
pub enum AccessRequest {
    /// All of them or none.
    Edit(Vec<AccessEdit>),
    /// Replaces what the configuration has said.
    Declare(Arc<Declared>),
}

#[derive(Serialize, Deserialize)]
struct StoredUser {
    password: Option<PasswordHash>,
    is_admin: bool,
    clients: BTreeSet<String>,
}

impl Stored for StoredUser {
    const KIND: Kind = Kind::User;
    type Id = String;

    fn slot(_: &Self::Id) -> Slot {
        Slot::FIRST
    }
}

#[derive(Serialize, Deserialize)]
struct StoredRule;

impl Stored for StoredRule {
    const KIND: Kind = Kind::Rule;
    type Id = Rule;

    fn slot(_: &Rule) -> Slot {
        Slot::FIRST
    }
}

impl Engine {
    pub(in crate::engine) fn announce_stored_policy(&mut self) -> Result<(), StorageError> {
        let (table, mut stored) = (self.store.table(), Registry::default());
        for (name, StoredUser { password, is_admin, clients }) in table.all::<StoredUser>()? {
            let user = User { name: name.into(), password, is_admin, clients };
            // Only a repair can leave two users with one client id.
            let bare = User { clients: BTreeSet::new(), ..user.clone() };
            let put = |stored: &mut Registry, user| stored.apply(&AccessEdit::PutUser(user));
            (put(&mut stored, user).or_else(|_| put(&mut stored, bare)))
                .unwrap_or_else(|error| tracing::error!("a stored user is left out: {error}"));
        }
        for rule in table.ids::<StoredRule>()? {
            (stored.apply(&AccessEdit::AddRule(rule)))
                .map_err(|_| StorageError::Unreadable(Kind::Rule as u8))?;
        }
        let policy = Policy { declared: self.catalog.policy.declared.clone(), stored };
        self.announce_policy(policy, Scope::All, BTreeSet::new());
        Ok(())
    }

    fn announce_policy(&mut self, policy: Policy, scope: Scope, removed: BTreeSet<Arc<str>>) {
        let change = PolicyChange { policy: policy.into(), scope, removed_users: removed.into() };
        self.tell_others(|| Note::Policy(Box::new(change.clone())));
        self.adopt_policy(change);
    }

    pub(in crate::engine) fn serve_access(&mut self, caller: Caller, request: AccessRequest) {
        let (result, is_stored) = match request {
            AccessRequest::Edit(edits) => (self.edit_policy(&edits), true),
            AccessRequest::Declare(declared) => {
                let policy = Policy { declared, stored: self.catalog.policy.stored.clone() };
                self.announce_policy(policy, Scope::All, BTreeSet::new());
                (Ok(()), false)
            }
        };
        if let Err(error) = result {
            return self.reply(caller, Reply::Access(Err(error)));
        }
        self.barrier_before_replies();
        self.reply_once_known(caller, Reply::Access(Ok(self.catalog.policy.clone())), is_stored);
    }

    /// A disk that is merely full refuses none of this, since it is how a flood is shut out.
    fn edit_policy(&mut self, edits: &[AccessEdit]) -> Result<(), AccessError> {
        if edits.len() > MOST_EDITS {
            return Err(AccessError::TooMany("one request changes at most 1,000 users and rules"));
        } else if self.store.is_stalled() {
            return Err(AccessError::DiskUnavailable);
        }
        let old = self.catalog.policy.clone();
        let new = old.edited(edits)?;
        let mut is_for_all =
            (old.has_logins(), old.has_rules()) != (new.has_logins(), new.has_rules());
        let (mut named, mut removed) = (BTreeSet::new(), BTreeSet::new());
        for edit in edits {
            match edit {
                AccessEdit::AddUser(User { name, .. })
                | AccessEdit::PutUser(User { name, .. })
                | AccessEdit::RemoveUser(name) => {
                    let user = new.stored.user(name);
                    self.store.change(user_change(name, user), Urgency::Now);
                    named.insert(name.clone());
                    named.extend(user.iter().flat_map(|it| &it.clients).map(|id| id[..].into()));
                    removed.extend(new.user(name).is_none().then(|| name.clone()));
                }
                AccessEdit::AddRule(rule) | AccessEdit::RemoveRule(rule) => {
                    let change = match new.stored.has_rule(rule) {
                        true => Change::put(rule, &StoredRule),
                        false => Change::delete::<StoredRule>(rule),
                    };
                    self.store.change(change, Urgency::Now);
                    match &rule.who {
                        Who::User(name) => drop(named.insert(name[..].into())),
                        Who::Everyone | Who::Anonymous => is_for_all = true,
                    }
                }
                AccessEdit::ClearRules => {
                    for rule in old.stored.rules().filter(|rule| !new.stored.has_rule(rule)) {
                        self.store.change(Change::delete::<StoredRule>(rule), Urgency::Now);
                    }
                    is_for_all = true;
                }
            }
        }
        self.announce_policy(
            new,
            if is_for_all { Scope::All } else { Scope::Named(named.into()) },
            removed,
        );
        Ok(())
    }
}

fn user_change(name: &str, user: Option<&User>) -> Change {
    let name = &name.to_owned();
    match user.cloned() {
        Some(User { password, is_admin, clients, .. }) => {
            Change::put(name, &StoredUser { password, is_admin, clients })
        }
        None => Change::delete::<StoredUser>(name),
    }
}
