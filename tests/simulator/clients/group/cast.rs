//! The groups of one run.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;

use super::{Kind, Ledger, Member, Subject};
use crate::support::groups::{Classic, Managed};

/// A classic group and a managed one, whose members also read what matches `pattern`.
pub fn cast(
    subject: &Subject,
    pattern: &'static str,
    ledgers: &[Rc<RefCell<Ledger>>; 2],
    random: &mut Rng,
) -> Vec<Member> {
    let (suffix, mut members) = (random.u8(..), Vec::new());
    let assignor = random.bool().then_some("range");
    for (number, instance) in [None, None, Some("static")].into_iter().enumerate() {
        let mut classic = Classic::new(&format!("classic-{suffix}"), subject.name);
        let mut managed = Managed::new(&format!("managed-{suffix}"), "", &[subject.name]);
        (classic.me.instance, managed.me.instance) = (instance, instance);
        (managed.assignor, managed.pattern) = (assignor, random.bool().then_some(pattern));
        for (kind, ledger) in
            [Kind::Classic(classic), Kind::Managed(managed)].into_iter().zip(ledgers)
        {
            members.push(Member::new(number, kind, subject.clone(), ledger.clone()));
        }
    }
    members
}
