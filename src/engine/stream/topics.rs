//! How a stream's name and filters tie it to topics, in both directions.

use std::borrow::Cow;

use crate::message::topic::{
    check_filter, check_topic, has_wildcard, is_address, is_reserved, overlap,
};

const KEY_LEVEL: &str = "{key}";
pub const NO_FILTER: &str = "none";
const MAX_FILTERS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// As it was given.
    pub text: String,
    /// The filter as routing sees it, with `+` for the key.
    pub pattern: String,
    /// The level that is the record's key.
    pub key_level: Option<usize>,
}

impl Filter {
    fn parse(text: &str) -> Result<Self, String> {
        let key_level = text.split('/').position(|level| level == KEY_LEVEL);
        if text.matches(KEY_LEVEL).count() != usize::from(key_level.is_some()) {
            return Err(format!("filter {text:?}: {KEY_LEVEL} must fill one level, once"));
        }
        let pattern = text.replacen(KEY_LEVEL, "+", 1);
        check_filter(&pattern).map_err(|error| format!("filter {text:?}: {error}"))?;
        Ok(Self { text: text.to_owned(), pattern, key_level })
    }

    /// Whether a key alone gives a whole topic.
    fn is_template(&self) -> bool {
        self.key_level.is_some() && self.pattern.matches(['+', '#']).count() == 1
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topics {
    pub home: String,
    /// Empty for a stream that neither collects nor publishes.
    pub filters: Vec<Filter>,
}

impl Topics {
    /// `configured` is the value of `mq.filters`: filters between commas, or a JSON array of them.
    pub fn new(name: &str, configured: Option<&str>, compacted: bool) -> Result<Self, String> {
        let mut home = name.replace('.', "/");
        // These hold connectors' passwords and processors' state, which `#` must not show.
        let private = compacted || name.starts_with('_') || name.contains("repartition");
        let mut texts: Vec<String> = match configured.map(str::trim).filter(|s| !s.is_empty()) {
            Some(NO_FILTER) => Vec::new(),
            None if private => Vec::new(),
            None => vec![home.clone(), name.to_owned()],
            Some(list) if list.starts_with('[') => serde_json::from_str(list)
                .map_err(|error| format!("not a JSON array of filters: {error}"))?,
            Some(list) => list.split(',').map(|text| text.trim().to_owned()).collect(),
        };
        if texts.len() > MAX_FILTERS {
            return Err(format!("a stream has at most {MAX_FILTERS} filters"));
        }
        let mut seen = std::collections::BTreeSet::new();
        texts.retain(|text| seen.insert(text.clone()));
        let filters: Vec<_> = texts.iter().map(|t| Filter::parse(t)).collect::<Result<_, _>>()?;
        let is_home =
            |first: &&Filter| !has_wildcard(&first.pattern) && !is_reserved(&first.pattern);
        if let Some(first) = filters.first().filter(is_home) {
            home.clone_from(&first.pattern);
        }
        Ok(Self { home, filters })
    }

    /// The value of `mq.filters` that stands for `filters`.
    pub fn config_value(filters: &[String]) -> String {
        let plain = |text: &String| !text.contains([',', '[']) && text.trim() == text;
        if filters.iter().all(plain) {
            filters.join(",")
        } else {
            serde_json::Value::from(filters).to_string()
        }
    }

    /// Filters that together match every topic that a produced record can have.
    pub fn published(&self) -> impl Iterator<Item = &str> {
        let home = (!self.filters.is_empty()).then_some(&self.home[..]);
        home.into_iter().chain(self.filters.iter().map(|filter| &filter.pattern[..]))
    }

    /// Whether a produced record can be refused for its key.
    pub fn needs_key(&self) -> bool {
        self.filters.first().is_some_and(Filter::is_template)
    }

    /// Whether a key can give a topic that begins with `$`, which its filter's wildcard does not cover.
    pub fn has_leading_key(&self) -> bool {
        self.filters.first().is_some_and(|first| first.key_level == Some(0))
    }

    /// The key that gives a produced record this topic, if keys do that here.
    pub fn key_in<'a>(&self, topic: &'a str) -> Option<&'a str> {
        let template = self.filters.first().filter(|first| first.is_template())?;
        topic.split('/').nth(template.key_level?).filter(|_| overlap(&template.pattern, topic))
    }

