//! Takes a connection's request to the part, and the core, that serves it, and the reply back.

use super::queue::Word;
use super::routing::Subscriber;
use super::{ConnectionId, Engine, Event, Note, Reply, Request, Token};
use crate::auth::{Denial, Permit};
use crate::mesh::{Core, Slot};

/// Where a reply goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Caller {
    pub core: Core,
    pub connection: ConnectionId,
    pub token: Token,
}

impl Engine {
    /// Carries out what a connection asked for in one call. Returns the first thing that it may not do.
    pub fn submit(
        &mut self,
        connection: ConnectionId,
        permit: &Permit,
        requests: impl IntoIterator<Item = (Token, Request)>,
    ) -> Option<Denial> {
        self.streams.inflated = 0;
        for (token, mut request) in requests {
            let caller = Caller { core: self.placement.here(), connection, token };
            match self.gate(permit, &mut request) {
                Ok(()) => self.request(caller, permit, request),
                Err(denial) => self.decline(caller, &request, denial),
            }
        }
        self.access.denial.take()
    }

    fn request(&mut self, caller: Caller, permit: &Permit, request: Request) {
        let Caller { connection, token, .. } = caller;
        match request {
            Request::Open(opening) => self.open_session(caller, *opening, permit),
            Request::Check(check) => self.queue_check(connection, token, check),
            Request::Session(request) => self.serve_session_request(caller, request),
            Request::Join { channel, group, grant, window } => {
                self.join(caller, channel, *group, (grant, window));
            }
            Request::Leave(channel, group) => self.leave(caller, channel, *group),
            Request::Settle(loan, verdict) => self.settle(connection, loan, verdict),
            Request::Queue(asked) => self.ask_queue(caller, asked),
            Request::Credit(channel, queue, credit) => {
                self.tell_as_member(
                    queue,
                    Subscriber { connection, channel },
                    Word::Credit(credit),
                );
            }
            Request::Cancel(channel, queue) => {
                self.tell_as_member(queue, Subscriber { connection, channel }, Word::Cancel);
            }
            Request::Subscribe(channel, filters) => match self.sessions.stored(connection) {
                Some(session) => self.subscribe_session(session, caller, filters),
                None => self.subscribe(Subscriber { connection, channel }, token, filters),
            },
            Request::Unsubscribe(channel, filters) => match self.sessions.stored(connection) {
                Some(session) => self.unsubscribe_session(session, caller, filters),
                None => {
                    let found = self.unsubscribe(Subscriber { connection, channel }, &filters);
                    self.reply(caller, Reply::Unsubscribed(found));
                }
            },
            Request::NewProducer => {
                let id = self.new_producer_id();
                self.reply(caller, Reply::Producer(id));
            }
            Request::Transaction(ref asked) => {
                self.ask(self.placement.owner(Slot::of_name(&asked.0)), caller, request);
            }
            Request::Group(ref asked) => {
                self.ask(self.placement.owner(Slot::of_name(&asked.0)), caller, request);
            }
            Request::ListTransactions(core) | Request::ListGroups(core) => {
                self.ask(core, caller, request)
            }
            Request::CreateStream(_) | Request::ChangeStream(_) | Request::Access(_) => {
                self.ask(self.placement.owner(Slot::FIRST), caller, request)
            }
            Request::Partition(partition, request) => {
                match self.admit(partition, request, permit) {
                    Ok(request) => self.ask(
                        self.owner_of(partition),
                        caller,
                        Request::Partition(partition, request),
                    ),
                    Err(reply) => reply.into_iter().for_each(|reply| self.reply(caller, reply)),
                }
            }
        }
    }

    pub(super) fn ask(&mut self, owner: Core, caller: Caller, request: Request) {
        let Caller { connection, token, .. } = caller;
        match request {
            _ if owner != self.placement.here() => {
                self.post.send(owner, Note::Request { connection, token, request });
            }
            Request::Access(asked) => self.serve_access(caller, asked),
            Request::CreateStream(new) => self.create_stream(caller, *new),
            Request::ChangeStream(change) => self.change_stream(caller, *change),
            Request::Transaction(asked) => self.serve_transaction(asked.0, caller, asked.1),
            Request::ListTransactions(_) => self.list_transactions(caller),
            Request::Group(asked) => self.serve_group(asked.0, caller, asked.1),
            Request::ListGroups(_) => self.list_groups(caller),
            Request::Partition(partition, request) => {
                self.serve_partition(partition, caller, request)
            }
            _ => unreachable!("only requests about owned state are passed on"),
        }
    }

    pub(super) fn reply(&mut self, Caller { core, connection, token }: Caller, reply: Reply) {
        if core == self.placement.here() {
            self.events.push_back(Event::Reply { connection, token, reply });
        } else {
            self.post.send(core, Note::Reply { connection, token, reply });
        }
    }
}
