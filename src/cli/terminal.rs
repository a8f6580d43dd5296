//! Prints users' text so that a terminal shows it, and does not act on it.

use std::io::{self, Write};

use serde_json::Value;

/// Whether a terminal would act on the character: controls, and those that reorder or break lines.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn write_escaped(bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\\' | '\0'..='\x1f' | '\x7f' => {
                    write!(out, "{}", (character as u8).escape_ascii())?
                }
                _ if is_active(character) => write!(out, "{}", character.escape_unicode())?,
                _ => out.write_all(character.encode_utf8(&mut [0; 4]).as_bytes())?,
            }
        }
        write!(out, "{}", chunk.invalid().escape_ascii())?;
    }
    Ok(())
}

/// JSON itself requires only the controls below a space to be escaped.
pub fn write_json(value: &Value, out: &mut impl Write) -> io::Result<()> {
    value.to_string().chars().try_for_each(|character| match is_active(character) {
        true => write!(out, "\\u{:04x}", u32::from(character)),
        false => out.write_all(character.encode_utf8(&mut [0; 4]).as_bytes()),
    })
}

/// Bytes as the HTTP API gives them: text, null, or base64.
pub fn quoted(bytes: &Value) -> String {
    match bytes {
        Value::String(text) => format!("{text:?}"),
        Value::Null => "null".into(),
        binary => format!("base64:{}", binary["base64"].as_str().unwrap_or_default()),
    }
}

pub fn write_json_line(value: &Value, out: &mut impl Write) -> io::Result<()> {
    write_json(value, out).and_then(|()| writeln!(out))
}

pub fn cell(value: &Value) -> io::Result<String> {
    let mut text = Vec::new();
    match value {
        Value::String(string) if !string.is_empty() => write_escaped(string.as_bytes(), &mut text)?,
        Value::String(_) | Value::Null => text.push(b'-'),
        other => write!(text, "{other}")?,
    }
    Ok(String::from_utf8_lossy(&text).into())
}

/// `rows` is an array of objects, and `columns` are some of their keys.
pub fn write_table(rows: &Value, columns: &[&str], out: &mut impl Write) -> io::Result<()> {
    /// One long name does not widen every row.
    const WIDEST: usize = 80;
    let mut lines = vec![columns.iter().map(|name| name.to_uppercase()).collect::<Vec<_>>()];
    for row in rows.as_array().into_iter().flatten() {
        lines.push(columns.iter().map(|name| cell(&row[name])).collect::<Result<_, _>>()?);
    }
    let width = |at: usize| lines.iter().map(|line| line[at].chars().count().min(WIDEST)).max();
    let widths: Vec<_> = (0..columns.len()).filter_map(width).collect();
    lines.iter().try_for_each(|line| {
        let cells = line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", cells.collect::<String>().trim_end())
    })
}
