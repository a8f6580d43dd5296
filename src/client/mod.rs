//! An MQTT 3.1.1 and 5 client, for Tercet or any other broker.
//!
//! It keeps its connection alive, reconnects, and resumes what was in flight. It needs none of the
//! broker's dependencies: use `default-features = false`, and add `client-tokio` for `AsyncClient`
//! or `client-tls` for TLS.
//!
//! ```no_run
//! use tercet::client::{Client, Message, Options, Qos, Subscription};
//!
//! let client = Client::connect(Options::new("127.0.0.1:1883"))?;
//! client.subscribe(Subscription::new("sensors/#", Qos::AtLeastOnce))?;
//! client.publish(Message::new("sensors/hall", "21.5", Qos::AtLeastOnce))?;
//! assert_eq!(client.recv()?.payload, "21.5");
//! client.disconnect()?;
//! # Ok::<(), tercet::client::Error>(())
//! ```

#[cfg(feature = "client-tokio")]
mod asynchronous;
mod blocking;
mod error;
#[cfg(feature = "broker")]
mod in_process;
mod link;
mod machine;
mod message;
mod options;
mod pump;
mod session;
mod session_file;
mod shared;
#[cfg(feature = "client-tls")]
mod tls;

#[cfg(feature = "client-tokio")]
pub use asynchronous::AsyncClient;
pub use blocking::Client;
pub use error::{Error, Reason};
pub use message::{Message, Subscription};
pub use options::{Event, Observer, Options, Version};
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub use session_file::read_session_file;
#[cfg(feature = "client-tls")]
pub use tls::Tls;

pub use crate::qos::Qos;
