//! The forms that a setting's value can have, and how each is read from what a person wrote.
//!
//! A file, a variable and a flag all give text, so a value means the same in all three.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;

/// What was written for one key.
#[derive(Clone, Debug)]
pub enum Given {
    Text(String),
    /// Only a file can say this.
    Array(Vec<String>),
}

/// Reads values of type `T`. An error completes "KEY is VALUE: ...".
pub trait Form<T> {
    /// What stands for a value in `--help`. A switch, which needs no value, has none.
    fn placeholder(&self) -> Option<&'static str>;

    /// A relative path starts at `base`.
    fn parse(&self, text: &str, base: &Path) -> Result<T, String>;

    fn is_list(&self) -> bool {
        false
    }

    /// An error must not repeat the value.
    fn is_secret(&self) -> bool {
        false
    }

    fn read(&self, given: &Given, base: &Path) -> Result<T, String> {
        match given {
            Given::Text(text) => self.read_one(text, base),
            Given::Array(_) => Err("takes one value, not a list".into()),
        }
    }

    fn read_one(&self, text: &str, base: &Path) -> Result<T, String> {
        self.parse(text, base).map_err(|reason| match self.is_secret() {
            true => format!("is not valid: {reason}"),
            false => format!("is {:?}: {reason}", &text[..text.floor_char_boundary(200)]),
        })
    }
}

/// Anything that parses itself, with its placeholder. Spaces around it are kept.
pub struct Parsed(pub &'static str);

impl<T: FromStr<Err: Display>> Form<T> for Parsed {
    fn placeholder(&self) -> Option<&'static str> {
        Some(self.0)
    }

    fn parse(&self, text: &str, _: &Path) -> Result<T, String> {
        text.parse().map_err(|error: T::Err| error.to_string())
    }
}

/// A value that no error repeats.
pub struct Secret<F>(pub F);

impl<T, F: Form<T>> Form<T> for Secret<F> {
    fn placeholder(&self) -> Option<&'static str> {
        self.0.placeholder()
    }

    fn is_secret(&self) -> bool {
        true
    }

    fn parse(&self, text: &str, base: &Path) -> Result<T, String> {
        self.0.parse(text, base)
    }
}

/// A value that its flag alone sets to `true`.
pub struct OrSwitch;

impl<T: FromStr<Err: Display>> Form<T> for OrSwitch {
    fn placeholder(&self) -> Option<&'static str> {
        None
    }

    fn parse(&self, text: &str, base: &Path) -> Result<T, String> {
        let word = Switch.parse(text, base).map_or(text.trim().into(), |is_on| is_on.to_string());
        Parsed("").parse(&word, base)
    }
}

pub struct Switch;

impl Form<bool> for Switch {
    fn placeholder(&self) -> Option<&'static str> {
        None
    }

    fn parse(&self, text: &str, _: &Path) -> Result<bool, String> {
        match &*text.trim().to_ascii_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }
}

/// A whole number, with the least and the most that it may be.
pub struct Count(pub u64, pub u64);

impl<T: FromStr> Form<T> for Count {
    fn placeholder(&self) -> Option<&'static str> {
        Some("N")
    }

    fn parse(&self, text: &str, _: &Path) -> Result<T, String> {
        let (&Self(least, most), digits) = (self, text.trim().replace('_', ""));
        let fits = digits.parse().is_ok_and(|count: u64| (least..=most).contains(&count));
        (digits.parse().ok().filter(|_| fits))
            .ok_or_else(|| format!("expected a whole number from {least} to {most}"))
    }
}

/// Bytes, with the least and the most. `MB` is a million of them, and `MiB` 2²⁰.
pub struct Size(pub u64, pub u64);

impl<T: TryFrom<u64>> Form<T> for Size {
    fn placeholder(&self) -> Option<&'static str> {
        Some("SIZE")
    }

    fn parse(&self, text: &str, _: &Path) -> Result<T, String> {
        let ByteSize(bytes) = (text.trim().parse())
            .map_err(|_| "expected a size with its unit, such as 10MB or 1.5 GiB")?;
        let Self(least, most) = *self;
        (bytes.try_into().ok().filter(|_| (least..=most).contains(&bytes)))
            .ok_or_else(|| format!("expected from {} to {}", ByteSize(least), ByteSize(most)))
    }
}

