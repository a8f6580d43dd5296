//! The machine against a scripted broker, in virtual time.

mod connecting;
mod receiving;
mod sending;

use std::time::Duration;

use super::*;
use crate::client::{Subscription, Version};
use crate::codec::mqtt::{Ack, Properties, Property, Publish, SubAck};

const SECOND: Duration = Duration::from_secs(1);

struct Script {
    machine: Machine,
    now: Instant,
    /// What a session file would hold.
    stored: Session,
}

fn clean() -> Options {
    Options::new("broker:1883")
}

fn lasting() -> Options {
    Options { client_id: "device".into(), session_expiry: 60 * SECOND, ..clean() }
}

fn id(number: u16) -> PacketId {
    PacketId::new(number).unwrap()
}

fn ack(number: u16) -> Ack<'static> {
    Ack::new(id(number), ReasonCode::Success)
}

fn refusal(reply: &Reply) -> u8 {
    match reply.get() {
        Some(Err(Error::Refused(reason))) => reason.code(),
        other => panic!("expected a refusal, found {other:?}"),
    }
}

impl Script {
    fn resumed(options: Options, stored: Session) -> Self {
        let mut machine = Machine::new(options).unwrap();
        machine.resume(&stored);
        Self { machine, now: Instant::now(), stored }
    }

    fn online(options: Options, properties: &[Property<'_>]) -> Self {
        let mut script = Self::resumed(options, Session::default());
        script.accept(false, properties);
        script
    }

    fn open(&mut self) {
        if self.machine.want() == Want::Rest {
            self.wait();
        }
        assert_eq!(self.machine.want(), Want::Dial);
        self.machine.handle_open(self.now);
        assert_eq!(self.sent(), ["CONNECT"]);
    }

    fn accept(&mut self, session_present: bool, properties: &[Property<'_>]) {
        self.open();
        let mut block = Vec::new();
        properties.iter().for_each(|property| property.encode(&mut block).unwrap());
        let properties = Properties::from_encoded(&block);
        self.hear(Packet::ConnAck(ConnAck {
            session_present,
            reason: ReasonCode::Success,
            properties,
        }));
    }

    fn cut(&mut self) {
        self.machine.handle_lost(self.now, Error::timed_out());
    }

    fn reconnect(&mut self, session_present: bool) {
        self.cut();
        self.accept(session_present, &[]);
    }

    /// A new process, with only what was committed.
    fn restart(&mut self) {
        *self = Self::resumed(self.machine.options.clone(), self.stored.clone());
        self.accept(true, &[]);
    }

    /// Moves to the next deadline, and gives how far off it was.
    fn wait(&mut self) -> Duration {
        let waited = self.machine.deadline().unwrap() - self.now;
        self.now += waited;
        self.machine.handle_timeout(self.now);
        waited
    }

    /// A byte at a time, so that every packet is also split at every point.
    fn hear(&mut self, packet: Packet<'_>) {
        let mut bytes = Vec::new();
        packet.encode(self.machine.output.version, &mut bytes).unwrap();
        bytes.chunks(1).for_each(|byte| self.machine.handle_bytes(self.now, byte));
    }

    fn deliver(&mut self, qos: Qos, number: u16, payload: &str) {
        let (packet_id, payload) = (PacketId::new(number), payload.as_bytes());
        self.hear(Packet::Publish(Publish {
            qos,
            topic: "t",
            packet_id,
            payload,
            ..Default::default()
        }));
    }

    fn grant(&mut self, number: u16, reason: ReasonCode) {
        let (packet_id, properties) = (id(number), Properties::EMPTY);
        self.hear(Packet::SubAck(SubAck { packet_id, properties, reasons: (&[reason]).into() }));
    }

    fn sent(&mut self) -> Vec<String> {
        let bytes = self.machine.poll_transmit(self.now);
        self.machine.poll_changes().into_iter().for_each(|change| self.stored.apply(change));
        let (mut rest, mut packets) = (&bytes[..], Vec::new());
        while let Some((packet, len)) = Packet::parse(rest, self.machine.output.version).unwrap() {
            rest = &rest[len..];
            let detail = match packet {
                Packet::Publish(p) => {
                    let (number, dup) = (p.packet_id.map_or(0, PacketId::get), ["", " dup"]);
                    format!("{number} {}{}", p.payload.escape_ascii(), dup[usize::from(p.dup)])
                }
                Packet::PubAck(a) | Packet::PubRec(a) | Packet::PubRel(a) | Packet::PubComp(a) => {
                    a.packet_id.to_string()
                }
                Packet::Subscribe(s) => {
                    format!("{} {}", s.packet_id, s.filters.iter().next().unwrap().filter)
                }
                Packet::Disconnect(bye) => format!("{:?}", bye.reason),
                _ => String::new(),
            };
            packets.push(format!("{} {detail}", packet.packet_type()).trim_end().into());
        }
        packets
    }

    fn expect(&mut self, packets: &[&str]) {
        assert_eq!(self.sent(), packets);
    }

    fn ask(&mut self, request: Result<Request, Error>) -> Reply {
        let reply = Reply::default();
        self.machine.poll_submit(&mut Some(request.unwrap()), Some(&reply)).unwrap().unwrap();
        reply
    }

    fn publish(&mut self, qos: Qos, payload: &str) -> Reply {
        self.ask(Request::publish(Message::new("t", payload.to_owned(), qos), Version::V5))
    }

    fn subscribe(&mut self, filter: &str) -> Reply {
        self.ask(Request::subscribe(Subscription::new(filter, Qos::AtLeastOnce), Version::V5))
    }

    fn received(&mut self) -> Vec<String> {
        let messages = std::iter::from_fn(|| self.machine.poll_message()?.ok());
        messages.map(|message| message.payload.escape_ascii().to_string()).collect()
    }
}
