//! A map by name that is cheap to copy and change: a copy shares each part until that is written to.

use std::collections::BTreeMap;
use std::sync::Arc;

const PARTS: usize = 1024;

#[derive(Clone, Debug)]
pub struct Directory<T>(Vec<Arc<BTreeMap<Arc<str>, T>>>);

impl<T> Default for Directory<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

fn part_of(name: &str) -> usize {
    crc32fast::hash(name.as_bytes()) as usize % PARTS
}

impl<T: Clone> Directory<T> {
    pub fn get(&self, name: &str) -> Option<&T> {
        self.0.get(part_of(name))?.get(name)
    }

    pub fn insert(&mut self, name: Arc<str>, value: T) {
        self.0.resize(PARTS, Arc::default());
        Arc::make_mut(&mut self.0[part_of(&name)]).insert(name, value);
    }

    pub fn remove(&mut self, name: &str) -> Option<T> {
        Arc::make_mut(self.0.get_mut(part_of(name))?).remove(name)
    }

    /// In no particular order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flat_map(|part| part.values())
    }
}
