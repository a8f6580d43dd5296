//! A Kafka producer and consumer, each on one connection to one leader, with no group.

mod consumer;
mod greeter;
mod leaders;
mod producer;

use bytes::Bytes;
pub use consumer::Consumer;
pub use greeter::Greeter;
pub use leaders::{Clusters, Leader};
pub use producer::Producer;
use tercet::unstable::codec::kafka::{self, Request, ResponseError, StrBytes};

use crate::Result;
use crate::net::MAX_FRAME;

/// Versions that Apache Kafka has served since 2.4 and serves in 4, so none is negotiated.
mod version {
    pub const CREATE_TOPICS: i16 = 4;
    pub const FETCH: i16 = 11;
    pub const LIST_OFFSETS: i16 = 4;
    pub const METADATA: i16 = 7;
    pub const PRODUCE: i16 = 7;
    pub const SASL: i16 = 1;
}

/// Numbers a connection's requests, and checks that their responses keep that order.
#[derive(Default)]
struct Correlation {
    asked: i32,
    answered: i32,
}

impl Correlation {
    fn write<T: Request>(&mut self, out: &mut Vec<u8>, version: i16, request: &T) -> Result<()> {
        self.asked = self.asked.wrapping_add(1);
        let client = Some(StrBytes::from_static_str("tercet-loadgen"));
        Ok(kafka::encode_request(out, self.asked, client, version, request)?)
    }

    /// The response that `input` begins and its length, if all of it has come.
    fn read<T: Request>(
        &mut self,
        input: &[u8],
        version: i16,
    ) -> Result<Option<(T::Response, usize)>> {
        let frame = kafka::frame_len(input, MAX_FRAME)?.and_then(|len| input.get(..len));
        let Some(frame) = frame else { return Ok(None) };
        let (id, response) = kafka::decode_response::<T>(Bytes::copy_from_slice(frame), version)?;
        self.answered = self.answered.wrapping_add(1);
        if id != self.answered {
            return Err("the broker answered requests out of order".into());
        }
        Ok(Some((response, frame.len())))
    }
}

fn check(api: &str, code: i16) -> Result<()> {
    match ResponseError::try_from_code(code) {
        Some(error) => Err(format!("the broker answered {api} with {error}").into()),
        None => Ok(()),
    }
}
