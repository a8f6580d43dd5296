//! Topics and filters. MQTT's rules for them hold in every protocol.

use thiserror::Error;

pub const MAX_LEVELS: usize = 128;
pub const MAX_LEN: usize = 65_535;

/// Where a topic is expected, these begin the name of a stream or a queue instead.
pub const STREAM_PREFIX: &str = "$stream/";
pub const QUEUE_PREFIX: &str = "$queue/";

#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum TopicError {
    #[error("it is empty")]
    Empty,
    #[error("it is longer than {MAX_LEN} bytes")]
    TooLong,
    #[error("it has more than {MAX_LEVELS} levels")]
    TooDeep,
    #[error("it holds a NUL character")]
    Nul,
    #[error("it holds a wildcard, + or #")]
    Wildcard,
    #[error("+ and # must each fill a level, and # must be the last")]
    MisplacedWildcard,
}

pub fn check_topic(topic: &str) -> Result<(), TopicError> {
    check_text(topic)?;
    if has_wildcard(topic) { Err(TopicError::Wildcard) } else { Ok(()) }
}

/// MQTT-4.7.1-1 and MQTT-4.7.1-2.
pub fn check_filter(filter: &str) -> Result<(), TopicError> {
    check_text(filter)?;
    let mut levels = filter.split('/').peekable();
    while let Some(level) = levels.next() {
        let is_whole = level == "+" || (level == "#" && levels.peek().is_none());
        if has_wildcard(level) && !is_whole {
            return Err(TopicError::MisplacedWildcard);
        }
    }
    Ok(())
}

/// The one check of a topic that MQTT's codec leaves to us.
#[inline]
pub fn check_depth(topic: &str) -> Result<(), TopicError> {
    let too_deep = topic.len() >= MAX_LEVELS
        && memchr::memchr_iter(b'/', topic.as_bytes()).count() >= MAX_LEVELS;
    if too_deep { Err(TopicError::TooDeep) } else { Ok(()) }
}

fn check_text(text: &str) -> Result<(), TopicError> {
    match text.len() {
        0 => Err(TopicError::Empty),
        len if len > MAX_LEN => Err(TopicError::TooLong),
        _ if text.contains('\0') => Err(TopicError::Nul),
        _ => check_depth(text),
    }
}

/// Whether the topic is in the tree that tells of the broker's present state.
#[inline]
pub fn is_system(topic: &str) -> bool {
    topic.strip_prefix("$SYS").is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether only the broker may publish on the topic. A Mosquitto bridge reports its own state.
#[inline]
pub fn is_reserved(topic: &str) -> bool {
    let bridge = || topic.strip_prefix("$SYS/broker/connection/")?.strip_suffix("/state");
    is_system(topic) && bridge().is_none_or(|id| id.contains('/'))
}

pub fn has_wildcard(filter: &str) -> bool {
    memchr::memchr2(b'+', b'#', filter.as_bytes()).is_some()
}

/// Whether some topic matches both filters. A topic is a filter too, so this also says whether a
/// filter matches a topic.
pub fn overlap(a: &str, b: &str) -> bool {
    // MQTT-4.7.2-1: a leading wildcard does not match a topic that starts with `$`.
    let hides = |x: &str, y: &str| x.starts_with(['+', '#']) && y.starts_with('$');
    if hides(a, b) || hides(b, a) {
        return false;
    }
    let (mut a, mut b) = (a.split('/'), b.split('/'));
    loop {
        match (a.next(), b.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(x), Some(y)) if x == y || x == "+" || y == "+" => {}
            _ => return false,
        }
    }
}

pub fn is_address(topic: &str) -> bool {
    topic.starts_with(STREAM_PREFIX) || topic.starts_with(QUEUE_PREFIX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_match_as_mqtt_says() {
        for (filter, topic, matches) in [
            ("#", "$SYS/x", false),
            ("+/x", "$SYS/x", false),
            ("$SYS/#", "$SYS/x", true),
            ("a/#", "a", true),
            ("a/+", "a", false),
            ("a/+/b", "a//b", true),
            ("a/b", "a//b", false),
            ("+/a", "/a", true),
            ("a", "/a", false),
        ] {
            assert_eq!(overlap(filter, topic), matches, "{filter} against {topic}");
        }
    }

    #[test]
    fn bad_topics_and_filters_are_named() {
        assert_eq!(check_topic("a/+"), Err(TopicError::Wildcard));
        assert_eq!(check_topic(""), Err(TopicError::Empty));
        assert_eq!(check_topic(&"/".repeat(MAX_LEVELS - 1)), Ok(()));
        assert_eq!(check_topic(&"/".repeat(MAX_LEVELS)), Err(TopicError::TooDeep));
        for filter in ["a#", "#/a", "a/b+", "+a"] {
            assert_eq!(check_filter(filter), Err(TopicError::MisplacedWildcard));
        }
        assert_eq!(check_filter("+/+/#"), Ok(()));
    }
}
