//! A subscription by regular expression, in RE2's syntax. It must match a stream's whole name.

use regex::bytes::{Regex, RegexBuilder};

use crate::engine::group::GroupError;

/// The most that a pattern may compile to, and whether with Unicode, in the order tried. Most
/// patterns are charged for the first. Names are ASCII, so Unicode serves only to parse its classes.
const ATTEMPTS: [(usize, bool); 3] = [(16 << 10, false), (256 << 10, false), (256 << 10, true)];

#[derive(Debug)]
pub struct Pattern {
    regex: Regex,
    pub weight: usize,
}

impl Pattern {
    pub fn compile(text: &str) -> Result<Self, GroupError> {
        let text = without_quotes(text);
        let attempt = |(size, unicode)| {
            let build = |text: &str| {
                RegexBuilder::new(text)
                    .unicode(unicode)
                    .size_limit(size)
                    .dfa_size_limit(size)
                    .build()
            };
            // Alone first, since the brackets around it could balance stray ones in it.
            build(&text)?;
            Ok(Self { regex: build(&format!("^(?:{text})$"))?, weight: 2 * size })
        };
        let [first, rest @ ..] = ATTEMPTS;
        let compiled =
            rest.into_iter().fold(attempt(first), |it, next| it.or_else(|_| attempt(next)));
        compiled.map_err(|error: regex::Error| {
            let explanation = error.to_string();
            let reason = explanation.lines().last().unwrap_or_default();
            GroupError::BadPattern(reason.trim_start_matches("error: ").into())
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.is_match(name.as_bytes())
    }
}

/// Spells out each `\Q...\E`, which RE2 has and the crate lacks.
fn without_quotes(mut rest: &str) -> String {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        out.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            out.push_str(&regex::escape(literal));
            rest = after;
        } else {
            let (escaped, after) = after.split_at(after.ceil_char_boundary(1));
            out.extend(["\\", escaped]);
            rest = after;
        }
    }
    out + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        for (pattern, matched, unmatched) in [
            ("a|b.", "b1", "ab1"),
            ("orders", "orders", "orders-eu"),
            ("(^a.*)|(^b.*)", "b-1", "cb"),
            (r"\Qa.b\E-\d+", "a.b-12", "axb-12"),
            (r"a\\?Q", "aQ", "a"),
            (r"\pL+", "abc", "a1"),
            (r"(?i)\w{1,249}", "aB_1", "a.b"),
        ] {
            let compiled = Pattern::compile(pattern).unwrap();
            assert!(compiled.matches(matched) && !compiled.matches(unmatched), "{pattern}");
        }
    }

    #[test]
    fn a_malformed_or_huge_pattern_is_refused() {
        for pattern in ["(", "a)|(b", "a\\", "(?=a)", "(a{1000}){1000}"] {
            assert!(Pattern::compile(pattern).is_err(), "{pattern}");
        }
    }
}
