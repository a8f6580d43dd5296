//! The two ends of a link: sources and targets (section 3.5), and the coordinator (4.5.1).

use super::composite::{choice, composite};
use super::{Data, DeliveryState, DistributionMode, Durability, ExpiryPolicy, Map, Symbols, Value};

composite! {
    /// Where a link's messages come from.
    Source<'a> {
        address: Option<&'a str>,
        durable: Durability = Durability::None,
        expiry_policy: ExpiryPolicy = ExpiryPolicy::SessionEnd,
        /// In seconds.
        timeout: u32 = 0,
        /// Asks the other end to make a node, and to name it in its answer.
        dynamic: bool = false,
        dynamic_node_properties: Map<'a>,
        distribution_mode: Option<DistributionMode<'a>>,
        /// See [`Source::filters`].
        filter: Map<'a>,
        default_outcome: Option<DeliveryState<'a>>,
        outcomes: Symbols<'a>,
        capabilities: Symbols<'a>,
    }
}

impl<'a> Source<'a> {
    /// Every entry of the filter set that is not null, whatever its form, so that a link can be
    /// refused for any that is not understood.
    pub fn filters(&self) -> impl Iterator<Item = Filter<'a>> + use<'a> {
        self.filter.iter().filter_map(|(key, value)| {
            let name = key.as_str().unwrap_or_default();
            match value.data() {
                Data::Null => None,
                Data::Described(descriptor, value) => {
                    Some(Filter { name, descriptor: Some(descriptor), value })
                }
                _ => Some(Filter { name, descriptor: None, value }),
            }
        })
    }
}

/// One entry of a source's filter set (section 3.5.8).
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Filter<'a> {
    /// The client's own label for it; empty if the key is not text.
    pub name: &'a str,
    /// What kind of filter it is.
    pub descriptor: Option<Value<'a>>,
    pub value: Value<'a>,
}

impl Filter<'_> {
    pub const NO_LOCAL: u64 = 0x0000_468C_0000_0003;
    pub const SELECTOR: u64 = 0x0000_468C_0000_0004;

    /// Whether the descriptor is the symbol `name`.
    pub fn is(&self, name: &str) -> bool {
        self.descriptor.and_then(Value::as_str) == Some(name)
    }

    /// Whether the descriptor is the number `code`.
    pub fn has_code(&self, code: u64) -> bool {
        self.descriptor.map(Value::data) == Some(Data::Ulong(code))
    }

    /// Whether the value is a JMS message selector.
    pub fn is_selector(&self) -> bool {
        self.has_code(Self::SELECTOR) || self.is("apache.org:selector-filter:string")
    }

    /// Whether it is JMS's request not to be sent the connection's own messages.
    pub fn is_no_local(&self) -> bool {
        self.has_code(Self::NO_LOCAL) || self.is("apache.org:no-local-filter:list")
    }
}

composite! {
    /// The node that a link's messages go to.
    Target<'a> {
        address: Option<&'a str>,
        durable: Durability = Durability::None,
        expiry_policy: ExpiryPolicy = ExpiryPolicy::SessionEnd,
        /// In seconds.
        timeout: u32 = 0,
        /// Asks the other end to make a node, and to name it in its answer.
        dynamic: bool = false,
        dynamic_node_properties: Map<'a>,
        capabilities: Symbols<'a>,
    }
}

composite! {
    /// The target of a link that controls transactions.
    Coordinator<'a> {
        capabilities: Symbols<'a>,
    }
}

choice! {
    /// What can stand as a link's target.
    TargetKind {
        Node(Target<'a>),
        Coordinator(Coordinator<'a>),
    }
}