    /// Whether a produced record may be sent straight to a queue or another stream.
    pub fn has_addresses(&self) -> bool {
        self.published().any(is_address)
    }

    /// The topic of a produced record. `claimed` is its `mq.topic`, which counts only if the stream
    /// collects it, because stream processors copy headers from their input to their output.
    pub fn of_record<'a>(
        &'a self,
        key: Option<&[u8]>,
        claimed: Option<&'a str>,
    ) -> Result<Cow<'a, str>, &'static str> {
        if let Some(template) = self.filters.first().filter(|first| first.is_template()) {
            let key = key.and_then(|key| str::from_utf8(key).ok()).filter(|key| !key.contains('/'));
            return key
                .map(|key| template.pattern.replacen('+', key, 1))
                .filter(|topic| check_topic(topic).is_ok())
                .ok_or("the key is a topic level: it must be UTF-8 without '/', '+', '#' or NUL")
                .and_then(|topic| match is_reserved(&topic) {
                    true => {
                        Err("the record's topic would be under $SYS, which is the broker's own")
                    }
                    false if self.has_leading_key() && is_address(&topic) => {
                        Err("a key cannot turn a topic into the address of a queue or a stream")
                    }
                    false => Ok(Cow::Owned(topic)),
                });
        }
        let collected = |topic: &&str| {
            check_topic(topic).is_ok()
                && !is_reserved(topic)
                && self.filters.iter().any(|f| overlap(&f.pattern, topic))
        };
        Ok(Cow::Borrowed(claimed.filter(collected).unwrap_or(&self.home)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(name: &str, configured: Option<&str>, compacted: bool) -> Vec<String> {
        let topics = Topics::new(name, configured, compacted).unwrap();
        topics.filters.into_iter().map(|filter| filter.pattern).collect()
    }

    #[test]
    fn a_stream_without_filters_collects_its_name_unless_it_is_private() {
        assert_eq!(patterns("orders.eu", None, false), ["orders/eu", "orders.eu"]);
        assert_eq!(patterns("orders", None, false), ["orders"]);
        for (name, compacted) in [("a", true), ("_a", false), ("app-repartition", false)] {
            assert!(patterns(name, None, compacted).is_empty());
        }
    }

    #[test]
    fn filters_with_commas_survive_the_config_value() {
        let filters = ["a,b/#".to_owned(), "c".to_owned()];
        assert_eq!(patterns("s", Some(&Topics::config_value(&filters)), false), filters);
    }

    #[test]
    fn a_foreign_topic_header_does_not_steer_a_record() {
        let topics = Topics::new("telemetry", Some("sensors/#"), false).unwrap();
        assert_eq!(topics.of_record(None, Some("sensors/a")).unwrap(), "sensors/a");
        assert_eq!(topics.of_record(None, Some("sensors/+")).unwrap(), "telemetry");
        assert_eq!(topics.of_record(None, Some("other")).unwrap(), "telemetry");
    }

    #[test]
    fn a_key_fills_its_level_or_is_refused() {
        let topics = Topics::new("commands", Some("fleet/{key}/cmd"), false).unwrap();
        assert_eq!(topics.of_record(Some(b"7"), None).unwrap(), "fleet/7/cmd");
        for key in [None, Some(&b"a/b"[..]), Some(b"+"), Some(b"#"), Some(b"\0"), Some(b"\xff")] {
            assert!(topics.of_record(key, None).is_err());
        }
    }
}
