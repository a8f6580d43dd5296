//! What one client may do. With no rules, or for an administrator, each question costs one branch.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::pattern::{Names, Relation};
use super::registry::RuleSet;
use super::user::quoted;
use super::{Action, Effect, Resource};
use crate::message::topic::overlap;

/// The filters of the streams or queues that a rule denies. Their topics are denied with them, or
/// else another protocol would be a way round that rule.
pub type Shadow = Arc<[Box<str>]>;

#[derive(Clone, Debug)]
pub struct Permit {
    user: Option<Arc<str>>,
    is_admin: bool,
    owns_client: bool,
    /// `None` allows all.
    rules: Option<Box<Rules>>,
}

#[derive(Clone, Debug, Default)]
struct Rules {
    sets: SmallVec<[RuleSet; 2]>,
    client: Box<str>,
    is_client_proven: bool,
    shadows: Vec<(Action, Shadow)>,
}

/// How many of a filter's topics are allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    None,
    Some,
    All,
}

/// What was refused, for the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub action: Action,
    pub resource: Resource,
    name: String,
}

impl Denial {
    #[cold]
    pub fn new(action: Action, resource: Resource, name: &str) -> Self {
        Self { action, resource, name: quoted(name) }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (action, resource) = (self.action.name(), self.resource.name());
        write!(f, "the access list does not allow `{action}` on the {resource} {}", self.name)
    }
}

impl Permit {
    pub const fn admin(user: Option<Arc<str>>) -> Self {
        Self { user, is_admin: true, owns_client: false, rules: None }
    }

    /// For a client that has not been let in.
    pub fn nothing() -> Self {
        Self { rules: Some(Box::default()), ..Self::open(None, false) }
    }

    pub(super) fn open(user: Option<Arc<str>>, owns_client: bool) -> Self {
        Self { user, is_admin: false, owns_client, rules: None }
    }

    pub(super) fn ruled_by(
        self,
        sets: SmallVec<[RuleSet; 2]>,
        client: &str,
        is_client_proven: bool,
    ) -> Self {
        let rules = Rules { sets, client: client.into(), is_client_proven, shadows: Vec::new() };
        Self { rules: Some(Box::new(rules)), ..self }
    }

    /// `find` is given a kind of resource, a name, and whether that is only a prefix.
    pub fn shadowed(mut self, mut find: impl FnMut(Resource, String, bool) -> Shadow) -> Self {
        let Some(rules) = &self.rules else { return self };
        let names = self.names(rules, Effect::Deny);
        let denying = rules.sets.iter().flat_map(RuleSet::all).filter(|rule| rule.casts_shadow());
        let shadows = denying.filter_map(|rule| {
            let (name, is_prefix) = names.resolve(&rule.pattern)?;
            Some((rule.action, find(rule.resource, name, is_prefix)))
        });
        let shadows = shadows.collect();
        self.rules.as_mut().expect("it has rules").shadows = shadows;
        self
    }

    pub fn user(&self) -> Option<&Arc<str>> {
        self.user.as_ref()
    }

    pub fn is_admin(&self) -> bool {
        self.is_admin
    }

    /// Whether it may take its client id from another user.
    pub fn may_evict(&self) -> bool {
        self.is_admin || self.owns_client
    }

    /// Whether it may use what belongs to `owner`. What no user owns is anyone's.
    pub fn acts_for(&self, owner: Option<&str>) -> bool {
        self.is_admin || owner.is_none() || owner == self.user.as_deref()
    }

    #[inline]
    pub fn is_restricted(&self) -> bool {
        self.rules.is_some()
    }

    pub fn has_shadows(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| !rules.shadows.is_empty())
    }

    fn names<'a>(&'a self, rules: &'a Rules, effect: Effect) -> Names<'a> {
        let counts = !rules.client.is_empty() && (rules.is_client_proven || effect == Effect::Deny);
        Names { user: self.user.as_deref(), client: counts.then_some(&*rules.client) }
    }

    /// The closest that any rule of one effect comes to `name`, which for topics is a filter.
    fn closest(&self, rules: &Rules, wanted: (Resource, Action, Effect), name: &str) -> Relation {
        let (names, mut closest) = (self.names(rules, wanted.2), Relation::Apart);
        for pattern in rules.sets.iter().flat_map(|set| set.about(wanted)) {
            closest = closest.max(match wanted.0 {
                Resource::Topic => names.relate(pattern, name),
                _ if names.matches(pattern, name) => Relation::Covers,
                _ => Relation::Apart,
            });
            if closest == Relation::Covers {
                break;
            }
        }
        closest
    }

    /// Whether a rule denies `name` or, if that is a filter, any of its topics.
    pub fn forbids(&self, action: Action, resource: Resource, name: &str) -> bool {
        self.rules.as_ref().is_some_and(|rules| {
            let shadows = rules.shadows.iter().filter(|(own, _)| *own == action);
            self.closest(rules, (resource, action, Effect::Deny), name) != Relation::Apart
                || (resource == Resource::Topic
                    && shadows.flat_map(|(_, filters)| &**filters).any(|it| overlap(it, name)))
        })
    }

    /// Whether `name` is allowed or, if it is a filter, all of its topics are.
    #[inline]
    pub fn allows(&self, action: Action, resource: Resource, name: &str) -> bool {
        self.rules.as_ref().is_none_or(|rules| {
            self.closest(rules, (resource, action, Effect::Allow), name) == Relation::Covers
                && !self.forbids(action, resource, name)
        })
    }

    #[inline]
    pub fn check(&self, action: Action, resource: Resource, name: &str) -> Result<(), Denial> {
        match self.allows(action, resource, name) {
            true => Ok(()),
            false => Err(Denial::new(action, resource, name)),
        }
    }

    /// Fails only if a rule denies it.
    pub fn tolerate(&self, action: Action, resource: Resource, name: &str) -> Result<(), Denial> {
        match self.forbids(action, resource, name) {
            true => Err(Denial::new(action, resource, name)),
            false => Ok(()),
        }
    }

    /// Whether it may do anything with it, and so may be told of it.
    pub fn knows(&self, resource: Resource, name: &str) -> bool {
        resource.actions().iter().any(|action| self.allows(*action, resource, name))
    }

    /// `Some` may in truth be none, as when several rules together deny all.
    pub fn extent(&self, action: Action, filter: &str) -> Extent {
        let Some(rules) = &self.rules else { return Extent::All };
        let closest = |effect| self.closest(rules, (Resource::Topic, action, effect), filter);
        let is_topic = !filter.contains(['+', '#']);
        if self.allows(action, Resource::Topic, filter) {
            Extent::All
        } else if is_topic
            || closest(Effect::Allow) == Relation::Apart
            || closest(Effect::Deny) == Relation::Covers
        {
            Extent::None
        } else {
            Extent::Some
        }
    }
}
