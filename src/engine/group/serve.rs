//! Takes each request to the part of its group that it concerns.

use super::*;
use crate::engine::Caller;
use crate::engine::stream::PartitionId;

impl GroupRequest {
    pub(super) fn founds_group(&self) -> bool {
        match self {
            Self::Join(join) => join.standing != Standing::Known,
            Self::Report(report) => report.intent == Intent::Join,
            Self::Commit(commit) => commit.claim.epoch.is_none(),
            Self::Enter(_) => true,
            _ => false,
        }
    }
}

impl ConsumerGroup {
    /// `None` if the reply is given through a scope, now or later. A refusal stores nothing.
    pub(super) fn serve(
        &mut self,
        caller: Caller,
        request: GroupRequest,
        scope: &mut Scope<'_>,
    ) -> Result<Option<GroupReply>, GroupError> {
        use {GroupRequest as Asked, Membership as Is};
        if !matches!(
            request,
            Asked::Heartbeat(_) | Asked::Report(_) | Asked::Fetch(..) | Asked::Describe
        ) {
            scope.check_disk()?;
        }
        if !self.tethered.is_empty() {
            match request {
                Asked::Describe => {
                    return Ok(Some(GroupReply::Described(self.tethered.describe(scope.catalog))));
                }
                Asked::Join(_) | Asked::Report(_) => {
                    // JoinGroup's answer has no room for the reason.
                    tracing::info!(
                        group = &*self.name,
                        "a Kafka client is refused: {}",
                        GroupError::TetheredMembers
                    );
                    return Err(GroupError::TetheredMembers);
                }
                Asked::Commit(_) => return Err(GroupError::UnknownMember),
                Asked::Delete => return Err(GroupError::NotEmpty),
                _ => {}
            }
        }
        let may_convert = self.membership.is_empty() && request.founds_group();
        Ok(Some(match (request, &mut self.membership) {
            (Asked::Join(join), Is::Classic(classic)) => {
                return classic.join(caller, join, scope).map(|()| None);
            }
            (Asked::Join(join), Is::Managed(managed)) if may_convert => {
                let mut classic = Classic::after(managed.epoch);
                classic.join(caller, join, scope)?;
                (self.membership, scope.is_head_changed) = (Is::Classic(classic), true);
                return Ok(None);
            }
            (Asked::Sync(sync), Is::Classic(classic)) => {
                return classic.sync(caller, sync, scope).map(|()| None);
            }
            (Asked::Heartbeat(claim), Is::Classic(classic)) => classic.heartbeat(&claim, scope)?,
            (Asked::Leave(claims), Is::Classic(classic)) => classic.leave(&claims, scope),
            (Asked::Report(report), Is::Managed(managed)) => managed.report(report, scope)?,
            (Asked::Report(report), Is::Classic(classic)) if may_convert => {
                let mut managed = Managed::after(classic.charter.generation);
                let reply = managed.report(report, scope)?;
                (self.membership, scope.is_head_changed) = (Is::Managed(managed), true);
                reply
            }
            (Asked::Join(_), Is::Managed(managed)) if managed.len() == 0 => {
                return Err(GroupError::UnknownMember);
            }
            (Asked::Join(_) | Asked::Report(_), _) => return Err(GroupError::OtherProtocol),
            (Asked::Sync(_) | Asked::Heartbeat(_) | Asked::Leave(_) | Asked::Abandon(_), _) => {
                return Err(GroupError::UnknownMember);
            }
            (Asked::Enter(entrance), membership) if membership.is_empty() => {
                let is_first = self.tethered.is_empty();
                self.tethered.enter(caller, entrance, &mut self.offsets, scope)?;
                if is_first {
                    (self.emptied, scope.is_head_changed) = (scope.age, true);
                }
                GroupReply::Done
            }
            (Asked::Enter(_), _) => return Err(GroupError::KafkaMembers),
            (Asked::Headway(_), _) => unreachable!("the coordinator takes it"),
            (Asked::Commit(commit), _) => self.commit(commit, scope)?,
            (Asked::Fetch(claim, partitions), membership) => {
                if let Is::Managed(managed) = membership {
                    managed.check_fetch(&claim)?;
                }
                GroupReply::Offsets(self.offsets.fetch(partitions))
            }
            (Asked::DeleteOffsets(partitions), _) => self.delete_offsets(&partitions, scope)?,
            (Asked::Describe, Is::Classic(classic)) => GroupReply::Described(classic.describe()),
            (Asked::Describe, Is::Managed(managed)) => {
                GroupReply::Described(managed.describe(scope.catalog))
            }
            (Asked::Delete, membership) if membership.is_empty() => {
                self.offsets.remove_if(|_| true, scope);
                GroupReply::Done
            }
            (Asked::Delete, _) => return Err(GroupError::NotEmpty),
        }))
    }

    pub(super) fn abandon(&mut self, member: &String, caller: Caller, scope: &mut Scope<'_>) {
        if let Membership::Classic(classic) = &mut self.membership {
            classic.abandon(member, caller, scope);
        }
    }

    fn commit(&mut self, commit: Commit, scope: &mut Scope<'_>) -> GroupResult {
        // Older transactional producers do not say for which member they commit.
        let is_unchecked = (commit.claim.epoch.is_none() && self.membership.is_empty())
            || (commit.claim.is_outsider() && commit.transaction.is_some());
        match &mut self.membership {
            _ if is_unchecked => {}
            Membership::Classic(classic) => classic.check_commit(&commit, scope)?,
            Membership::Managed(managed) => managed.check_commit(&commit)?,
        }
        self.offsets.commit(commit, scope).map(GroupReply::Each)
    }

    fn delete_offsets(&mut self, partitions: &[PartitionId], scope: &mut Scope<'_>) -> GroupResult {
        let (reading, catalog) = (self.membership.reading(&self.tethered, scope), scope.catalog);
        if matches!(reading, Reading::Opaque) {
            return Err(GroupError::NotEmpty);
        }
        let delete = |id: &PartitionId| {
            if reading.may_include(*id, catalog) {
                return Err(GroupError::Subscribed);
            }
            self.offsets.remove(*id, scope);
            Ok(())
        };
        Ok(GroupReply::Each(partitions.iter().map(delete).collect()))
    }
}
