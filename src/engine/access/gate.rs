//! Holds each request against its connection's permit, and answers those that fail.

use super::rights::{self, Ruling};
use crate::auth::Action::{Administer, Publish, Subscribe};
use crate::auth::{Denial, Permit, Resource};
use crate::engine::group::{GroupError, GroupRequest};
use crate::engine::stream::{
    ConfigEdit, Edit, FILTERS_CONFIG, NO_FILTER, NewStream, PartitionId, Stream, StreamChange,
    StreamError, Topics,
};
use crate::engine::{
    Caller, Consumption, Engine, Participant, PartitionRequest, QueueError, QueueKind,
    QueueRequest, QueueSpec, Reply, Request, TxnError, TxnRequest,
};

impl Engine {
    /// It may narrow a request to what is allowed.
    #[inline]
    pub fn gate(&self, permit: &Permit, request: &mut Request) -> Ruling {
        match request {
            // Owners count even where there are no rules.
            Request::Queue(asked) => self.gate_queue(permit, &asked.0, &mut asked.1),
            Request::Access(_) => {
                assert!(permit.is_admin(), "only an administrator's caller asks about access");
                Ok(())
            }
            _ if !permit.is_restricted() => Ok(()),
            Request::Join { group, .. } => rights::share(permit, group),
            Request::CreateStream(new) => self.gate_creation(permit, new),
            Request::ChangeStream(change) => self.gate_change(permit, change),
            Request::Partition(id, asked) => self.gate_partition(permit, *id, asked),
            Request::Group(asked) => gate_group(permit, &asked.0, &mut asked.1),
            Request::Transaction(asked) => self.gate_transaction(permit, &asked.0, &asked.1),
            // Each delivery is checked, lists are filtered, and a session is checked as it is opened.
            Request::Subscribe(..)
            | Request::ListTransactions(_)
            | Request::ListGroups(_)
            | Request::Open(_)
            // These concern only what the connection has.
            | Request::Session(_)
            | Request::Leave(..)
            | Request::Settle(..)
            | Request::Credit(..)
            | Request::Cancel(..)
            | Request::Unsubscribe(..)
            | Request::NewProducer
            | Request::Check(_) => Ok(()),
        }
    }

    #[cold]
    pub(in crate::engine) fn decline(&mut self, caller: Caller, request: &Request, denial: Denial) {
        refusal(request, &denial).into_iter().for_each(|reply| self.reply(caller, reply));
        self.access.denial.get_or_insert(denial);
    }

    /// A stream whose name would give it topics that its creator may not have gets none.
    fn gate_creation(&self, permit: &Permit, new: &mut NewStream) -> Ruling {
        permit.check(Administer, Resource::Stream, &new.name)?;
        let given = new.configs.get(FILTERS_CONFIG).filter(|value| !value.trim().is_empty());
        let ruling = self.tie_named(permit, &new.name, given.map(String::as_str));
        if ruling.is_err() && given.is_none() {
            new.configs.insert(FILTERS_CONFIG.into(), NO_FILTER.into());
            return Ok(());
        }
        ruling
    }

    /// As if it were not compacted, which can change meanwhile. Bad filters are refused later.
    fn tie_named(&self, permit: &Permit, name: &str, filters: Option<&str>) -> Ruling {
        Topics::new(name, filters, false)
            .map_or(Ok(()), |it| rights::tie(permit, &it, &self.catalog))
    }

    fn gate_change(&self, permit: &Permit, change: &mut StreamChange) -> Ruling {
        let Some(stream) = self.catalog.by_id(change.stream) else {
            return Err(Denial::new(Administer, Resource::Stream, ""));
        };
        permit.check(Administer, Resource::Stream, stream.name())?;
        let Edit::Configure { from_defaults, edits } = &mut change.edit else { return Ok(()) };
        let old = stream.definition.configs.get(FILTERS_CONFIG).map(String::as_str);
        let new = match edits.iter().rfind(|(name, _)| name == FILTERS_CONFIG) {
            Some((_, ConfigEdit::Set(filters))) => Some(&filters[..]),
            Some(_) => None,
            // Unless they are named, a change can take a stream's filters, and never give it any.
            None if stream.topics.filters.is_empty() => return Ok(()),
            None if *from_defaults => None,
            None if old.is_none() && edits.iter().any(|(name, _)| name == "cleanup.policy") => {
                return rights::untie(permit, stream);
            }
            None => return Ok(()),
        };
        if old.is_some() && new == old {
            return Ok(());
        }
        rights::untie(permit, stream)?;
        self.tie_named(permit, stream.name(), new)
    }

