//! The second half of a rebalance: the leader's assignments reach the members.

use std::collections::BTreeMap;

use super::roster::Wait;
use super::{Classic, Phase};
use crate::engine::Caller;
use crate::engine::group::{GroupError, GroupReply, Scope, SyncUp, Synced};

impl Classic {
    pub fn sync(
        &mut self,
        caller: Caller,
        SyncUp { claim, protocol_type, protocol, assignments }: SyncUp,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        self.check_generation(&claim)?;
        if protocol_type.is_some_and(|name| name != self.charter.protocol_type)
            || protocol.is_some_and(|name| name != self.charter.protocol)
        {
            return Err(GroupError::NoCommonProtocol);
        }
        if self.charter.phase == Phase::Joining {
            return Err(GroupError::Rebalancing);
        }
        let id = &claim.member;
        let assigns = self.charter.phase == Phase::Syncing && *id == self.charter.leader;
        if assigns {
            self.assign(assignments.into_iter().collect(), scope)?;
        }
        self.roster.member(id).owes_sync = false;
        self.roster.park(id, Wait::Sync(caller), scope);
        if assigns {
            self.waiting(|_| true).iter().for_each(|id| self.answer_sync(id, scope));
        } else if self.charter.phase == Phase::Stable {
            self.answer_sync(id, scope);
        }
        Ok(())
    }

    /// A member that the leader leaves out has an empty assignment.
    fn assign(
        &mut self,
        mut assignments: BTreeMap<String, Vec<u8>>,
        scope: &mut Scope<'_>,
    ) -> Result<(), GroupError> {
        let (mut old, mut new) = (0, 0);
        for (id, member) in self.roster.iter() {
            old += member.seat.assignment.len();
            new += assignments.get(id).map_or(0, Vec::len);
        }
        scope.check_growth(self.weight(), new.saturating_sub(old))?;
        for id in self.roster.ids(|_| true) {
            self.roster.assign(&id, assignments.remove(&id).unwrap_or_default(), scope);
        }
        self.enter(Phase::Stable, scope);
        Ok(())
    }

    fn answer_sync(&mut self, id: &String, scope: &mut Scope<'_>) {
        let Some(caller) = self.roster.unpark(id, scope) else { return };
        let synced = Synced {
            protocol_type: self.charter.protocol_type.clone(),
            protocol: self.charter.protocol.clone(),
            assignment: self.roster.member(id).seat.assignment.clone(),
        };
        scope.reply(caller, GroupReply::Synced(synced));
    }
}
