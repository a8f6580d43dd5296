//! Reads Mosquitto's password and ACL files.
//!
//! A line that cannot be carried over is an error, since leaving out one that denies would allow more.

use std::collections::BTreeMap;

use thiserror::Error;

use super::pattern::{CLIENT, USER};
use super::{AccessError, Action, Effect, Resource, Rule, User};

/// Why a file cannot be imported.
#[derive(Debug, Error, PartialEq, Eq)]
#[error("line {line}: {reason}")]
#[non_exhaustive]
pub struct ImportError {
    pub line: usize,
    pub reason: String,
}

/// Calls `read` with each line that says something.
fn each_line(
    file: &[u8],
    mut read: impl FnMut(&str) -> Result<(), AccessError>,
) -> Result<(), ImportError> {
    if file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff") || file.contains(&0) {
        return Err(ImportError {
            line: 1,
            reason: "it is UTF-16 or binary; save it as UTF-8".into(),
        });
    }
    let file = file.strip_prefix(b"\xef\xbb\xbf").unwrap_or(file);
    let end = if file.contains(&b'\n') { b'\n' } else { b'\r' };
    for (line, bytes) in (1..).zip(file.split(|byte| *byte == end).map(<[u8]>::trim_ascii)) {
        if !bytes.is_empty() && !bytes.starts_with(b"#") {
            let text = str::from_utf8(bytes).map_err(|_| AccessError::invalid("it is not UTF-8"));
            (text.and_then(&mut read))
                .map_err(|error| ImportError { line, reason: error.to_string() })?;
        }
    }
    Ok(())
}

/// The users of a Mosquitto password file.
pub fn users(file: &[u8]) -> Result<Vec<User>, ImportError> {
    let mut users = BTreeMap::new();
    each_line(file, |line| {
        let (name, hash) =
            line.split_once(':').ok_or_else(|| AccessError::invalid("expected NAME:HASH"))?;
        let (name, hash) = (name.trim_ascii(), hash.trim_ascii());
        if !hash.starts_with('$') {
            return Err(AccessError::invalid(
                "the password is not hashed; run `mosquitto_passwd -U` first",
            ));
        }
        let user = User::new(name)?.with_password_hash(hash.parse()?);
        match users.insert(name.to_owned(), user) {
            Some(_) => Err(AccessError::UserExists(name.into())),
            None => Ok(()),
        }
    })?;
    Ok(users.into_values().collect())
}

fn first_word(line: &str) -> (&str, &str) {
    line.split_once([' ', '\t']).map_or((line, ""), |(word, rest)| (word, rest.trim_ascii()))
}

/// The rules of a Mosquitto ACL file. Those that deny come first, so that no part allows more than the whole.
pub fn rules(file: &[u8]) -> Result<Vec<Rule>, ImportError> {
    let (mut rules, mut user) = (Vec::new(), None::<User>);
    each_line(file, |line| {
        let (keyword, rest) = first_word(line);
        match keyword {
            "user" => return User::new(rest).map(|named| user = Some(named)),
            "topic" | "pattern" => {}
            _ => {
                return Err(AccessError::invalid(
                    "expected a line that begins with user, topic or pattern",
                ));
            }
        }
        let (effect, actions, topic) = access(rest)?;
        if topic.contains('{') {
            return Err(AccessError::invalid(
                "a rule cannot hold a literal {; write + for that level",
            ));
        }
        let pattern = topic.replace("%c", CLIENT).replace("%u", USER);
        for action in actions {
            let rule = |pattern| Rule::new(effect, *action, Resource::Topic, pattern);
            rules.push(match &user {
                _ if keyword == "pattern" => rule(&pattern)?,
                Some(user) => rule(topic)?.for_user(user.name())?,
                None => rule(topic)?.for_anonymous(),
            });
        }
        Ok(())
    })?;
    rules.sort_by_key(|rule| rule.effect);
    Ok(rules)
}

fn access(rest: &str) -> Result<(Effect, &'static [Action], &str), AccessError> {
    let both = Resource::Topic.actions();
    Ok(match first_word(rest) {
        (topic, "") => (Effect::Allow, both, topic),
        ("read", topic) => (Effect::Allow, &[Action::Subscribe], topic),
        ("write", topic) => (Effect::Allow, &[Action::Publish], topic),
        ("readwrite", topic) => (Effect::Allow, both, topic),
        ("deny", topic) => (Effect::Deny, both, topic),
        _ => {
            return Err(AccessError::invalid(
                "expected read, write, readwrite or deny before the topic",
            ));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line_becomes_its_rules() {
        let file = "\u{feff}# Anyone\r\ntopic read news/#\r\n\r\nuser ann lee\r\ntopic write a b/%u\r\n\
                    pattern\tread d/%c/%u\r\n  topic deny x\r\ntopic y";
        let found: Vec<_> = rules(file.as_bytes()).unwrap().iter().map(Rule::to_string).collect();
        let expected = [
            r#"deny publish topic "x" for "ann lee""#,
            r#"deny subscribe topic "x" for "ann lee""#,
            r#"allow subscribe topic "news/#" for anonymous clients"#,
            r#"allow publish topic "a b/%u" for "ann lee""#,
            r#"allow subscribe topic "d/{client}/{user}" for everyone"#,
            r#"allow publish topic "y" for "ann lee""#,
            r#"allow subscribe topic "y" for "ann lee""#,
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn a_line_that_cannot_be_carried_over_is_named() {
        for bad in ["topic denny a", "topic deny a/#/b", "User ann", "user", "topic", "topic a/{b}"]
        {
            assert_eq!(rules(format!("topic a\n{bad}\n").as_bytes()).unwrap_err().line, 2, "{bad}");
        }
        for bad in ["ann", "ann:pencil", "ann:$7$101$AAAA$AAAA", ":$6$AAAA$AAAA"] {
            assert_eq!(users(format!("\n{bad}").as_bytes()).unwrap_err().line, 2, "{bad}");
        }
    }
}
