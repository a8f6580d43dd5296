//! A set of users and rules. Copying it and changing the copy costs little, however large it is.

use std::sync::Arc;

use super::directory::Directory;
use super::{AccessError, Action, Effect, Resource, Rule, User, Who};

const MOST_USERS: usize = 1_000_000;
const MOST_RULES: usize = 2_000_000;
/// A message is checked against each rule that applies to its client.
const MOST_IN_A_SET: usize = 1000;

#[derive(Clone, Debug)]
pub enum AccessEdit {
    AddUser(User),
    /// Adds it, or replaces the one of its name.
    PutUser(User),
    /// Its rules stay, since they may deny.
    RemoveUser(Arc<str>),
    /// It may be there already.
    AddRule(Rule),
    RemoveRule(Rule),
    ClearRules,
}

/// The rules for one [`Who`], in order.
#[derive(Clone, Debug, Default)]
pub(super) struct RuleSet(Arc<[Rule]>);

impl RuleSet {
    pub fn all(&self) -> &[Rule] {
        &self.0
    }

    #[inline]
    pub fn about(&self, wanted: (Resource, Action, Effect)) -> impl Iterator<Item = &str> {
        let key = |rule: &Rule| (rule.resource, rule.action, rule.effect);
        let first = self.0.partition_point(|rule| key(rule) < wanted);
        self.0[first..]
            .iter()
            .take_while(move |rule| key(rule) == wanted)
            .map(|rule| &*rule.pattern)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Registry {
    users: Directory<Arc<User>>,
    /// The user that each reserved client id belongs to.
    reserved: Directory<Arc<str>>,
    for_everyone: RuleSet,
    for_anonymous: RuleSet,
    for_users: Directory<RuleSet>,
    pub(super) counts: Counts,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub users: usize,
    pub admins: usize,
    pub rules: usize,
    pub shadowing: usize,
}

impl Registry {
    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name).map(|user| &**user)
    }

    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values().map(|user| &**user)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        let sets = [&self.for_everyone, &self.for_anonymous].into_iter();
        sets.chain(self.for_users.values()).flat_map(RuleSet::all)
    }

    pub(super) fn owner_of(&self, client: &str) -> Option<&str> {
        self.user(client).map(User::name).or_else(|| self.reserved.get(client).map(|user| &**user))
    }

    pub(super) fn set_of(&self, who: &Who) -> Option<&RuleSet> {
        let set = match who {
            Who::Everyone => &self.for_everyone,
            Who::Anonymous => &self.for_anonymous,
            Who::User(name) => self.for_users.get(name)?,
        };
        Some(set).filter(|set| !set.0.is_empty())
    }

    pub fn has_rule(&self, rule: &Rule) -> bool {
        self.set_of(&rule.who).is_some_and(|set| set.0.binary_search(rule).is_ok())
    }

    /// Fails if another user has one of the client ids that `user` would have.
    pub(super) fn check_claims(&self, user: &User) -> Result<(), AccessError> {
        for client in user.clients.iter().map(String::as_str).chain([user.name()]) {
            if let Some(owner) = self.owner_of(client).filter(|owner| *owner != user.name()) {
                return Err(AccessError::ClientTaken { client: client.into(), user: owner.into() });
            }
        }
        Ok(())
    }

    /// After an error it may be partly changed.
    pub fn apply(&mut self, edit: &AccessEdit) -> Result<(), AccessError> {
        match edit {
            AccessEdit::AddUser(user) if self.user(&user.name).is_some() => {
                Err(AccessError::UserExists(user.name().into()))
            }
            AccessEdit::AddUser(user) | AccessEdit::PutUser(user) => self.put_user(user),
            AccessEdit::RemoveUser(name) => {
                self.remove_user(name).ok_or_else(|| AccessError::NoSuchUser(name.to_string()))
            }
            AccessEdit::AddRule(rule) => self.set_rule(rule, true),
            AccessEdit::RemoveRule(rule) => self.set_rule(rule, false),
            AccessEdit::ClearRules => {
                (self.for_everyone, self.for_anonymous, self.for_users) = Default::default();
                (self.counts.rules, self.counts.shadowing) = (0, 0);
                Ok(())
            }
        }
    }

    fn put_user(&mut self, user: &User) -> Result<(), AccessError> {
        self.check_claims(user)?;
        self.remove_user(&user.name);
        if self.counts.users >= MOST_USERS {
            return Err(AccessError::TooMany("there are at most 1,000,000 users"));
        }
        self.counts.users += 1;
        self.counts.admins += usize::from(user.is_admin);
        user.clients.iter().for_each(|id| self.reserved.insert(id[..].into(), user.name.clone()));
        self.users.insert(user.name.clone(), Arc::new(user.clone()));
        Ok(())
    }

    fn remove_user(&mut self, name: &str) -> Option<()> {
        let user = self.users.remove(name)?;
        self.counts.users -= 1;
        self.counts.admins -= usize::from(user.is_admin);
        user.clients.iter().for_each(|id| drop(self.reserved.remove(id)));
        Some(())
    }

    fn set_rule(&mut self, rule: &Rule, is_wanted: bool) -> Result<(), AccessError> {
        let old = self.set_of(&rule.who).map_or(&[][..], RuleSet::all);
        let (set, step) = match (old.binary_search(rule), is_wanted) {
            (Ok(_), true) => return Ok(()),
            (Err(_), false) => return Err(AccessError::NoSuchRule(rule.to_string())),
            (Ok(at), false) => ([&old[..at], &old[at + 1..]].concat(), -1),
            (Err(_), true) if old.len() >= MOST_IN_A_SET || self.counts.rules >= MOST_RULES => {
                return Err(AccessError::TooMany(
                    "there are at most 1,000 rules for one user or for everyone, and 2,000,000 in all",
                ));
            }
            (Err(at), true) => ([&old[..at], std::slice::from_ref(rule), &old[at..]].concat(), 1),
        };
        let Counts { rules, shadowing, .. } = &mut self.counts;
        *rules = rules.strict_add_signed(step);
        *shadowing = shadowing.strict_add_signed(if rule.casts_shadow() { step } else { 0 });
        match &rule.who {
            Who::Everyone => self.for_everyone = RuleSet(set.into()),
            Who::Anonymous => self.for_anonymous = RuleSet(set.into()),
            Who::User(name) if set.is_empty() => drop(self.for_users.remove(name)),
            Who::User(name) => self.for_users.insert(name[..].into(), RuleSet(set.into())),
        }
        Ok(())
    }
}
