//! Manages queues as the HTTP API does.

use std::sync::Arc;

use tercet::unstable::engine::{
    History, Listing, QueueFigures, QueueReply, QueueRequest, QueueResult, QueueSpec, Reply,
    Request,
};
use tercet::unstable::mesh::Core;
use tercet::unstable::message::Message;
use tercet::unstable::shard::Command;

use crate::world::World;

impl World {
    pub fn ask_queue(&mut self, name: &str, request: QueueRequest) -> QueueResult {
        let request = Request::Queue(Box::new((name.into(), request)));
        match self.ask(Core(0), |answer| Command::Ask(request, answer)) {
            Reply::Queue(result) => *result,
            other => panic!("a queue answered with {other:?}"),
        }
    }

    #[track_caller]
    pub fn create_queue(&mut self, name: &str, spec: QueueSpec) {
        self.ask_queue(name, QueueRequest::Create(spec)).unwrap();
    }

    #[track_caller]
    pub fn describe_queue(&mut self, name: &str) -> (Arc<Listing>, QueueFigures) {
        match self.ask_queue(name, QueueRequest::Describe) {
            Ok(QueueReply::Described(listing, figures, _)) => (listing, figures),
            other => panic!("{name} was described with {other:?}"),
        }
    }

    /// The payloads of the messages that wait.
    #[track_caller]
    pub fn peek(&mut self, name: &str) -> Vec<(Vec<u8>, History)> {
        let Ok(QueueReply::Peeked(found)) = self.ask_queue(name, QueueRequest::Peek(usize::MAX))
        else {
            panic!("{name} cannot be peeked at");
        };
        let payload = |packed| Message::unpack(packed).unwrap().payload.to_vec();
        found.iter().map(|(packed, history)| (payload(packed), *history)).collect()
    }
}
