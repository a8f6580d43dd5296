//! A request between its frame and its response, and what its handler may reach meanwhile.

use std::collections::HashMap;
use std::hash::Hash;

use bytes::Bytes;

use super::error::Refusal;
use super::output::Response;
use crate::codec::kafka::{
    Encodable, HeaderVersion, Request as KafkaRequest, ResponseError, decode_request,
};
use crate::engine::stream::PartitionId;
use crate::engine::{Reply, Request, Token};
use crate::protocol::{Context, Hangup};
use crate::time::Instant;

/// A token's low bits number the part of a call that asked, and its high bits number the call.
const PART_BITS: u32 = 20;
const _: () = assert!(crate::codec::kafka::MAX_FIELDS <= 1 << PART_BITS);

pub type Started = Result<Box<dyn Call>, Hangup>;

pub trait Call {
    /// Takes the engine's answer to what [`Exchange::ask`] asked for `part`.
    fn reply(&mut self, _part: usize, _reply: Reply, _exchange: &mut Exchange<'_, '_>) {}

    /// When [`Call::expire`] is due.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn expire(&mut self, _exchange: &mut Exchange<'_, '_>) {}

    /// Whether it has all that its response needs.
    fn is_ready(&self) -> bool;

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup>;
}

/// What a connection remembers from one request to the next.
#[derive(Debug, Default)]
pub struct Memory {
    /// The first partition that the last fetch had no room for. The next fetch begins with it.
    pub starved: Option<PartitionId>,
    /// The client id of the latest request.
    pub client: String,
    pub login: super::sasl::Login,
}

/// One call's view of its connection.
pub struct Exchange<'a, 'cx> {
    pub version: i16,
    pub call: Token,
    pub memory: &'a mut Memory,
    pub cx: &'a mut Context<'cx>,
}

impl Exchange<'_, '_> {
    pub fn decode<T: KafkaRequest>(&self, body: Bytes) -> Result<T, Hangup> {
        decode_request(body, self.version).map_err(Hangup::fault)
    }

    /// Asks the engine. `part` counts something in the request, such as its partitions.
    pub fn ask(&mut self, part: usize, request: Request) {
        self.cx.requests.push((self.token(part), request));
    }

    pub fn token(&self, part: usize) -> Token {
        Token(self.call.0 << PART_BITS | part as u64)
    }
}

/// The call and the part that a reply is for.
pub fn addressee(token: Token) -> (Token, usize) {
    (Token(token.0 >> PART_BITS), (token.0 & ((1 << PART_BITS) - 1)) as usize)
}

/// Where in a response each awaited reply belongs: a topic's position, then a partition's.
#[derive(Debug, Default)]
pub struct Awaited {
    places: Vec<Option<(usize, usize)>>,
    missing: usize,
}

impl Awaited {
    /// Returns the part to ask under.
    pub fn add(&mut self, topic: usize, partition: usize) -> usize {
        self.places.push(Some((topic, partition)));
        self.missing += 1;
        self.places.len() - 1
    }

    pub fn take(&mut self, part: usize) -> Option<(usize, usize)> {
        self.places.get_mut(part)?.take().inspect(|_| self.missing -= 1)
    }

    pub fn is_empty(&self) -> bool {
        self.missing == 0
    }
}

/// A response that is whole but for the engine's replies, which `fill` writes into their places.
struct Gathering<R, F> {
    response: R,
    awaited: Awaited,
    fill: F,
}

impl<R, F> Call for Gathering<R, F>
where
    R: Encodable + HeaderVersion,
    F: FnMut(&mut R, (usize, usize), Reply, &Exchange<'_, '_>),
{
    fn reply(&mut self, part: usize, reply: Reply, exchange: &mut Exchange<'_, '_>) {
        if let Some(place) = self.awaited.take(part) {
            (self.fill)(&mut self.response, place, reply, exchange);
        }
    }

    fn is_ready(&self) -> bool {
        self.awaited.is_empty()
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        response.send(&self.response)
    }
}

pub fn gather<R: Encodable + HeaderVersion + 'static>(
    response: R,
    awaited: Awaited,
    fill: impl FnMut(&mut R, (usize, usize), Reply, &Exchange<'_, '_>) + 'static,
) -> Started {
    Ok(Box::new(Gathering { response, awaited, fill }))
}

/// A call that needs nothing from the engine.
pub fn answer(response: impl Encodable + HeaderVersion + 'static) -> Started {
    gather(response, Awaited::default(), |_, _, _, _| {})
}

/// A call that needs one reply.
pub fn ask_once<R: Encodable + HeaderVersion + Default + 'static>(
    exchange: &mut Exchange<'_, '_>,
    request: Request,
    mut fill: impl FnMut(&mut R, Reply, &Exchange<'_, '_>) + 'static,
) -> Started {
    let mut awaited = Awaited::default();
    exchange.ask(awaited.add(0, 0), request);
    gather(R::default(), awaited, move |response, _, reply, exchange| {
        fill(response, reply, exchange)
    })
}

/// The first item with each key, and a refusal if the request has more with it.
pub fn once_each<'a, T, K: Hash + Eq>(
    items: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = (&'a T, Result<(), Refusal>)> {
    const TWICE: Refusal = (ResponseError::InvalidRequest, "the request names this twice");
    let mut mentions = HashMap::<K, usize>::new();
    items.iter().for_each(|item| *mentions.entry(key(item)).or_default() += 1);
    items.iter().filter_map(move |item| {
        Some((item, if mentions.remove(&key(item))? == 1 { Ok(()) } else { Err(TWICE) }))
    })
}
