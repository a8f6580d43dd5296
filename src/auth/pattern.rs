//! What a rule applies to: a topic filter, or a name that may end in `*`. Both may hold placeholders.
//!
//! A placeholder is compared, never pasted in, so a `+`, `#`, `*` or `/` in a name widens nothing.

use crate::message::topic::check_filter;

pub const USER: &str = "{user}";
pub const CLIENT: &str = "{client}";
const LONGEST: usize = 1024;

/// What the placeholders stand for. A pattern matches nothing where one of them has no value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Names<'a> {
    pub user: Option<&'a str>,
    pub client: Option<&'a str>,
}

impl<'a> Names<'a> {
    /// The literal pieces of `template`, and the values between them.
    fn pieces(self, mut template: &'a str) -> impl Iterator<Item = Option<&'a str>> {
        std::iter::from_fn(move || {
            let (piece, len) = match template.find('{') {
                _ if template.is_empty() => return None,
                Some(0) if template.starts_with(USER) => (self.user, USER.len()),
                Some(0) => (self.client, CLIENT.len()),
                at => {
                    (Some(&template[..at.unwrap_or(template.len())]), at.unwrap_or(template.len()))
                }
            };
            template = &template[len..];
            Some(piece)
        })
    }

    /// What is left of `text` after `template`, if it begins with that.
    fn strip<'t>(self, template: &'a str, text: &'t str) -> Option<&'t str> {
        self.pieces(template).try_fold(text, |text, piece| text.strip_prefix(piece?))
    }

    pub fn matches(self, pattern: &'a str, name: &str) -> bool {
        match pattern.strip_suffix('*') {
            Some(prefix) => self.strip(prefix, name).is_some(),
            None => self.strip(pattern, name) == Some(""),
        }
    }

    /// The name that a pattern stands for, and whether that is only a prefix.
    pub fn resolve(self, pattern: &'a str) -> Option<(String, bool)> {
        let prefix = pattern.strip_suffix('*');
        Some((self.pieces(prefix.unwrap_or(pattern)).collect::<Option<_>>()?, prefix.is_some()))
    }

    /// How many of the topics that `filter` matches are matched by `pattern`. A topic is a filter too.
    pub fn relate(self, pattern: &'a str, filter: &str) -> Relation {
        // A wildcard does not reach `$SYS` (MQTT-4.7.2-1), and nor does a client with that id.
        if (filter.starts_with('$') && !pattern.starts_with('$'))
            || (pattern.starts_with('$') && !filter.starts_with('$'))
        {
            return Relation::Apart;
        }
        let (mut own, mut other, mut relation) =
            (pattern.split('/'), filter.split('/'), Relation::Covers);
        loop {
            match (own.next(), other.next()) {
                (Some("#"), _) | (None, None) => return relation,
                (_, Some("#")) => return Relation::Overlaps,
                (Some("+"), Some(_)) => {}
                (Some(_), Some("+")) => relation = Relation::Overlaps,
                (Some(template), Some(level)) if self.strip(template, level) == Some("") => {}
                _ => return Relation::Apart,
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    Apart,
    Overlaps,
    Covers,
}

pub fn check(pattern: &str, is_topic: bool) -> Result<(), String> {
    let bare = pattern.replace(USER, "x").replace(CLIENT, "x");
    if !(1..=LONGEST).contains(&pattern.len()) || pattern.contains(char::is_control) {
        Err(format!("it must be 1 to {LONGEST} bytes, with no control character"))
    } else if bare.contains('{') {
        Err(format!("the only placeholders are {USER} and {CLIENT}"))
    } else if is_topic {
        check_filter(&bare).map_err(|error| error.to_string())
    } else if bare.strip_suffix('*').unwrap_or(&bare).contains('*') {
        Err("a * can only end it".into())
    } else if matches!(pattern, "#" | "+") {
        Err("write * for every name".into())
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Relation::*;
    use super::*;
    use crate::message::topic::overlap;

    #[test]
    fn a_name_that_looks_like_a_pattern_widens_nothing() {
        for (client, topic) in [("+", "d/x"), ("#", "d/x"), ("x/y", "d/x/y")] {
            let names = Names { user: None, client: Some(client) };
            assert_eq!(names.relate("d/{client}", topic), Apart);
            assert_ne!(names.relate("d/{client}", &format!("d/{client}")), Covers);
        }
        let names = Names { user: Some("*"), client: Some("$SYS") };
        assert_eq!(names.relate("{client}/#", "$SYS/broker/uptime"), Apart);
        assert!(!names.matches("{user}", "orders"));
    }

    #[test]
    fn placeholders_stand_anywhere_in_a_level_and_match_nothing_without_a_value() {
        let names = Names { user: Some("ann"), client: None };
        assert_eq!(names.relate("u/to-{user}/#", "u/to-ann/+"), Covers);
        assert_eq!(names.relate("u/{user}", "u/anna"), Apart);
        assert_eq!(names.relate("u/{client}", "u/"), Apart);
        assert!(names.matches("{user}.*", "ann.orders") && !names.matches("{client}*", "a"));
    }

    fn filter() -> impl Strategy<Value = String> {
        "(\\$a/)?([ab+]/){0,2}[ab+#]".prop_map(String::from)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn a_relation_holds_for_every_topic(
            pattern in filter(),
            filter in filter(),
            topic in "(\\$a/)?([abc]/){0,3}[abc]",
        ) {
            let relation = Names::default().relate(&pattern, &filter);
            prop_assert_eq!(relation != Apart, overlap(&pattern, &filter));
            if relation == Covers && overlap(&filter, &topic) {
                prop_assert!(overlap(&pattern, &topic));
            }
            let expected = if overlap(&pattern, &topic) { Covers } else { Apart };
            prop_assert_eq!(Names::default().relate(&pattern, &topic), expected);
        }
    }
}
