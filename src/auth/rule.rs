//! One rule of the access list, and the form in which people write several.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{AccessError, pattern, user};
use crate::message::topic::is_address;

/// What a client does to a [`Resource`].
// The order of each enum here is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// Sends to a topic, a stream or a queue, or uses a transactional id.
    Publish,
    /// Receives from a topic, a stream or a queue, or is a member of a group.
    Subscribe,
    /// Creates, changes, empties or deletes a stream, a queue or a group.
    Administer,
}

/// The kind of thing that a rule is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Resource {
    Topic,
    Stream,
    Queue,
    /// A consumer group.
    Group,
    /// A Kafka producer's transactional id.
    Transaction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effect {
    Deny,
    Allow,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Who {
    Everyone,
    Anonymous,
    User(Box<str>),
}

impl Action {
    pub(crate) fn name(self) -> &'static str {
        ["publish", "subscribe", "administer"][self as usize]
    }
}

impl FromStr for Action {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = Resource::Stream.actions().iter().find(|action| action.name() == text);
        Ok(*named.ok_or("expected publish, subscribe or administer")?)
    }
}

impl Resource {
    pub(crate) fn name(self) -> &'static str {
        ["topic", "stream", "queue", "group", "transaction"][self as usize]
    }

    /// Those that mean something for it.
    pub fn actions(self) -> &'static [Action] {
        match self {
            Self::Topic => &[Action::Publish, Action::Subscribe],
            Self::Stream | Self::Queue => &[Action::Publish, Action::Subscribe, Action::Administer],
            Self::Group => &[Action::Subscribe, Action::Administer],
            Self::Transaction => &[Action::Publish],
        }
    }
}

/// A rule of the access list. It applies to everyone, unless it is narrowed.
///
/// ```
/// use tercet::{Action, Resource, Rule};
///
/// let own_topics = Rule::allow(Action::Publish, Resource::Topic, "devices/{client}/#")?;
/// let no_orders = Rule::deny(Action::Subscribe, Resource::Stream, "orders*")?.for_user("intern")?;
/// # Ok::<(), tercet::AccessError>(())
/// ```
// A change to its fields changes the format on disk. Rules are searched in their order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    pub(crate) who: Who,
    pub(crate) resource: Resource,
    pub(crate) action: Action,
    pub(crate) effect: Effect,
    pub(crate) pattern: Box<str>,
}

impl Rule {
    /// `pattern` is a topic filter, or else a name that may end in `*`. It may hold `{user}` and `{client}`.
    pub fn allow(action: Action, resource: Resource, pattern: &str) -> Result<Self, AccessError> {
        Self::new(Effect::Allow, action, resource, pattern)
    }

    /// A rule that denies wins over any that allows.
    pub fn deny(action: Action, resource: Resource, pattern: &str) -> Result<Self, AccessError> {
        Self::new(Effect::Deny, action, resource, pattern)
    }

    pub fn for_user(self, name: &str) -> Result<Self, AccessError> {
        user::check_name(name).map(|()| Self { who: Who::User(name.into()), ..self })
    }

    /// Only for clients that have not logged in.
    pub fn for_anonymous(self) -> Self {
        Self { who: Who::Anonymous, ..self }
    }

    /// As the HTTP API takes it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&RuleText::gather([self].into_iter())[0])
            .expect("a rule is plain data")
    }

    pub(super) fn new(
        effect: Effect,
        action: Action,
        resource: Resource,
        pattern: &str,
    ) -> Result<Self, AccessError> {
        let (kind, is_topic) = (resource.name(), resource == Resource::Topic);
        let refuse =
            |why| AccessError::Invalid(format!("the {kind} {}: {why}", user::quoted(pattern)));
        if !resource.actions().contains(&action) {
            return Err(refuse(format!("`{}` does not apply to a {kind}", action.name())));
        } else if is_topic && (is_address(pattern) || pattern.starts_with("$share/")) {
            return Err(refuse(
                "it is an address; name the stream, the queue or the topics".into(),
            ));
        }
        pattern::check(pattern, is_topic).map_err(refuse)?;
        Ok(Self { who: Who::Everyone, resource, action, effect, pattern: pattern.into() })
    }

    /// Whether it denies the topics of streams or queues too.
    pub(super) fn casts_shadow(&self) -> bool {
        self.effect == Effect::Deny
            && self.action != Action::Administer
            && matches!(self.resource, Resource::Stream | Resource::Queue)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = if self.effect == Effect::Allow { "allow" } else { "deny" };
        write!(
            f,
            "{effect} {} {} {:?} for ",
            self.action.name(),
            self.resource.name(),
            self.pattern
        )?;
        match &self.who {
            Who::Everyone => f.write_str("everyone"),
            Who::Anonymous => f.write_str("anonymous clients"),
            Who::User(name) => write!(f, "{name:?}"),
        }
    }
}

/// Rules as the configuration file and the HTTP API write them: one resource, and any actions.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct RuleText {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Action>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<Action>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub anonymous: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transaction: Option<String>,
}

impl RuleText {
    fn resources(&mut self) -> [(Resource, &mut Option<String>); 5] {
        [
            (Resource::Topic, &mut self.topic),
            (Resource::Stream, &mut self.stream),
            (Resource::Queue, &mut self.queue),
            (Resource::Group, &mut self.group),
            (Resource::Transaction, &mut self.transaction),
        ]
    }

    pub fn into_rules(mut self) -> Result<Vec<Rule>, AccessError> {
        let given = self.resources().into_iter().filter_map(|(kind, it)| Some((kind, it.take()?)));
        let [(resource, pattern)] = &given.collect::<Vec<_>>()[..] else {
            return Err(AccessError::invalid(
                "a rule names one topic, stream, queue, group or transaction",
            ));
        };
        if self.allow.is_empty() && self.deny.is_empty() {
            return Err(AccessError::invalid("a rule needs an action under allow or deny"));
        }
        let allowed = self.allow.iter().map(|action| (Effect::Allow, *action));
        let rule = |(effect, action)| {
            let rule = Rule::new(effect, action, *resource, pattern)?;
            match (self.user.as_deref(), self.anonymous) {
                (None, false) => Ok(rule),
                (None, true) => Ok(rule.for_anonymous()),
                (Some("*"), _) => Err(AccessError::invalid("for everyone, leave the user out")),
                (Some(name), false) => rule.for_user(name),
                (Some(_), true) => Err(AccessError::invalid("give user or anonymous, not both")),
            }
        };
        allowed.chain(self.deny.iter().map(|action| (Effect::Deny, *action))).map(rule).collect()
    }

    /// Writes those together that differ only in their action.
    pub fn gather<'a>(rules: impl Iterator<Item = &'a Rule>) -> Vec<Self> {
        let mut rules: Vec<_> =
            rules.map(|it| ((&it.who, it.resource, &*it.pattern, it.effect), it.action)).collect();
        rules.sort_unstable();
        type Subject<'a> = (&'a Who, Resource, &'a str, Effect);
        let write = |same: &[(Subject<'_>, Action)]| {
            let ((who, resource, pattern, effect), mut text) = (same[0].0, Self::default());
            *text.resources()[resource as usize].1 = Some(pattern.to_string());
            let actions = if effect == Effect::Allow { &mut text.allow } else { &mut text.deny };
            actions.extend(same.iter().map(|(_, action)| *action));
            match who {
                Who::Everyone => text,
                Who::Anonymous => Self { anonymous: true, ..text },
                Who::User(name) => Self { user: Some(name.to_string()), ..text },
            }
        };
        rules.chunk_by(|a, b| a.0 == b.0).map(write).collect()
    }
}
