//! One event as one line of the log, in text or JSON. Whatever a client chose stays inside its field.

use std::fmt;
use std::io::{self, Write};
use std::time::SystemTime;

use serde_json::Value;
use tercet::LogFormat;
use tracing::Level;
use tracing::field::{Field, Visit};

use super::terminal::{write_escaped, write_json};

/// A longer text is cut, so that the lines which wait to be written have a bounded size.
const LONGEST_TEXT: usize = 2048;

#[derive(Default)]
pub struct Line {
    pub message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, text: &str) {
        let text = match text.floor_char_boundary(LONGEST_TEXT) {
            end if end < text.len() => format!("{}...", &text[..end]),
            _ => text.into(),
        };
        match field.name() {
            "message" => self.message = text,
            name => self.fields.push((name, text.into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }
}

impl Line {
    pub fn write(self, format: LogFormat, level: Level, out: &mut impl Write) -> io::Result<()> {
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        if format == LogFormat::Json {
            let level = level.as_str().to_ascii_lowercase();
            write!(out, r#"{{"time":"{time}","level":"{level}""#)?;
            for (name, value) in [("message", self.message.into())].iter().chain(&self.fields) {
                write!(out, r#","{name}":"#)?;
                write_json(value, out)?;
            }
            return writeln!(out, "}}");
        }
        write!(out, "{time} {level:>5} ")?;
        write_escaped(self.message.as_bytes(), out)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/[]".contains(&byte);
        for (name, value) in &self.fields {
            write!(out, " {name}=")?;
            match value.as_str().filter(|text| !text.is_empty() && text.bytes().all(is_plain)) {
                Some(word) => out.write_all(word.as_bytes())?,
                None => write_json(value, out)?,
            }
        }
        writeln!(out)
    }
}
