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