    fn gate_partition(
        &self,
        permit: &Permit,
        id: PartitionId,
        request: &PartitionRequest,
    ) -> Ruling {
        let Some(stream) = self.catalog.by_id(id.stream) else { return Ok(()) };
        let name = stream.name();
        match request {
            // Its records' topics are checked as it is admitted.
            PartitionRequest::Produce { .. } => permit.check(Publish, Resource::Stream, name),
            PartitionRequest::Read { .. } => rights::read(permit, stream),
            PartitionRequest::DeleteBefore(_) => permit.check(Administer, Resource::Stream, name),
            PartitionRequest::Locate(..)
            | PartitionRequest::Describe
            | PartitionRequest::ListProducers => rights::know(permit, Resource::Stream, name),
            PartitionRequest::Watch(..) | PartitionRequest::Unwatch => Ok(()),
        }
    }

    fn gate_transaction(&self, permit: &Permit, id: &str, request: &TxnRequest) -> Ruling {
        permit.check(Publish, Resource::Transaction, id)?;
        let TxnRequest::Add(_, participants) = request else { return Ok(()) };
        participants.iter().try_for_each(|participant| match participant {
            Participant::Partition(id) => {
                let name = self.catalog.by_id(id.stream).map_or("", |stream| Stream::name(stream));
                permit.check(Publish, Resource::Stream, name)
            }
            Participant::Group(name) => permit.check(Subscribe, Resource::Group, name),
        })
    }

    fn gate_queue(&self, permit: &Permit, name: &str, request: &mut QueueRequest) -> Ruling {
        let listing = self.catalog.queues.get(name);
        let use_it = |action| match listing {
            Some(listing) => rights::use_queue(permit, listing, action),
            None => permit.check(action, Resource::Queue, name),
        };
        let make_it = |spec: &mut QueueSpec| {
            if spec.kind == QueueKind::Temporary {
                spec.owner = permit.user().map(|user| user.to_string());
            }
            rights::create_queue(permit, name, spec)
        };
        match request {
            QueueRequest::Ensure(_) if listing.is_some() => {
                rights::know(permit, Resource::Queue, name)
            }
            QueueRequest::Create(spec) | QueueRequest::Ensure(spec) => make_it(spec),
            QueueRequest::Consume(Consumption { ensure: Some(spec), .. }) => match listing {
                Some(listing) if spec.subscription().is_some() => {
                    // With another owner it would count as another subscription, and be replaced.
                    spec.owner.clone_from(&listing.spec.owner);
                    use_it(Subscribe).and_then(|()| make_it(spec))
                }
                None if spec.subscription().is_some() => make_it(spec),
                None => use_it(Subscribe).and_then(|()| make_it(spec)),
                Some(_) => use_it(Subscribe),
            },
            QueueRequest::Consume(_) | QueueRequest::Peek(_) => use_it(Subscribe),
            QueueRequest::Delete { .. } | QueueRequest::Purge => use_it(Administer),
            QueueRequest::Describe => rights::know(permit, Resource::Queue, name),
        }
    }
}

fn gate_group(permit: &Permit, name: &str, request: &mut GroupRequest) -> Ruling {
    let as_member = permit.check(Subscribe, Resource::Group, name);
    match request {
        GroupRequest::Join(_)
        | GroupRequest::Sync(_)
        | GroupRequest::Heartbeat(_)
        | GroupRequest::Leave(_)
        | GroupRequest::Report(_)
        | GroupRequest::Enter(_) => as_member,
        GroupRequest::Commit(commit) if commit.claim.member.is_empty() => as_member
            .or_else(|denial| permit.check(Administer, Resource::Group, name).or(Err(denial))),
        GroupRequest::Commit(_) => as_member,
        GroupRequest::Fetch(..) | GroupRequest::Describe => {
            rights::know(permit, Resource::Group, name)
        }
        GroupRequest::DeleteOffsets(_) | GroupRequest::Delete => {
            permit.check(Administer, Resource::Group, name)
        }
        // A member that has lost its right must still be able to leave.
        GroupRequest::Headway(headway) => {
            headway.reached.retain(|_| as_member.is_ok());
            Ok(())
        }
        GroupRequest::Abandon(_) => Ok(()),
    }
}

/// The answer to a request that has failed the gate, if it has one.
fn refusal(request: &Request, denial: &Denial) -> Option<Reply> {
    Some(match request {
        Request::Queue(_) => Reply::Queue(Box::new(Err(QueueError::Denied))),
        Request::Join { .. } => Reply::Subscribed(vec![false]),
        Request::CreateStream(_) | Request::ChangeStream(_) => {
            Reply::Changed(Err(StreamError::Denied))
        }
        Request::Partition(_, asked) => asked.failure(StreamError::Denied)?,
        Request::Group(_) => Reply::Group(Box::new(Err(GroupError::Denied))),
        Request::Transaction(asked) => asked.1.failure(TxnError::Denied(denial.resource)),
        other => unreachable!("{other:?} passes the gate"),
    })
}
