//! Carries out a shard's socket operations on its ring.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use io_uring::types::{CancelBuilder, Fd};
use io_uring::{cqueue, opcode, squeue};
use slab::Slab;

use super::provided::{self, ProvidedBuffers};
use super::ring::{Ring, Tag, result_of};
use super::{Gate, LiveTransport, StartError};
use crate::buffer::Outbox;
use crate::engine::ConnectionId;
use crate::message::Origin;
use crate::shard::{Handle, MOST_TAKEN, NetOp, Server, Socket};
use crate::time::Instant;

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// A socket takes no more while this much waits in it unsent. The kernel would otherwise keep
/// megabytes for each client that does not read, outside any budget. What is in flight is not limited.
const MOST_UNSENT: u32 = MOST_TAKEN as u32;
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(250);
/// The kernel tears down a killed broker's rings, and with them its listeners, only after the
/// process has gone. So its successor may find a port still in use, for a moment.
const BIND_ATTEMPTS: u32 = 100;
const BIND_AGAIN_AFTER: Duration = Duration::from_millis(20);
/// The kernel copies a send on the shard's thread, so a large one would hold up every other socket.
const LARGEST_SEND: usize = 128 << 10;
/// The kernel's limit is 1,024.
const VECTORS_IN_A_SEND: usize = 256;

