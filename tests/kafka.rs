//! The Kafka listener, over real sockets.

mod kafka {
    mod client;
    mod connection;
    mod fetch;
    mod produce;
    mod topics;
    mod versions;
}
