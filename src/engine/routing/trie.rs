//! Filters with wildcards, as a tree of their levels.

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use slab::Slab;

const ROOT: usize = 0;

#[derive(Debug)]
struct Node<T> {
    value: T,
    named: HashMap<Box<str>, usize, FixedState>,
    /// The children for `+` and for `#`.
    any_level: Option<usize>,
    any_rest: Option<usize>,
}

impl<T> Node<T> {
    fn child(&self, level: &str) -> Option<usize> {
        match level {
            "+" => self.any_level,
            "#" => self.any_rest,
            _ => self.named.get(level).copied(),
        }
    }

    fn set_child(&mut self, level: &str, child: Option<usize>) {
        match (level, child) {
            ("+", _) => self.any_level = child,
            ("#", _) => self.any_rest = child,
            (_, Some(child)) => drop(self.named.insert(level.into(), child)),
            (_, None) => drop(self.named.remove(level)),
        }
    }

    fn is_leaf(&self) -> bool {
        self.named.is_empty() && self.any_level.is_none() && self.any_rest.is_none()
    }
}

/// Filters and topics have a bounded number of levels, which bounds the recursion here.
#[derive(Debug)]
pub(super) struct Trie<T> {
    nodes: Slab<Node<T>>,
    hasher: FixedState,
}

impl<T: Default> Trie<T> {
    pub fn new(hasher: FixedState) -> Self {
        let mut trie = Self { nodes: Slab::new(), hasher };
        trie.add_node();
        trie
    }

    fn add_node(&mut self) -> usize {
        let named = HashMap::with_hasher(self.hasher.clone());
        self.nodes.insert(Node { value: T::default(), named, any_level: None, any_rest: None })
    }

    /// Edits the value of `filter`, and removes the nodes that this leaves with nothing.
    pub fn edit<R>(
        &mut self,
        filter: &str,
        edit: impl FnOnce(&mut T) -> R,
        is_empty: impl Fn(&T) -> bool,
    ) -> R {
        let (mut path, mut node) = (Vec::new(), ROOT);
        for level in filter.split('/') {
            path.push((node, level));
            node = self.nodes[node].child(level).unwrap_or_else(|| {
                let child = self.add_node();
                self.nodes[node].set_child(level, Some(child));
                child
            });
        }
        let result = edit(&mut self.nodes[node].value);
        while self.nodes[node].is_leaf()
            && is_empty(&self.nodes[node].value)
            && let Some((parent, level)) = path.pop()
        {
            self.nodes.remove(node);
            self.nodes[parent].set_child(level, None);
            node = parent;
        }
        result
    }

    #[inline]
    pub fn visit(&self, topic: &str, visit: &mut impl FnMut(&T)) {
        if self.nodes.len() > 1 {
            // MQTT-4.7.2-1: a leading wildcard does not match a topic that starts with `$`.
            self.walk(ROOT, Some(topic), !topic.starts_with('$'), visit);
        }
    }

    fn walk(&self, node: usize, rest: Option<&str>, wildcards: bool, visit: &mut impl FnMut(&T)) {
        let node = &self.nodes[node];
        if let Some(child) = node.any_rest.filter(|_| wildcards) {
            visit(&self.nodes[child].value);
        }
        let Some(rest) = rest else { return visit(&node.value) };
        let (level, rest) = match rest.bytes().position(|byte| byte == b'/') {
            Some(slash) => (&rest[..slash], Some(&rest[slash + 1..])),
            None => (rest, None),
        };
        if let Some(child) = node.named.get(level) {
            self.walk(*child, rest, true, visit);
        }
        if let Some(child) = node.any_level.filter(|_| wildcards) {
            self.walk(child, rest, true, visit);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.nodes.len() == 1
    }
}