/// Without `SO_REUSEPORT`, which would hide a port in use. Accepted sockets inherit the options.
pub fn listen(name: &'static str, address: SocketAddr) -> Result<TcpListener, StartError> {
    let bind = || -> io::Result<TcpListener> {
        let socket = socket2::Socket::new(
            socket2::Domain::for_address(address),
            socket2::Type::STREAM,
            None,
        )?;
        socket.set_reuse_address(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_notsent_lowat(MOST_UNSENT)?;
        socket.set_keepalive(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    let mut attempts = 1;
    loop {
        match bind() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && attempts < BIND_ATTEMPTS => {
                attempts += 1;
                std::thread::sleep(BIND_AGAIN_AFTER);
            }
            result => return result.map_err(|source| StartError::Listen { name, address, source }),
        }
    }
}

impl Handle for UnixStream {
    fn number(&self) -> i32 {
        self.as_raw_fd()
    }
}

/// A listening socket, and what its clients speak.
pub struct Service {
    pub protocol: Origin,
    pub transport: LiveTransport,
    pub socket: TcpListener,
}

struct Listener {
    service: Service,
    /// When to start accepting, if it is not.
    start_at: Option<Instant>,
    is_failing: bool,
}

/// What `sendmsg` reads. Boxed, because the kernel holds its address.
struct Vectors {
    header: libc::msghdr,
    parts: Vec<libc::iovec>,
}

struct Send {
    connection: ConnectionId,
    socket: RawFd,
    outbox: Outbox,
    sent: usize,
    vectors: Option<Box<Vectors>>,
}

/// The sends that a turn has started.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Started {
    pub all: usize,
    /// Each has its completion as soon as it is submitted, and that can wait for the next turn.
    pub unawaited: usize,
    /// One is only a part of its outbox.
    pub has_more: bool,
}

pub(super) struct Sockets {
    listeners: Vec<Listener>,
    /// The kernel gives the lowest free descriptor, so one this high means that few are left.
    limit: u64,
    gate: Gate,
    buffers: ProvidedBuffers,
    sends: Slab<Send>,
    started: Started,
    #[expect(clippy::vec_box, reason = "they are reused in place")]
    spare_vectors: Vec<Box<Vectors>>,
    /// Kept open until the entries that name them are submitted.
    closing: Vec<Box<dyn Handle>>,
}

impl Sockets {
    pub fn new(ring: &Ring, listeners: Vec<Service>, limit: u64, gate: Gate) -> io::Result<Self> {
        let listener =
            |service| Listener { service, start_at: Some(Instant(0)), is_failing: false };
        Ok(Self {
            listeners: listeners.into_iter().map(listener).collect(),
            limit,
            gate,
            buffers: ProvidedBuffers::register(ring)?,
            sends: Slab::new(),
            started: Started::default(),
            spare_vectors: Vec::new(),
            closing: Vec::new(),
        })
    }

    pub fn take_started(&mut self) -> Started {
        std::mem::take(&mut self.started)
    }

    /// Starts accepting where that is due. Returns when it next will be.
    pub fn accept(&mut self, ring: &mut Ring, now: Instant) -> Option<Instant> {
        for (number, listener) in self.listeners.iter_mut().enumerate() {
            if listener.start_at.take_if(|due| *due <= now).is_some() {
                let accept = opcode::AcceptMulti::new(Fd(listener.service.socket.as_raw_fd()))
                    .flags(libc::SOCK_CLOEXEC);
                // SAFETY: it points to no memory.
                unsafe { ring.push(accept.build(), Tag::Accept(number)) };
            }
        }
        self.listeners.iter().filter_map(|listener| listener.start_at).min()
    }

    pub fn accepted(
        &mut self,
        number: usize,
        completion: &cqueue::Entry,
        server: &mut Server,
        now: Instant,
    ) {
        let listener = &mut self.listeners[number];
        let result = take_stream(completion);
        if !cqueue::more(completion.flags()) {
            listener.start_at = Some(if result.is_ok() { now } else { now + ACCEPT_AGAIN_AFTER });
        }
        let result = result.and_then(|stream| {
            if stream.as_raw_fd() as u64 >= self.limit {
                return Err(io::Error::other("open files are running out; raise `ulimit -n`"));
            }
            let ends = stream.local_addr().ok().zip(stream.peer_addr().ok());
            Ok((self.gate.admit(stream).map_err(io::Error::other)?, ends))
        });
        let was_failing = std::mem::replace(&mut listener.is_failing, result.is_err());
        match result {
            Ok((mut handle, Some((local, peer)))) => {
                let (protocol, transport) =
                    (listener.service.protocol, listener.service.transport.get());
                // A proxy's socket is counted once its header has said whose it is.
                let admitted = match transport.is_proxied {
                    true => transport.check_proxy(peer.ip()),
                    false => handle.count_for(peer.ip()),
                };
                match admitted {
                    Err(reason) => {
                        tracing::info!(protocol = protocol.name(), %peer, reason = "not_admitted", detail = %reason, "a connection is refused")
                    }
                    Ok(()) => server.accept(Socket::new(
                        Box::new(handle),
                        protocol,
                        &transport,
                        [local, peer],
                    )),
                }
            }
            // It was reset while it waited.
            Ok((_, None)) => {}
            Err(error) if !was_failing => {
                tracing::warn!(
                    "cannot accept {} connections for now: {error}",
                    listener.service.protocol.name()
                );
            }
            Err(_) => {}
        }
    }

    pub fn received(&mut self, id: ConnectionId, completion: &cqueue::Entry, server: &mut Server) {
        let result = completion.result();
        if result == -libc::ENOBUFS {
            self.buffers.add_more();
        }
        if !cqueue::more(completion.flags()) {
            let may_go_on =
                result > 0 || matches!(-result, libc::ENOBUFS | libc::ECANCELED | libc::EINTR);
            server.receive_ended(id, !may_go_on);
        }
        if let Some(buffer) = cqueue::buffer_select(completion.flags()) {
            // SAFETY: both are this completion's, and it is handled once.
            unsafe {
                self.buffers
                    .consume(buffer, result.max(0) as usize, |bytes| server.received(id, bytes))
            };
        }
    }

    pub fn sent(
        &mut self,
        key: usize,
        completion: &cqueue::Entry,
        ring: &mut Ring,
        server: &mut Server,
    ) {
        let send = &mut self.sends[key];
        let taken = match completion.result() {
            len @ 1.. => Some(len as usize),
            error => (error == -libc::EAGAIN).then_some(0),
        };
        if let Some(len) = taken {
            send.sent += len;
            // The descriptor of a connection that is gone may be another's by now.
            if server.sent(send.connection, len) && send.sent < send.outbox.len() {
                return self.send(key, true, ring);
            }
        }
        let send = self.sends.remove(key);
        self.spare_vectors.extend(send.vectors);
        server.send_ended(send.connection, send.outbox);
    }

    fn send(&mut self, key: usize, is_awaited: bool, ring: &mut Ring) {
        let send = &mut self.sends[key];
        // A send for a last few bytes would cost as much as one for thousands.
        let left = send.outbox.len() - send.sent;
        let has_more = left > LARGEST_SEND + LARGEST_SEND / 4;
        let mut room = if has_more { LARGEST_SEND } else { left };
        let flags = libc::MSG_NOSIGNAL | if is_awaited { 0 } else { libc::MSG_DONTWAIT };
        self.started.all += 1;
        self.started.unawaited += usize::from(!is_awaited);
        self.started.has_more |= has_more;
        let entry = if let Some(bytes) = send.outbox.contiguous() {
            let rest = &bytes[send.sent..][..room];
            opcode::Send::new(Fd(send.socket), rest.as_ptr(), rest.len() as u32)
                .flags(flags)
                .build()
        } else {
            let vectors = send.vectors.get_or_insert_with(|| {
                // SAFETY: all zeros is a header with no address, no parts and no control data.
                let header = unsafe { std::mem::zeroed() };
                self.spare_vectors
                    .pop()
                    .unwrap_or_else(|| Box::new(Vectors { header, parts: Vec::new() }))
            });
            let part = |bytes: &[u8]| {
                let iov_len = bytes.len().min(room);
                room -= iov_len;
                (iov_len > 0)
                    .then_some(libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len })
            };
            vectors.parts.clear();
            vectors
                .parts
                .extend(send.outbox.parts(send.sent).take(VECTORS_IN_A_SEND).map_while(part));
            vectors.header.msg_iov = vectors.parts.as_mut_ptr();
            vectors.header.msg_iovlen = vectors.parts.len() as _;
            opcode::SendMsg::new(Fd(send.socket), &vectors.header).flags(flags as u32).build()
        };
        // SAFETY: the bytes and vectors are on the heap, and `sends` keeps them until the completion.
        unsafe { ring.push(entry, Tag::Send(key)) };
    }

    pub fn carry_out(&mut self, ring: &mut Ring, server: &mut Server) {
        self.buffers.end_turn();
        while let Some(op) = server.poll_net() {
            match op {
                NetOp::Receive { connection, socket, is_continuous } => {
                    let entry = if is_continuous {
                        opcode::RecvMulti::new(Fd(socket), provided::GROUP).build()
                    } else {
                        let receive = opcode::Recv::new(Fd(socket), std::ptr::null_mut(), 0);
                        receive
                            .buf_group(provided::GROUP)
                            .build()
                            .flags(squeue::Flags::BUFFER_SELECT)
                    };
                    // SAFETY: it writes only to the provided buffers, which outlive every receive.
                    unsafe { ring.push(entry, Tag::Receive(connection)) };
                }
                NetOp::StopReceiving(connection) => ring.cancel(Tag::Receive(connection)),
                NetOp::Send { connection, socket, outbox } => {
                    let key = self.sends.insert(Send {
                        connection,
                        socket,
                        outbox,
                        sent: 0,
                        vectors: None,
                    });
                    self.send(key, server.awaits_send(connection), ring);
                }
                NetOp::EndSending(socket) => {
                    // SAFETY: the call takes no pointer. If it fails, the close follows soon anyway.
                    unsafe { libc::shutdown(socket, libc::SHUT_WR) };
                }
                NetOp::Close { handle, is_busy } => {
                    if is_busy {
                        ring.cancel_matching(CancelBuilder::fd(Fd(handle.number())).all());
                    }
                    self.closing.push(handle);
                }
            }
        }
        if !self.closing.is_empty() {
            ring.submit();
            self.closing.clear();
        }
    }
}

/// The socket that the completion of an accept carries.
pub(super) fn take_stream(completion: &cqueue::Entry) -> io::Result<TcpStream> {
    assert!(matches!(Tag::of(completion), Tag::Accept(_)));
    // SAFETY: an accept's result is a new descriptor, and each completion is handled once.
    result_of(completion).map(|fd| unsafe { TcpStream::from_raw_fd(fd as RawFd) })
}
