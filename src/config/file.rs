//! Reads a configuration file's bytes. Every error has its line, and leaves the settings as they were.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::form::{Form, Given, nearest};
use super::settings::{SETTINGS, TABLES};
use super::table::unknown;
use super::{Config, ConfigError, Setting};

type Value<'a> = Spanned<DeValue<'a>>;

impl Config {
    /// Sets what a TOML file sets. `path` is its name in errors, and where its relative paths start.
    pub fn read_toml(&mut self, bytes: &[u8], path: impl AsRef<Path>) -> Result<(), ConfigError> {
        let source = Source { bytes, path: path.as_ref() };
        let table = DeTable::parse(source.text()?).map_err(|error| source.syntax(&error))?;
        let mut entries: Vec<_> = table.get_ref().iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let mut new = self.clone();
        for (key, value) in entries {
            let name = &**key.get_ref();
            if let Some(setting) = Setting::named(name) {
                (given(value).and_then(|given| (setting.set)(&mut new, &given, source.base())))
                    .map_err(|reason| source.error(key.span(), format!("{name} {reason}")))?;
            } else if let Some(table) = TABLES.iter().find(|table| table.name == name) {
                (table.set)(&mut new, Rows { source, name: table.name, value })?;
            } else {
                return Err(source.unknown_key(name, key.span(), value));
            }
        }
        *self = new;
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Source<'a> {
    bytes: &'a [u8],
    path: &'a Path,
}

impl<'a> Source<'a> {
    /// The parser itself skips a byte-order mark.
    fn text(self) -> Result<&'a str, ConfigError> {
        if matches!(self.bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]) {
            return Err(self.error(0..0, "the file is UTF-16; save it as UTF-8"));
        }
        str::from_utf8(self.bytes).map_err(|error| {
            self.error(error.valid_up_to()..0, "this is not UTF-8; save the file as UTF-8")
        })
    }

    fn base(self) -> &'a Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn error(self, at: Range<usize>, reason: impl Into<String>) -> ConfigError {
        let breaks = memchr::memchr_iter(b'\n', &self.bytes[..at.start.min(self.bytes.len())]);
        let file = (!self.path.as_os_str().is_empty()).then(|| self.path.into());
        ConfigError { file, line: Some(breaks.count() + 1), reason: reason.into() }
    }

    /// The line is not repeated, since it may hold a secret.
    fn syntax(self, error: &toml::de::Error) -> ConfigError {
        let at = error.span().unwrap_or_default();
        let (before, after) = self.bytes.split_at(at.start.min(self.bytes.len()));
        let start = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
        let end = before.len() + memchr::memchr(b'\n', after).unwrap_or(after.len());
        let line = String::from_utf8_lossy(&self.bytes[start..end]);
        let value = line.split_once('=').map(|(_, value)| value.trim_start());
        let advice = match value {
            _ if line.contains(['“', '”', '‘', '’']) => {
                "; its quotes must be straight ones"
            }
            _ if line.contains('\u{a0}') => "; it has a no-break space",
            _ if line.trim_end_matches('\r').contains('\r') => "; end lines with LF or CRLF",
            Some(value) if value.starts_with(|c: char| c.is_alphanumeric() || "./".contains(c)) => {
                "; text, a size or a time goes in quotes, as in \"10MB\""
            }
            _ => "",
        };
        let message = error.message().replace(char::is_control, " ");
        self.error(at, format!("{}{advice}", message.trim_end()))
    }

    fn unknown_key(self, name: &str, at: Range<usize>, value: &Value<'_>) -> ConfigError {
        let names = SETTINGS.iter().map(|it| it.name).chain(TABLES.iter().map(|it| it.name));
        let reason = match value.get_ref().as_table().and_then(|inner| inner.keys().next()) {
            Some(inner) => {
                let flat = format!("{name}_{}", inner.get_ref());
                let near = nearest(&flat, names);
                format!("settings are not in sections, and {}", unknown("setting", &flat, near))
            }
            None => unknown("setting", name, nearest(name, names)),
        };
        self.error(at, reason)
    }
}

fn given(value: &Value<'_>) -> Result<Given, String> {
    match value.get_ref() {
        DeValue::Array(items) => items.iter().map(text).collect::<Result<_, _>>().map(Given::Array),
        _ => text(value).map(Given::Text),
    }
}

