//! Where a reader begins, and how far it has got.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::batch::Offset;
use crate::time::Timestamp;

/// Ample for any age, and too short to overflow the arithmetic of its parser.
const MAX_AGE_LEN: usize = 20;

/// Where to begin in each partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    First,
    Last,
    #[default]
    Next,
    /// The first record of this time or later, or else the next.
    Time(Timestamp),
    /// Only for a stream with one partition.
    Offset(Offset),
}

#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("expected first, last, next, an offset, an age such as 10m, or an RFC 3339 time")]
pub struct BadStart;

/// For each partition, the lowest offset that the client has not finished with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress(pub Vec<Offset>);

impl Start {
    /// An age counts back from `now`.
    pub fn parse(text: &str, now: Timestamp) -> Result<Self, BadStart> {
        let start = match text {
            "first" => Some(Self::First),
            "last" => Some(Self::Last),
            "next" => Some(Self::Next),
            _ if text.bytes().all(|byte| byte.is_ascii_digit()) => {
                text.parse().ok().map(|offset| Self::Offset(Offset(offset)))
            }
            _ => time(text)
                .or_else(|| Some(now.0.saturating_sub(age(text)?)))
                .map(|millis| Self::Time(Timestamp(millis.max(0)))),
        };
        start.ok_or(BadStart)
    }
}

fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

fn age(text: &str) -> Option<i64> {
    (text.len() <= MAX_AGE_LEN).then(|| humantime::parse_duration(text).ok().map(millis))?
}

/// `humantime` reads only UTC, so the zone is taken off first.
fn time(text: &str) -> Option<i64> {
    let text = text.to_ascii_uppercase().replacen(' ', "T", 1);
    let (local, minutes_ahead) = match text.strip_suffix('Z') {
        Some(local) => (local, 0),
        None => {
            let (local, zone) = text.split_at(text.rfind(['+', '-'])?);
            let (hours, minutes) = zone[1..].split_once(':')?;
            let number = |digits: &str, limit: i64| {
                digits.parse::<i64>().ok().filter(|number| digits.len() == 2 && *number < limit)
            };
            let minutes = number(hours, 24)? * 60 + number(minutes, 60)?;
            (local, if zone.starts_with('-') { -minutes } else { minutes })
        }
    };
    let local = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    Some(millis(local.duration_since(UNIX_EPOCH).ok()?) - minutes_ahead * 60_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(1_800_000_000_000);

    #[test]
    fn times_in_any_zone_and_ages_name_their_moment() {
        for (text, before_now) in [
            ("2027-01-15T08:00:00Z", 0),
            ("2027-01-15t07:59:59.750z", 250),
            ("2027-01-15 10:30:00+02:30", 0),
            ("2027-01-14T23:00:00-08:00", 3_600_000),
            ("10m", 600_000),
            ("1h 30m", 5_400_000),
            ("1000years", NOW.0),
        ] {
            let expected = Start::Time(Timestamp(NOW.0 - before_now));
            assert_eq!(Start::parse(text, NOW), Ok(expected), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "",
            "-1",
            "soon",
            "é-é:é",
            "99999999999999999999",
            "2027-01-15",
            "2027-01-15T08:00:00",
            "2027-01-15T08:00:00+25:00",
            "18446744073709551615s1000ms",
        ] {
            assert_eq!(Start::parse(text, NOW), Err(BadStart), "{text}");
        }
    }
}
