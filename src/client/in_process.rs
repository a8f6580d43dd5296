//! Reaches a broker in this same process through a pair of sockets, with no port and no login.
//!
//! The broker serves it as it does any MQTT 5 client, so every limit and promise is the same.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::Options;
use crate::auth::Identity;
use crate::codec::mqtt::MAX_REMAINING_LEN;
use crate::mesh::Core;
use crate::message::Origin;
use crate::runtime::Control;
use crate::shard::{Command, Socket, Transport};

impl Options {
    /// Such a connection ends only with its broker, or at its word, so it is not made again.
    pub(crate) fn in_process(broker: Control, identity: Identity) -> Self {
        Self {
            broker: Some((broker, identity)),
            keep_alive: Duration::ZERO,
            reconnect_for: Duration::ZERO,
            max_packet_size: MAX_REMAINING_LEN as u32,
            ..Self::new("this process")
        }
    }
}

/// The client's end, which does not block. It is typed as TCP's, whose reads, writes and shutdown
/// are the same system calls.
pub(super) fn dial((broker, identity): &(Control, Identity)) -> io::Result<TcpStream> {
    if broker.is_stopping() {
        return Err(io::Error::new(io::ErrorKind::NotConnected, "the broker has stopped"));
    }
    let (ours, theirs) = UnixStream::pair()?;
    let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let mut socket =
        Socket::new(Box::new(theirs), Origin::Mqtt, &Transport::default(), [nowhere; 2]);
    socket.particulars_mut().in_process = Some(identity.clone());
    broker.send(Core(0), Command::Adopt(Box::new(socket)));
    ours.set_nonblocking(true)?;
    Ok(OwnedFd::from(ours).into())
}
