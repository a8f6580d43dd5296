//! One core's state and its turn: a state machine that does no I/O.
//!
//! A driver calls [`Shard::begin_turn`], hands over all that is ready, and calls
//! [`Shard::end_turn`]. Then it carries out the socket operations, file operations and envelopes
//! that the turn produced. The runtime is one such driver, and the simulator another.

mod access;
mod clients;
mod command;
mod connections;
mod inbound;
mod input;
mod memory;
mod opening;
mod output;
mod rate;
mod rest;
mod runs;
mod sends;
mod server;
mod socket;
mod system;
mod torrent;
mod transport;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub use access::Applicant;
pub use clients::{ClientChoice, ClientStatus};
pub use command::{Answer, Command, CoreStatus, Reloaded};
pub use memory::MemoryUse;
pub use sends::MOST_TAKEN;
pub use server::Server;
pub use socket::{Handle, NetOp, Socket};
pub use system::SystemNote;
pub use torrent::LARGEST_RECEIVE;
pub use transport::{Layer, Revocations, TlsConfig, Transport, certified_name};

use crate::auth::Declared;
use crate::buffer::Meter;
use crate::config::{Limits, SyncMode};
use crate::engine::Note;
use crate::log::{FileResult, OpId, Recovery, RecoveryNote, Sizes, StorageError, Submission};
use crate::mesh::{Core, Placement};
use crate::time::{Instant, Now};

/// The same for every shard of a broker.
#[derive(Clone, Debug)]
pub struct Settings {
    pub cores: usize,
    pub limits: Limits,
    pub sizes: Sizes,
    pub sync: SyncMode,
    pub sync_interval: Duration,
    /// How often the figures under `$SYS` are refreshed. Zero is never.
    pub sys_interval: Duration,
    /// The users and rules of the configuration.
    pub access: Arc<Declared>,
    pub payloads: Meter,
    /// Random, and secret from clients.
    pub seed: u64,
}

/// What crosses the mesh.
#[derive(Debug)]
pub enum Envelope {
    Recovery(RecoveryNote),
    Engine(Note),
    System(SystemNote),
    /// A socket that moves, with the bytes for its protocol that were read from it.
    Socket(Box<(Socket, Vec<u8>)>),
}