/// A span of time, with the least and the most in milliseconds.
pub struct Time(pub u64, pub u64);

pub const SECOND: u64 = 1000;
/// Keeps every deadline far from the end of time.
pub const CENTURY: u64 = 100 * 31_557_600 * SECOND;

impl Form<Duration> for Time {
    fn placeholder(&self) -> Option<&'static str> {
        Some("TIME")
    }

    fn parse(&self, text: &str, _: &Path) -> Result<Duration, String> {
        let time = humantime::parse_duration(text.trim())
            .map_err(|_| "expected a time with its unit, such as 500ms, 30s, 5min, 12h or 7d")?;
        let [least, most] = [self.0, self.1].map(Duration::from_millis);
        let shown = humantime::format_duration;
        match (least..=most).contains(&time) {
            true => Ok(time),
            false => Err(format!("expected from {} to {}", shown(least), shown(most))),
        }
    }
}

/// A path, with its placeholder.
pub struct File(pub &'static str);

impl Form<PathBuf> for File {
    fn placeholder(&self) -> Option<&'static str> {
        Some(self.0)
    }

    fn parse(&self, text: &str, base: &Path) -> Result<PathBuf, String> {
        match text {
            "" => Err("expected a path".into()),
            _ if text.starts_with("~/") => Err("only a shell knows ~; write the whole path".into()),
            _ => Ok(base.join(text)),
        }
    }
}

/// A value, or else this word.
pub struct Or<F>(pub F, pub &'static str);

impl<T, F: Form<T>> Form<Option<T>> for Or<F> {
    fn placeholder(&self) -> Option<&'static str> {
        self.0.placeholder()
    }

    fn is_secret(&self) -> bool {
        self.0.is_secret()
    }

    fn parse(&self, text: &str, base: &Path) -> Result<Option<T>, String> {
        if text.trim().eq_ignore_ascii_case(self.1) {
            return Ok(None);
        }
        self.0.parse(text, base).map(Some).map_err(|reason| format!("{reason}; or {}", self.1))
    }
}

/// An array, or text with commas between its items, or else this word for no items.
pub struct List<F>(pub F, pub &'static str);

impl<T, F: Form<T>> Form<Vec<T>> for List<F> {
    fn placeholder(&self) -> Option<&'static str> {
        self.0.placeholder()
    }

    fn is_list(&self) -> bool {
        true
    }

    fn parse(&self, text: &str, base: &Path) -> Result<Vec<T>, String> {
        if text.trim().eq_ignore_ascii_case(self.1) {
            return Ok(Vec::new());
        }
        text.split(',').map(|item| self.0.read_one(item.trim(), base)).collect()
    }

    fn read(&self, given: &Given, base: &Path) -> Result<Vec<T>, String> {
        match given {
            Given::Text(text) => self.parse(text, base),
            Given::Array(items) => items.iter().map(|item| self.0.read_one(item, base)).collect(),
        }
    }
}

/// Gives an enum a word for each of its variants, to be parsed from and displayed as.
macro_rules! words {
    ($name:ident: $($variant:ident = $word:literal),+) => {
        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match &*text.trim().to_ascii_lowercase() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::config::form::expected(&[$($word),+])),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}
pub(crate) use words;

pub fn expected(words: &[&str]) -> String {
    match words {
        [first @ .., last] if !first.is_empty() => {
            format!("expected {} or {last}", first.join(", "))
        }
        _ => format!("expected {}", words.concat()),
    }
}

/// The name that `wrong` is most like, and how alike they are, from 0 to 1.
pub fn nearest<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> Option<(&'a str, f64)> {
    let wrong = wrong[..wrong.floor_char_boundary(100)].to_ascii_lowercase().replace('-', "_");
    // The first finds a slip of the fingers, and the second a word that is missing or misplaced.
    let likeness = |name| {
        strsim::normalized_damerau_levenshtein(&wrong, name)
            .max(strsim::sorensen_dice(&wrong, name))
    };
    names.map(|name| (name, likeness(name))).max_by(|a, b| a.1.total_cmp(&b.1))
}
