//! AMQP 1.0 frames.