impl Envelope {
    /// Whether a core that sleeps must be woken for it.
    pub fn is_urgent(&self) -> bool {
        !matches!(self, Envelope::Engine(note) if !note.is_urgent())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase<'a> {
    Starting,
    /// Sockets may be accepted.
    Serving,
    Stopping,
    /// All that it accepted is synced, and its sockets are closed.
    Stopped,
    Failed(&'a StorageError),
}

enum State {
    /// With the notes of cores that have recovered sooner.
    Recovering(Box<Recovery>, Vec<(Core, Note)>),
    Running(Box<Server>),
    Failed(StorageError),
    Stopped,
}

pub struct Shard {
    settings: Settings,
    placement: Placement,
    now: Now,
    state: State,
    outgoing: Vec<VecDeque<Envelope>>,
}

impl Shard {
    pub fn new(core: Core, settings: Settings) -> Self {
        let placement = Placement::even(core, settings.cores);
        let recovery = Recovery::new(
            placement.clone(),
            settings.sizes.clone(),
            settings.sync_interval,
            settings.seed,
        );
        Self {
            now: Now::default(),
            state: State::Recovering(Box::new(recovery), Vec::new()),
            outgoing: placement.all().map(|_| VecDeque::new()).collect(),
            settings,
            placement,
        }
    }

    pub fn phase(&self) -> Phase<'_> {
        match &self.state {
            State::Recovering(..) => Phase::Starting,
            State::Running(server) => server.phase(),
            State::Failed(error) => Phase::Failed(error),
            State::Stopped => Phase::Stopped,
        }
    }

    /// The part that has sockets. There is none until the shard has recovered.
    pub fn server(&mut self) -> Option<&mut Server> {
        match &mut self.state {
            State::Running(server) => Some(server),
            _ => None,
        }
    }

    pub fn begin_turn(&mut self, now: Now) {
        self.now = now;
        match &mut self.state {
            State::Recovering(recovery, _) => recovery.begin_turn(now),
            State::Running(server) => server.begin_turn(now),
            State::Failed(_) | State::Stopped => {}
        }
    }

    pub fn file_done(&mut self, op: OpId, result: FileResult) {
        match &mut self.state {
            State::Recovering(..) => self.recover(|recovery| recovery.complete(op, result)),
            State::Running(server) => server.file_done(op, result),
            State::Failed(_) | State::Stopped => {}
        }
    }

    pub fn receive(&mut self, from: Core, envelope: Envelope) {
        match (envelope, &mut self.state) {
            (Envelope::Recovery(note), _) => self.recover(|recovery| recovery.receive(note)),
            (Envelope::Engine(note), State::Recovering(_, early)) => early.push((from, note)),
            (Envelope::Engine(note), State::Running(server)) => server.receive(from, note),
            (Envelope::System(note), State::Running(server)) => server.receive_system(note),
            (Envelope::Socket(moved), State::Running(server)) => server.adopt(moved.0, &moved.1),
            _ => {}
        }
    }

    /// A command that comes before the shard serves is dropped unanswered.
    pub fn command(&mut self, command: Command) {
        match (&mut self.state, command) {
            (State::Running(server), command) => server.command(command),
            (State::Recovering(..), Command::Stop) => self.state = State::Stopped,
            _ => {}
        }
    }

    /// Takes a step of recovery, and whatever follows from it on this core.
    fn recover(&mut self, step: impl FnOnce(&mut Recovery) -> Result<(), StorageError>) {
        let State::Recovering(recovery, _) = &mut self.state else { return };
        if let Err(error) = step(recovery) {
            self.state = State::Failed(error);
            return;
        }
        let mut own = Vec::new();
        for (core, note) in recovery.take_notes() {
            if core == self.placement.here() {
                own.push(note);
            } else {
                self.outgoing[core.index()].push_back(Envelope::Recovery(note));
            }
        }
        if recovery.is_finished() {
            self.begin_serving();
        }
        for note in own {
            self.receive(self.placement.here(), Envelope::Recovery(note));
        }
    }

    fn begin_serving(&mut self) {
        let State::Recovering(recovery, early) = std::mem::replace(&mut self.state, State::Stopped)
        else {
            unreachable!("only recovery leads to serving");
        };
        self.state = match Server::new(
            recovery.into_store(),
            self.placement.clone(),
            &self.settings,
            self.now,
        ) {
            Ok(mut server) => {
                early.into_iter().for_each(|(from, note)| server.receive(from, note));
                State::Running(Box::new(server))
            }
            Err(error) => State::Failed(error),
        };
    }

    pub fn end_turn(&mut self) {
        self.recover(|recovery| {
            recovery.end_turn();
            Ok(())
        });
        if let State::Running(server) = &mut self.state {
            server.end_turn(&mut self.outgoing);
        }
    }

    pub fn poll_file(&mut self) -> Option<Submission> {
        match &mut self.state {
            State::Recovering(recovery, _) => recovery.disk().poll(self.now.instant),
            State::Running(server) => server.engine.poll_file(self.now.instant),
            State::Failed(_) | State::Stopped => None,
        }
    }

    /// The envelopes for each core. The driver takes as many as its rings have room for.
    pub fn outgoing(&mut self) -> impl Iterator<Item = (Core, &mut VecDeque<Envelope>)> {
        self.placement.all().zip(&mut self.outgoing).filter(|(_, queue)| !queue.is_empty())
    }

    /// When the next turn is due, if no input comes first. It may be past.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.state {
            State::Recovering(recovery, _) => recovery.deadline(),
            State::Running(server) => server.deadline(),
            State::Failed(_) | State::Stopped => None,
        }
    }
}
