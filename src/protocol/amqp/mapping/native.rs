//! What an AMQP message keeps in `native`: all of its bytes that are not its payload.
//!
//! ```text
//! body: u8, expires: u8, last run: u32, sections: sized, footer: sized, runs
//! ```
//!
//! A run is a stretch of the payload: the sized bytes that frame it, then its length. Several data
//! sections make several runs; any other body makes one. Numbers are little-endian.

use std::ops::Range;

use crate::codec::amqp::{Body, Data, Message};

/// What the payload is to a consumer of another protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Content {
    #[default]
    Bytes,
    Text,
    Null,
    /// The body's sections, in AMQP's encoding.
    Sections,
}

/// The payload of a sender's message.
#[derive(Debug)]
pub enum Payload {
    /// Where it lies in the message.
    Within(Range<usize>),
    /// The bytes of several data sections.
    Joined(Vec<u8>),
}

/// Replaces `native` with all of `message` but its payload, which is returned, and its delivery
/// annotations, which were meant for the broker (section 3.2.2).
pub fn split(message: &Message<'_>, native: &mut Vec<u8>) -> Payload {
    let bare = message.bare_range();
    let range = message.body.as_ref().map_or(bare.end..bare.end, |body| body.range.clone());
    let body = &message.bytes[range.clone()];
    let nothing = &body[body.len()..];
    let (content, last, several) = match message.body.as_ref().map(|body| &body.value) {
        None => (Content::Bytes, nothing, None),
        Some(Body::Data(sections)) => match sections.single() {
            Some(only) => (Content::Bytes, only, None),
            None => (Content::Bytes, sections.clone().last().unwrap_or(nothing), Some(sections)),
        },
        Some(Body::Sequence(_)) => (Content::Sections, body, None),
        Some(Body::Value(value)) => match value.data() {
            Data::Binary(bytes) => (Content::Bytes, bytes, None),
            Data::String(text) => (Content::Text, text.as_bytes(), None),
            Data::Null => (Content::Null, nothing, None),
            _ => (Content::Sections, body, None),
        },
    };
    let expires = message.header.as_ref().is_some_and(|header| header.value.ttl.is_some())
        || message.properties.as_ref().is_some_and(|p| p.value.absolute_expiry_time.is_some());

    native.clear();
    native.extend([content as u8, u8::from(expires)]);
    put_len(native, last.len());
    put_sized(native, |native| {
        message.encode_head(None, &[], native);
        native.extend_from_slice(&message.bytes[bare.start..range.start]);
    });
    put_sized(native, |native| native.extend_from_slice(&message.bytes[bare.end..]));

    let mut framed = 0;
    let mut put_run = |run: &[u8]| {
        let start = run.as_ptr().addr() - body.as_ptr().addr();
        put_sized(native, |native| native.extend_from_slice(&body[framed..start]));
        put_len(native, run.len());
        framed = start + run.len();
    };
    let Some(sections) = several else {
        put_run(last);
        return Payload::Within(range.end - last.len()..range.end);
    };
    let mut joined = Vec::with_capacity(sections.clone().map(<[u8]>::len).sum());
    for run in sections.clone() {
        put_run(run);
        joined.extend_from_slice(run);
    }
    Payload::Joined(joined)
}

/// What [`split`] wrote.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native<'a> {
    pub content: Content,
    /// It has a time to live or an expiry time.
    pub expires: bool,
    /// All that come before the body.
    pub sections: &'a [u8],
    pub footer: &'a [u8],
    last_run: usize,
    runs: &'a [u8],
}

impl<'a> Native<'a> {
    #[inline]
    pub fn read(native: &'a [u8]) -> Self {
        Self::try_read(native).unwrap_or_default()
    }

    #[inline]
    fn try_read(native: &'a [u8]) -> Option<Self> {
        let (&[content, expires], mut rest) = native.split_first_chunk()?;
        let known = [Content::Bytes, Content::Text, Content::Null, Content::Sections];
        Some(Self {
            content: known.into_iter().find(|&known| known as u8 == content)?,
            expires: expires != 0,
            last_run: take_len(&mut rest)?,
            sections: take_sized(&mut rest)?,
            footer: take_sized(&mut rest)?,
            runs: rest,
        })
    }

    /// Appends the body up to its [`Self::last_run`].
    pub fn write_body_head(&self, mut payload: &[u8], out: &mut Vec<u8>) {
        let mut runs = self.runs;
        while let (Some(framing), Some(len)) = (take_sized(&mut runs), take_len(&mut runs)) {
            out.extend_from_slice(framing);
            if !runs.is_empty() {
                out.extend_from_slice(payload.split_off(..len).unwrap_or_default());
            }
        }
    }

    /// The end of the payload, which nothing interrupts and so need not be copied.
    pub fn last_run<'p>(&self, payload: &'p [u8]) -> &'p [u8] {
        &payload[payload.len().saturating_sub(self.last_run)..]
    }
}

/// The limit on a message keeps every length far below 4 GiB.
fn len_bytes(len: usize) -> [u8; 4] {
    (len as u32).to_le_bytes()
}

fn put_len(out: &mut Vec<u8>, len: usize) {
    out.extend_from_slice(&len_bytes(len));
}

fn put_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let at = out.len();
    put_len(out, 0);
    let start = out.len();
    write(out);
    let len = len_bytes(out.len() - start);
    out[at..start].copy_from_slice(&len);
}

fn take_len(input: &mut &[u8]) -> Option<usize> {
    let (len, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(u32::from_le_bytes(*len) as usize)
}

fn take_sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take_len(input)?;
    input.split_off(..len)
}