fn text(value: &Value<'_>) -> Result<String, String> {
    match value.get_ref() {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|_| "is too large".into()),
        DeValue::Float(number) => Ok(number.as_str().into()),
        DeValue::Boolean(switch) => Ok(switch.to_string()),
        DeValue::Datetime(time) => Ok(time.to_string()),
        DeValue::Table(_) => Err("takes a value, and is no section: settings are flat".into()),
        DeValue::Array(_) => Err("cannot have a list within a list".into()),
    }
}

/// What one `[[name]]` of a file declares.
pub trait Declared: Sized {
    const KEYS: &[&str];

    fn read(row: &Row<'_>) -> Result<Self, ConfigError>;

    /// What no two of them may share, if anything.
    fn name(&self) -> Option<&str> {
        None
    }
}

/// All the `[[name]]` of one name.
pub(super) struct Rows<'a> {
    source: Source<'a>,
    name: &'static str,
    value: &'a Value<'a>,
}

impl Rows<'_> {
    pub fn read<T: Declared>(self) -> Result<Vec<T>, ConfigError> {
        let Self { source, name, value } = self;
        let misshapen =
            |at| source.error(at, format!("begin each of the {name} with a line [[{name}]]"));
        let (mut all, mut names) = (Vec::new(), std::collections::BTreeSet::new());
        for item in value.get_ref().as_array().ok_or_else(|| misshapen(value.span()))?.iter() {
            let keys = item.get_ref().as_table().ok_or_else(|| misshapen(item.span()))?;
            let row = Row { source, table: name, at: item.span(), keys };
            row.check_keys(T::KEYS)?;
            let declared = T::read(&row)?;
            if let Some(twice) = declared.name().filter(|name| !names.insert(name.to_string())) {
                return Err(row.error(format!("{twice:?} is declared twice")));
            }
            all.push(declared);
        }
        Ok(all)
    }
}

/// One `[[name]]`, with no unknown key.
pub struct Row<'a> {
    source: Source<'a>,
    table: &'static str,
    at: Range<usize>,
    keys: &'a DeTable<'a>,
}

impl Row<'_> {
    pub fn get<T>(&self, key: &str, form: impl Form<T>) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.keys.get(key) else { return Ok(None) };
        let read = given(value).and_then(|given| form.read(&given, self.source.base()));
        read.map(Some).map_err(|reason| self.source.error(value.span(), format!("{key} {reason}")))
    }

    pub fn need<T>(&self, key: &str, form: impl Form<T>) -> Result<T, ConfigError> {
        self.get(key, form)?.ok_or_else(|| self.error(format!("{key} is missing")))
    }

    /// A table of names and values. A name with dots is one name, with or without quotes.
    pub fn pairs(&self, key: &str) -> Result<BTreeMap<String, String>, ConfigError> {
        let mut pairs = BTreeMap::new();
        let mut left: Vec<_> = self.keys.get(key).map(|it| (None, it)).into_iter().collect();
        while let Some((name, value)) = left.pop() {
            let fault = |reason| self.source.error(value.span(), format!("{key} {reason}"));
            match (name, value.get_ref()) {
                (outer, DeValue::Table(table)) => left.extend(table.iter().map(|(name, value)| {
                    let prefix = outer.as_ref().map_or_else(String::new, |it| format!("{it}."));
                    (Some(prefix + name.get_ref()), value)
                })),
                (None, _) => return Err(fault("is written { name = value }".into())),
                (Some(name), _) => {
                    let text = match given(value).map_err(fault)? {
                        Given::Text(text) => text,
                        Given::Array(items) => items.join(","),
                    };
                    if pairs.insert(name.clone(), text).is_some() {
                        return Err(fault(format!("has {name:?} twice")));
                    }
                }
            }
        }
        Ok(pairs)
    }

    /// An error about the row as a whole.
    pub fn error(&self, reason: impl std::fmt::Display) -> ConfigError {
        self.source.error(self.at.clone(), format!("in [[{}]], {reason}", self.table))
    }

    fn check_keys(&self, known: &[&str]) -> Result<(), ConfigError> {
        let strange = self.keys.keys().filter(|key| !known.contains(&&**key.get_ref()));
        let Some(key) = strange.min_by_key(|key| key.span().start) else { return Ok(()) };
        let (name, table) = (key.get_ref(), self.table);
        let reason = match Setting::named(name) {
            Some(_) => {
                format!("{name} is a setting of the broker; move it above every [[...]] line")
            }
            None => {
                let near = nearest(name, known.iter().copied());
                format!("in [[{table}]], {}", unknown("key", name, near))
            }
        };
        Err(self.source.error(key.span(), reason))
    }
}
