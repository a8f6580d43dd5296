//! Kafka requests and responses.
