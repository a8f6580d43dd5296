//! Makes permits, with the topics of the streams and queues that their rules deny.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::auth::{Permit, Resource, Shadow};
use crate::engine::stream::Catalog;
use crate::message::Origin;

/// Patterns with a placeholder make one for each client, and those must not pile up.
const MOST_KEPT: usize = 4096;

/// Those found since the catalogue last changed, so that the clients of one rule share one.
#[derive(Debug, Default)]
pub(in crate::engine) struct Shadows(RefCell<BTreeMap<(Resource, String, bool), Shadow>>);

impl Shadows {
    pub fn forget(&mut self) {
        self.0.get_mut().clear();
    }
}

impl Catalog {
    pub fn permit(&self, user: Option<Arc<str>>, client: &str, origin: Origin) -> Permit {
        let permit = self.policy.permit(user, client, origin == Origin::Mqtt);
        permit.shadowed(|resource, name, is_prefix| {
            let mut found = self.shadows.0.borrow_mut();
            if found.len() >= MOST_KEPT {
                found.clear();
            }
            let entry = found.entry((resource, name, is_prefix));
            entry.or_insert_with_key(|(_, name, _)| self.shadow(resource, name, is_prefix)).clone()
        })
    }

    fn shadow(&self, resource: Resource, name: &str, is_prefix: bool) -> Shadow {
        let fits = |other: &str| if is_prefix { other.starts_with(name) } else { other == name };
        let filters: BTreeSet<&str> = match resource {
            Resource::Stream => (self.streams_from(name).take_while(|stream| fits(stream.name())))
                .flat_map(|stream| stream.topics.published())
                .collect(),
            _ => (self.queues.from(name).take_while(|queue| fits(&queue.name)))
                .filter(|queue| queue.spec.subscription().is_none())
                .flat_map(|queue| queue.spec.filters.iter().map(String::as_str))
                .collect(),
        };
        filters.into_iter().map(Box::from).collect()
    }
}
