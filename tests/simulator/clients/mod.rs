//! Clients that speak the real wire protocols, reconnect for ever, and tell the history all they see.

pub mod amqp;
pub mod group;
pub mod kafka;
pub mod mqtt;
pub mod retained;
pub mod session;
pub mod transactor;
pub mod worker;

use std::time::Duration;

use fastrand::Rng;
use tercet::unstable::message::Origin;
use tercet::unstable::time::Instant;

use crate::history::History;
use crate::world::{Network, Wire};

/// What a client works with while it acts.
pub struct Scene<'a> {
    pub random: &'a mut Rng,
    pub history: &'a mut History,
    pub now: Instant,
    pub wall: i64,
    /// Whether new messages may be sent.
    pub is_sending: bool,
    pub out: Vec<u8>,
}

impl Scene<'_> {
    /// Mostly small, and now and then large enough to be shared and to bypass the journal.
    pub fn payload_len(&mut self) -> usize {
        match self.random.u8(..30) {
            0 => self.random.usize(3000..12_000),
            1..6 => self.random.usize(200..1500),
            _ => self.random.usize(8..100),
        }
    }
}

/// The client drops its connection, and makes another.
pub struct Reconnect;

pub trait Behaviour {
    fn protocol(&self) -> Origin;

    fn connected(&mut self, scene: &mut Scene<'_>);

    /// Handles the frame at the start of `input`, and returns its length if it is whole.
    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect>;

    fn act(&mut self, scene: &mut Scene<'_>);

    /// What it still waits for, if anything.
    fn awaits(&self, history: &History) -> Option<String>;
}

pub struct Client<B: ?Sized> {
    wire: Option<Wire>,
    input: Vec<u8>,
    /// It neither reads nor connects until then.
    pub asleep_until: Instant,
    pub behaviour: B,
}

impl<B> Client<B> {
    pub fn new(behaviour: B) -> Self {
        Self { wire: None, input: Vec::new(), asleep_until: Instant(0), behaviour }
    }
}

impl<B: Behaviour + ?Sized> Client<B> {
    pub fn run(&mut self, network: &mut Network, scene: &mut Scene<'_>, may_act: bool) {
        if scene.now < self.asleep_until {
            return;
        }
        let wire = *self.wire.get_or_insert_with(|| {
            self.behaviour.connected(scene);
            network.connect(self.behaviour.protocol())
        });
        let mut is_open = network.read(wire, &mut self.input);
        let mut used = 0;
        while used < self.input.len() {
            match self.behaviour.receive(&self.input[used..], scene) {
                Ok(Some(len)) => used += len,
                Ok(None) => break,
                Err(Reconnect) => (is_open, used) = (false, self.input.len()),
            }
        }
        self.input.drain(..used);
        if is_open && may_act {
            self.behaviour.act(scene);
        }
        network.write(wire, &std::mem::take(&mut scene.out));
        if !is_open {
            network.close(wire);
            (self.wire, self.input) = (None, Vec::new());
            self.asleep_until = scene.now + Duration::from_millis(scene.random.u64(1..40));
        }
    }

    pub fn awaits(&self, history: &History) -> Option<String> {
        self.behaviour
            .awaits(history)
            .or_else(|| self.wire.is_none().then(|| "a connection".into()))
    }
}
