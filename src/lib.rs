//! Tercet is one message broker for MQTT, Kafka and AMQP 1.0.

#[cfg(feature = "broker")]
mod batch;
// Each codec serves both ends of its protocol; the broker alone uses one.
#[cfg_attr(not(feature = "unstable"), allow(dead_code, unused_imports))]
mod codec;

/// Internals for the benchmarks, the simulator and the load generator.
///
/// Nothing here is covered by the compatibility promise: any release may change or remove it.
#[cfg(feature = "unstable")]
pub mod unstable {
    macro_rules! expose {
        ($($module:ident),*) => {
            $(pub mod $module { pub use crate::$module::*; })*
        };
    }
    expose!(batch, codec);
}
