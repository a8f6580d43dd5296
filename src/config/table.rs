//! Makes [`Config`], its defaults and the list of its keys from one table, and sets keys by name.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Config;
use super::file::Rows;
use super::form::{Given, nearest};
use super::settings::SETTINGS;

const VARIABLE_PREFIX: &str = "TERCET_";
/// A variable that is less like a setting than this is taken to be another program's.
const MISSPELT_FROM: f64 = 0.8;

/// Why a configuration cannot be used. It displays as one line, with the place and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{}{reason}",
    .file.as_ref().map_or_else(String::new, |file| format!("{}, ", file.display())),
    .line.map_or_else(String::new, |line| format!("line {line}: ")))]
pub struct ConfigError {
    pub(super) file: Option<PathBuf>,
    pub(super) line: Option<usize>,
    pub(super) reason: String,
}

impl ConfigError {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self { file: None, line: None, reason: reason.into() }
    }
}

/// When a change to a setting takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Takes {
    Reload,
    Restart,
}

/// One key that a file, a variable and a flag can all set.
#[derive(Debug)]
pub struct Setting {
    /// As a file has it. Its variable is `TERCET_` and this in capitals, and its flag has `-` for `_`.
    pub name: &'static str,
    /// What it is for.
    pub help: &'static str,
    /// Its default, as it would be written.
    pub default: &'static str,
    pub(super) takes: Takes,
    pub(super) shape: fn() -> (Option<&'static str>, bool),
    pub(super) set: fn(&mut Config, &Given, &Path) -> Result<(), String>,
    /// Copies it from the second to the first, and says whether that changed anything.
    pub(super) copy: fn(&mut Config, &Config) -> bool,
}

impl Setting {
    /// What stands for its value in help, such as `SIZE`. A switch has none.
    pub fn placeholder(&self) -> Option<&'static str> {
        (self.shape)().0
    }

    /// Whether it takes several values, with commas between them.
    pub fn is_list(&self) -> bool {
        (self.shape)().1
    }

    pub fn needs_restart(&self) -> bool {
        self.takes == Takes::Restart
    }

    pub(super) fn named(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.name == name)
    }

    /// `called` is what an error calls it.
    fn apply(&self, config: &mut Config, called: &str, text: &str) -> Result<(), ConfigError> {
        (self.set)(config, &Given::Text(text.into()), Path::new(""))
            .map_err(|reason| ConfigError::new(format!("{called} {reason}")))
    }
}

/// A key of the form `[[name]]`, which only a file can have.
pub(super) struct Table {
    pub name: &'static str,
    pub set: fn(&mut Config, Rows<'_>) -> Result<(), ConfigError>,
}

/// A setting is `name: Type = "default", form, Reload or Restart;`, where the form is one of
/// [`form`](super::form)'s. A table is `name: Type;`, where the type is a [`Declared`](super::file::Declared).
macro_rules! settings {
    (
        settings { $($(#[doc = $help:literal])+ $seen:vis $name:ident: $type:ty = $default:literal, $form:expr, $takes:ident;)* }
        tables { $($(#[doc = $about:literal])+ $shown:vis $table:ident: $row:ty;)* }
    ) => {
        /// The settings of one broker. Start from [`Config::default`] and change what differs.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct Config {
            $($(#[doc = $help])+ $seen $name: $type,)*
            $($(#[doc = $about])+ $shown $table: Vec<$row>,)*
        }

        impl Default for Config {
            fn default() -> Self {
                let here = std::path::Path::new("");
                Self {
                    $($name: Form::<$type>::parse(&$form, $default, here).expect("a default is valid"),)*
                    $($table: Vec::new(),)*
                }
            }
        }

        pub(super) static SETTINGS: &[Setting] = &[$(Setting {
            name: stringify!($name),
            help: concat!($($help),+).trim_ascii(),
            default: $default,
            takes: Takes::$takes,
            shape: || (Form::<$type>::placeholder(&$form), Form::<$type>::is_list(&$form)),
            set: |config, given, base| $form.read(given, base).map(|value| config.$name = value),
            copy: |to, from| std::mem::replace(&mut to.$name, Clone::clone(&from.$name)) != from.$name,
        }),*];

        pub(super) static TABLES: &[Table] = &[$(Table {
            name: stringify!($table),
            set: |config, rows| rows.read().map(|rows| config.$table = rows),
        }),*];
    };
}
pub(super) use settings;

impl Config {
    /// Every setting, for a program that offers them as its own flags.
    pub fn settings() -> &'static [Setting] {
        SETTINGS
    }

    /// Sets one setting as its flag would: `config.set("max_message_size", "1MB")`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<&mut Self, ConfigError> {
        let Some(setting) = Setting::named(&name.replace('-', "_")) else {
            let near = nearest(name, SETTINGS.iter().map(|setting| setting.name));
            return Err(ConfigError::new(unknown("setting", name, near)));
        };
        setting.apply(self, name, value).map(|()| self)
    }

    /// Sets what the `TERCET_*` among `variables` name. An empty one counts as unset.
    ///
    /// Other programs make such names too, so one that is no setting is no error. It gives a warning
    /// for each that looks like a misspelt one.
    pub fn read_variables(
        &mut self,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Vec<String>, ConfigError> {
        let mut warnings = Vec::new();
        for (variable, value) in variables.into_iter().filter(|(_, value)| !value.is_empty()) {
            let variable = variable.to_string_lossy();
            let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) else { continue };
            if let Some(setting) = Setting::named(&name.to_ascii_lowercase()) {
                let text = (value.to_str())
                    .ok_or_else(|| ConfigError::new(format!("{variable} is not UTF-8")))?;
                // A file of variables that was saved with CRLF leaves the CR in each.
                setting.apply(self, &variable, text.trim_end_matches('\r'))?;
            } else if let Some((near, MISSPELT_FROM..)) =
                nearest(name, SETTINGS.iter().map(|setting| setting.name))
            {
                let near = near.to_ascii_uppercase();
                warnings.push(format!(
                    "{variable:?} is no setting, and is ignored; did you mean {VARIABLE_PREFIX}{near}?"
                ));
            }
        }
        Ok(warnings)
    }

    /// Takes from `running` each setting that only a restart can change, and names those that differed.
    pub(crate) fn keep_fixed_settings(&mut self, running: &Self) -> Vec<&'static str> {
        let fixed = SETTINGS.iter().filter(|setting| setting.needs_restart());
        fixed.filter(|setting| (setting.copy)(self, running)).map(|setting| setting.name).collect()
    }
}

pub(super) fn unknown(what: &str, name: &str, near: Option<(&str, f64)>) -> String {
    let advice = near.map_or_else(String::new, |(near, _)| format!("; the nearest is {near}"));
    format!("there is no {what} {:?}{advice}", &name[..name.floor_char_boundary(100)])
}
