//! The topic aliases that the broker has set on this connection.

use std::borrow::Cow;
use std::collections::HashMap;

use super::Violation;
use crate::codec::mqtt::{Publish, ReasonCode};

pub struct Aliases {
    maximum: u16,
    topics: HashMap<u16, String>,
}

impl Aliases {
    pub fn new(maximum: u16) -> Self {
        Self { maximum, topics: HashMap::new() }
    }

    /// Gives the message's topic, and notes any alias that it sets.
    pub fn resolve<'a>(&mut self, publish: &Publish<'a>) -> Result<Cow<'a, str>, Violation> {
        match (publish.properties.topic_alias(), publish.topic) {
            (None, topic) => Ok(topic.into()),
            // MQTT-3.1.2-26
            (Some(alias), _) if alias > self.maximum => Err(Violation(
                ReasonCode::TopicAliasInvalid,
                format!("its topic alias {alias} is above the client's limit of {}", self.maximum),
            )),
            (Some(alias), "") => (self.topics.get(&alias).map(|topic| topic.clone().into()))
                .ok_or_else(|| Violation::new(format!("it never set topic alias {alias}"))),
            (Some(alias), topic) => {
                self.topics.insert(alias, topic.into());
                Ok(topic.into())
            }
        }
    }

    /// MQTT-3.3.2-7
    pub fn clear(&mut self) {
        self.topics.clear();
    }
}
