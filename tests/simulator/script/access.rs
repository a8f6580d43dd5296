//! Users and rules, and a client of each protocol that logs in.

use tercet::unstable::auth::{AccessEdit, AccessError, RuleText, User};
use tercet::unstable::codec::amqp::{
    Frame, FrameBody, Open, ProtocolHeader, SaslCode, SaslFrame, SaslInit, Symbol,
};
use tercet::unstable::codec::kafka::frame_len;
use tercet::unstable::codec::kafka::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use tercet::unstable::codec::mqtt::{Connect, Version};
use tercet::unstable::engine::access::AccessRequest;
use tercet::unstable::engine::{Reply, Request};
use tercet::unstable::mesh::Core;
use tercet::unstable::message::Origin;
use tercet::unstable::shard::Command;

use super::amqp::Amqp;
use super::mqtt::Mqtt;
use crate::support::kafka::{Answer, Kafka, checked, text};
use crate::world::{Wire, World};

pub const PASSWORD: &str = "pencil";

pub fn user(name: &str) -> User {
    User::new(name).unwrap().with_password(PASSWORD).unwrap()
}

/// `EFFECT ACTION[,ACTION] RESOURCE PATTERN [USER]`.
pub fn rules(lines: &[&str]) -> Vec<tercet::Rule> {
    let parse = |line: &&str| {
        let words: Vec<_> = line.split(' ').collect();
        let actions: Vec<_> = words[1].split(',').collect();
        let text =
            serde_json::json!({ words[0]: actions, words[2]: words[3], "user": words.get(4) });
        serde_json::from_value::<RuleText>(text).unwrap().into_rules().unwrap()
    };
    lines.iter().flat_map(parse).collect()
}

impl World {
    pub fn ask_access(&mut self, request: AccessRequest) -> Result<(), AccessError> {
        match self.ask(Core(0), |answer| Command::Ask(Request::Access(request), answer)) {
            Reply::Access(result) => result.map(drop),
            other => panic!("access answered with {other:?}"),
        }
    }

    #[track_caller]
    pub fn edit_access(&mut self, edits: impl IntoIterator<Item = AccessEdit>) {
        self.ask_access(AccessRequest::Edit(edits.into_iter().collect())).unwrap();
    }

    #[track_caller]
    pub fn add_rules(&mut self, lines: &[&str]) {
        self.edit_access(rules(lines).into_iter().map(AccessEdit::AddRule));
    }

    #[track_caller]
    pub fn remove_rules(&mut self, lines: &[&str]) {
        self.edit_access(rules(lines).into_iter().map(AccessEdit::RemoveRule));
    }

    pub fn kafka_line(&mut self) -> KafkaLine<'_> {
        KafkaLine { wire: self.network.connect(Origin::Kafka), world: self }
    }

    #[track_caller]
    pub fn kafka_as(&mut self, user: &str) -> KafkaLine<'_> {
        let mut line = self.kafka_line();
        line.log_in(user, PASSWORD).unwrap();
        line
    }
}

/// One Kafka connection.
pub struct KafkaLine<'w> {
    pub world: &'w mut World,
    pub wire: Wire,
}

impl Kafka for KafkaLine<'_> {
    fn exchange(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let (wire, mut response) = (self.wire, Vec::new());
        let is_whole = |bytes: &[u8]| {
            bytes == [0; 4]
                || frame_len(bytes, usize::MAX).is_ok_and(|len| len == Some(bytes.len()))
        };
        self.world.network.write(wire, request);
        self.world.run_until("a Kafka response", |world| {
            !world.network.read(wire, &mut response) || is_whole(&response)
        });
        is_whole(&response).then_some(response)
    }
}

impl KafkaLine<'_> {
    pub fn shake_hands(&mut self, version: i16, mechanism: &str) -> Answer<()> {
        let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
        checked(self.call(version, &request)?.error_code)
    }

    pub fn authenticate(&mut self, message: &str) -> Answer<String> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.to_owned().into());
        let response = self.call(2, &request)?;
        checked(response.error_code)
            .map(|()| String::from_utf8(response.auth_bytes.into()).unwrap())
    }

    pub fn log_in(&mut self, user: &str, password: &str) -> Answer<()> {
        self.shake_hands(1, "PLAIN")?;
        self.authenticate(&format!("\0{user}\0{password}")).map(drop)
    }
}

pub fn logged_in<'a>(connect: Connect<'a>, user: &'a str) -> Connect<'a> {
    Connect { username: Some(user), password: Some(PASSWORD.as_bytes()), ..connect }
}

impl Mqtt {
    /// Under a client id of the broker's choice, so on any core.
    #[track_caller]
    pub fn of(world: &mut World, user: &str) -> Self {
        let id = format!("c{}", world.random.u32(..));
        Self::accepted(world, logged_in(Connect::new(Version::V5, &id), user), false)
    }
}

/// Runs SASL, and gives the mechanisms that were offered and the outcome.
pub fn amqp_sasl(
    world: &mut World,
    wire: Wire,
    mechanism: &str,
    message: &str,
) -> (Vec<String>, SaslCode) {
    let (mut bytes, mut input) = (ProtocolHeader::SASL.to_vec(), Vec::new());
    let initial_response = Some(message.as_bytes());
    SaslInit { mechanism: Symbol(mechanism), initial_response, hostname: None }
        .encode_frame(0, &mut bytes);
    world.network.write(wire, &bytes);
    let mut result = None;
    world.run_until("SASL's outcome", |world| {
        world.network.read(wire, &mut input);
        let frames = input.get(ProtocolHeader::LEN..).unwrap_or_default();
        if let Some((Frame::Sasl(SaslFrame::Mechanisms(offer)), len)) =
            Frame::parse(frames).unwrap()
            && let Some((Frame::Sasl(SaslFrame::Outcome(outcome)), _)) =
                Frame::parse(&frames[len..]).unwrap()
        {
            result = Some((offer.mechanisms.iter().map(String::from).collect(), outcome.code));
        }
        result.is_some()
    });
    result.unwrap()
}

impl Amqp {
    #[track_caller]
    pub fn of(world: &mut World, user: &str) -> Self {
        Self::of_container(world, user, "container")
    }

    #[track_caller]
    pub fn of_container(world: &mut World, user: &str, container_id: &str) -> Self {
        let wire = world.network.connect(Origin::Amqp);
        assert_eq!(
            amqp_sasl(world, wire, "PLAIN", &format!("\0{user}\0{PASSWORD}")).1,
            SaslCode::Ok
        );
        Self::open_on(world, wire, Open { container_id, ..Open::default() }, 1 << 20)
    }
}
