//! The record batch: our format on disk, and Kafka's on the wire.
