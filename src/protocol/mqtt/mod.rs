//! The mqtt connection.
