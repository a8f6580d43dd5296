//! The Kafka listener, over real sockets.

mod support;

mod kafka {
    mod client;
    mod connection;
    mod fetch;
    mod group_versions;
    mod produce;
    mod topics;
    mod versions;
}
