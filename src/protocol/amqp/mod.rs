//! The amqp connection.
