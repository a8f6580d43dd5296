//! What the control thread asks of a shard.

use std::sync::Arc;

use hdrhistogram::Histogram;

use super::{Applicant, ClientChoice, ClientStatus, MemoryUse, Revocations, Server, Socket};
use crate::auth::{Denial, Permit, Policy, Verified};
use crate::config::Limits;
use crate::engine::access::rights::{self, Ruling};
use crate::engine::forecast::{Forecast, Probe};
use crate::engine::stream::{PartitionId, Stream};
use crate::engine::{
    ConnectionId, Counters, Described, Listing, QueueFigures, Reasons, Reply, Request, Target,
    Token,
};
use crate::message::Origin;

/// Takes the answer to whoever asked. It must not block.
pub type Answer<T> = Box<dyn FnOnce(T) + Send>;

/// The control thread's place among the connections, for the engine's replies.
pub(super) const CONTROL: ConnectionId = ConnectionId { index: u32::MAX, generation: 0 };

pub enum Command {
    Status(Answer<CoreStatus>),
    ListStreams(Answer<Vec<Arc<Stream>>>),
    /// Those that the core owns.
    ListQueues(Answer<Vec<(Arc<Listing>, QueueFigures)>>),
    /// The same.
    ListPartitions(Answer<Vec<(PartitionId, Described)>>),
    ListClients(ClientChoice, Answer<Vec<ClientStatus>>),
    KickClients(ClientChoice, Answer<Vec<ClientStatus>>),
    /// A request that has exactly one reply.
    Ask(Request, Answer<Reply>),
    /// The same, held to a user's rights.
    AskAs(Arc<str>, Request, Answer<Result<Reply, Denial>>),
    /// Whether a user may publish to a topic or an address.
    MayPublish(Arc<str>, String, Answer<Ruling>),
    /// With the protocol of each destination that is a connection.
    Forecast(Probe, Answer<(Forecast, Vec<Option<Origin>>)>),
    /// Has the listeners served from now on.
    Accept(Answer<()>),
    /// Serves a socket that no listener accepted.
    Adopt(Box<Socket>),
    Reload(Box<Reloaded>, Answer<()>),
    Checked(Applicant, Verified),
    Policy(Answer<Arc<Policy>>),
    Stop,
}

/// What a reload changes in every shard.
#[derive(Clone, Debug)]
pub struct Reloaded {
    pub limits: Limits,
    pub revocations: Option<Revocations>,
}

#[derive(Clone, Debug)]
pub struct CoreStatus {
    /// By protocol.
    pub connections: [usize; 3],
    /// Accepted since the start, and why those that are gone ended.
    pub sockets: u64,
    pub ends: Reasons,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub is_stopping: bool,
    pub subscriptions: usize,
    pub retained: usize,
    /// Stored sessions, and those of them that have no connection.
    pub sessions: (usize, usize),
    /// Messages in backlogs.
    pub queued: usize,
    pub counters: Counters,
    pub memory: MemoryUse,
    pub stored_bytes: u64,
    pub is_disk_available: bool,
    pub damaged_partitions: usize,
    pub sync_micros: Histogram<u64>,
}

impl Server {
    pub(super) fn command(&mut self, command: Command) {
        match command {
            Command::Status(answer) => answer(CoreStatus {
                connections: self.connections.counts(),
                sockets: self.system.counts.sockets,
                ends: self.system.ends.clone(),
                bytes_received: self.system.counts.bytes_received,
                bytes_sent: self.system.counts.bytes_sent,
                is_stopping: self.is_stopping,
                subscriptions: self.engine.subscriptions(),
                retained: self.engine.retained_topics(),
                sessions: self.engine.stored_sessions(),
                queued: self.engine.queued_messages(),
                counters: self.counters(),
                memory: self.memory.used,
                stored_bytes: self.engine.store().stored_bytes(),
                is_disk_available: self.engine.store().is_available(),
                damaged_partitions: self.engine.store().damaged_logs(),
                sync_micros: self.engine.store().sync_micros().clone(),
            }),
            Command::ListStreams(answer) => {
                answer(self.engine.catalog().streams().cloned().collect())
            }
            Command::ListQueues(answer) => answer(self.engine.named_queues()),
            Command::ListPartitions(answer) => answer(self.engine.describe_partitions()),
            Command::ListClients(choice, answer) => answer(self.list_clients(&choice)),
            Command::KickClients(choice, answer) => answer(self.kick_clients(&choice)),
            Command::Ask(request, answer) => {
                let token = Token(self.asked.insert(answer) as u64);
                self.engine.submit(CONTROL, &Permit::admin(None), [(token, request)]);
            }
            Command::AskAs(user, mut request, answer) => {
                match self.engine.gate(&self.permit_of(user), &mut request) {
                    Ok(()) => {
                        self.command(Command::Ask(request, Box::new(|reply| answer(Ok(reply)))))
                    }
                    Err(denial) => answer(Err(denial)),
                }
            }
            Command::MayPublish(user, topic, answer) => answer(rights::publish(
                &self.permit_of(user),
                Target::of(&topic),
                self.engine.catalog(),
            )),
            Command::Checked(applicant, verified) => self.checked(applicant, verified),
            Command::Policy(answer) => answer(self.engine.catalog().policy.clone()),
            Command::Forecast(probe, answer) => {
                let mut forecast = self.engine.forecast(probe);
                let protocols = forecast.destinations.iter_mut().map(|destination| {
                    let connection = self.connections.get(destination.connection?)?;
                    destination.name = connection.protocol.client()?.to_string();
                    Some(connection.socket.protocol)
                });
                let protocols = protocols.collect();
                answer((forecast, protocols));
            }
            Command::Accept(done) => {
                self.is_accepting = true;
                done(());
            }
            Command::Adopt(socket) => self.accept(*socket),
            Command::Reload(reloaded, done) => {
                let Reloaded { limits, revocations } = *reloaded;
                self.memory.configured = limits;
                self.look_at_memory();
                self.set_revocations(revocations);
                done(());
            }
            Command::Stop => self.stop(),
        }
    }

    /// An HTTP caller has no client id, so no rule with `{client}` gives it anything.
    fn permit_of(&self, user: Arc<str>) -> Permit {
        self.engine.catalog().permit(Some(user), "", Origin::Kafka)
    }

    pub(super) fn answer_control(&mut self, token: Token, reply: Reply) {
        self.asked.remove(token.0 as usize)(reply);
    }
}
