//! Who is behind one filter, in order.

use std::collections::BTreeMap;

use crate::engine::queue::QueueId;
use crate::engine::{Channel, ConnectionId, Grant};

/// Up to this many are a list, which is quickest to read. More are a tree, so that many can leave at
/// once without each moving the rest.
const LONGEST_LIST: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subscriber {
    pub connection: ConnectionId,
    pub channel: Channel,
}

/// What a subscription leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Recipient {
    Channel(Subscriber),
    Queue(QueueId),
}

impl Recipient {
    /// Every channel of a connection.
    pub fn all_of(connection: ConnectionId) -> std::ops::RangeInclusive<Self> {
        let channel = |number| Self::Channel(Subscriber { connection, channel: Channel(number) });
        channel(0)..=channel(u32::MAX)
    }

    /// Whether a subscription of its with this grant has messages above QoS 0 written to disk.
    pub fn keeps(self, grant: Grant) -> bool {
        matches!(self, Self::Queue(_)) && grant.qos > crate::message::Qos::AtMostOnce
    }
}

#[derive(Debug)]
pub(super) enum Recipients {
    One(Recipient, Grant),
    Few(Vec<(Recipient, Grant)>),
    Many(BTreeMap<Recipient, Grant>),
}

impl Default for Recipients {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl Recipients {
    #[inline]
    pub fn is_empty(&self) -> bool {
        match self {
            Self::One(..) => false,
            Self::Few(list) => list.is_empty(),
            Self::Many(tree) => tree.is_empty(),
        }
    }

    #[inline]
    pub fn copy_to(&self, out: &mut Vec<(Recipient, Grant)>) {
        match self {
            Self::One(recipient, grant) => out.push((*recipient, *grant)),
            Self::Few(list) => out.extend_from_slice(list),
            Self::Many(tree) => {
                out.extend(tree.iter().map(|(recipient, grant)| (*recipient, *grant)))
            }
        }
    }

    /// Sets or removes a recipient's grant, and returns the one that it had.
    pub fn set(&mut self, recipient: Recipient, grant: Option<Grant>) -> Option<Grant> {
        let list = match (&mut *self, grant) {
            (Self::One(only, had), _) => {
                let (only, had) = (*only, *had);
                *self = match grant {
                    Some(grant) if only == recipient => Self::One(only, grant),
                    None if only == recipient => Self::default(),
                    Some(grant) if only < recipient => {
                        Self::Few(vec![(only, had), (recipient, grant)])
                    }
                    Some(grant) => Self::Few(vec![(recipient, grant), (only, had)]),
                    None => return None,
                };
                return (only == recipient).then_some(had);
            }
            (Self::Few(list), Some(grant)) if list.is_empty() => {
                *self = Self::One(recipient, grant);
                return None;
            }
            (Self::Few(list), _) => list,
            (Self::Many(tree), Some(grant)) => return tree.insert(recipient, grant),
            (Self::Many(tree), None) => return tree.remove(&recipient),
        };
        match (list.binary_search_by_key(&recipient, |(listed, _)| *listed), grant) {
            (Ok(index), Some(grant)) => return Some(std::mem::replace(&mut list[index].1, grant)),
            (Ok(index), None) => return Some(list.remove(index).1),
            (Err(index), Some(grant)) => list.insert(index, (recipient, grant)),
            (Err(_), None) => {}
        }
        if list.len() > LONGEST_LIST {
            *self = Self::Many(list.drain(..).collect());
        }
        None
    }
}
