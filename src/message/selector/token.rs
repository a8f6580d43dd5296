//! A selector's text as words, literals and signs.

use super::operand::{Arithmetic, Comparison, Number};
use super::{Flaw, Problem};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Name(String),
    Text(String),
    Number(Number),
    Keyword(Keyword),
    Compare(Comparison),
    Operate(Arithmetic),
    Open,
    Close,
    Comma,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyword {
    And,
    Between,
    Escape,
    False,
    In,
    Is,
    Like,
    Not,
    Null,
    Or,
    True,
}

const KEYWORDS: [(&str, Keyword); 11] = [
    ("AND", Keyword::And),
    ("BETWEEN", Keyword::Between),
    ("ESCAPE", Keyword::Escape),
    ("FALSE", Keyword::False),
    ("IN", Keyword::In),
    ("IS", Keyword::Is),
    ("LIKE", Keyword::Like),
    ("NOT", Keyword::Not),
    ("NULL", Keyword::Null),
    ("OR", Keyword::Or),
    ("TRUE", Keyword::True),
];

/// A sign comes before any that it begins with.
const SIGNS: [(&str, Token); 13] = [
    ("<>", Token::Compare(Comparison::NotEqual)),
    ("<=", Token::Compare(Comparison::AtMost)),
    (">=", Token::Compare(Comparison::AtLeast)),
    ("<", Token::Compare(Comparison::Less)),
    (">", Token::Compare(Comparison::Greater)),
    ("=", Token::Compare(Comparison::Equal)),
    ("+", Token::Operate(Arithmetic::Add)),
    ("-", Token::Operate(Arithmetic::Subtract)),
    ("*", Token::Operate(Arithmetic::Multiply)),
    ("/", Token::Operate(Arithmetic::Divide)),
    ("(", Token::Open),
    (")", Token::Close),
    (",", Token::Comma),
];

/// The first token at or after byte `from`, with where it begins and ends.
pub fn next(text: &str, from: usize) -> Result<(usize, Token, usize), Flaw> {
    let rest = text[from..].trim_ascii_start();
    let at = text.len() - rest.len();
    let (token, len) = read(rest).map_err(|problem| problem.at(at))?;
    Ok((at, token, at + len))
}

fn read(text: &str) -> Result<(Token, usize), Problem> {
    let mut chars = text.chars();
    match (chars.next(), chars.next()) {
        (None, _) => Ok((Token::End, 0)),
        (Some('\''), _) => quoted(text, '\'').map(|(text, len)| (Token::Text(text), len)),
        (Some('"'), _) => quoted(text, '"').map(|(name, len)| (Token::Name(name), len)),
        (Some('0'..='9'), _) | (Some('.'), Some('0'..='9')) => {
            let len = number_len(text);
            Ok((Token::Number(number(&text[..len]).ok_or(Problem::Number)?), len))
        }
        (Some('!'), Some('=')) => Err(Problem::Expected("`<>` for \"not equal\"")),
        (Some(first), _) if is_of_name(first) => {
            let word = text.split(|c| !is_of_name(c)).next().unwrap_or(text);
            let keyword = KEYWORDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
            let token = keyword.map_or_else(|| Token::Name(word.into()), |k| Token::Keyword(k.1));
            Ok((token, word.len()))
        }
        _ => {
            let sign = SIGNS.into_iter().find(|(sign, _)| text.starts_with(sign));
            sign.map(|(sign, token)| (token, sign.len())).ok_or(Problem::Character)
        }
    }
}

fn is_of_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '$')
}

/// What stands between two quotes, within which a quote is written twice.
fn quoted(text: &str, quote: char) -> Result<(String, usize), Problem> {
    let (mut content, mut rest) = (String::new(), &text[1..]);
    loop {
        let (run, after) = rest.split_once(quote).ok_or(Problem::Unclosed)?;
        content.push_str(run);
        match after.strip_prefix(quote) {
            Some(after) => rest = after,
            None => return Ok((content, text.len() - after.len())),
        }
        content.push(quote);
    }
}

fn hexadecimal(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

fn number_len(text: &str) -> usize {
    let (bytes, is_decimal) = (text.as_bytes(), hexadecimal(text).is_none());
    let goes_on = |index: usize| match bytes[index] {
        b'+' | b'-' => is_decimal && matches!(bytes[index - 1], b'e' | b'E'),
        byte => byte == b'.' || byte.is_ascii_alphanumeric(),
    };
    (1..bytes.len()).find(|&index| !goes_on(index)).unwrap_or(bytes.len())
}

/// A literal in Java's syntax.
fn number(text: &str) -> Option<Number> {
    let exact =
        |digits, radix| Some(Number::Exact(u64::from_str_radix(digits, radix).ok()?.into()));
    let whole = text.strip_suffix(['l', 'L']).unwrap_or(text);
    if let Some(digits) = hexadecimal(whole) {
        return exact(digits, 16);
    }
    if whole.bytes().all(|byte| byte.is_ascii_digit()) {
        return exact(whole, if whole.starts_with('0') { 8 } else { 10 });
    }
    let value: f64 = match text.strip_suffix(['f', 'F']) {
        Some(single) => single.parse::<f32>().ok()?.into(),
        None => text.strip_suffix(['d', 'D']).unwrap_or(text).parse().ok()?,
    };
    value.is_finite().then_some(Number::Approximate(value))
}
