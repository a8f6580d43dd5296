//! The mqtt connection.

pub mod mapping;
