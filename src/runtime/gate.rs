//! Counts a broker's connections, in all and by address, and holds how each listener serves them.
//!
//! A socket may close on any core, so the counts are behind a lock. Only an accept and a close take it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::shard::{Handle, Transport};

/// A listener's [`Transport`], which a reload replaces for the sockets that come after it.
#[derive(Clone, Debug)]
pub struct LiveTransport(Arc<Mutex<Transport>>);

impl LiveTransport {
    pub fn new(transport: Transport) -> Self {
        Self(Arc::new(Mutex::new(transport)))
    }

    pub fn get(&self) -> Transport {
        lock(&self.0).clone()
    }

    pub fn set(&self, transport: Transport) {
        *lock(&self.0) = transport;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<Mutex<Counts>>);

#[derive(Debug, Default)]
struct Counts {
    all: usize,
    by_address: HashMap<Host, usize>,
    most: Option<usize>,
    most_for_one: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Host {
    V4(Ipv4Addr),
    /// One host can take any address of its /64.
    V6([u8; 8]),
}

impl Gate {
    /// Those that are already past a new limit stay.
    pub fn set_limits(&self, most: Option<usize>, most_for_one: Option<usize>) {
        let mut counts = lock(&self.0);
        (counts.most, counts.most_for_one) = (most, most_for_one);
    }

    pub(super) fn admit(&self, stream: TcpStream) -> Result<Admitted, &'static str> {
        let mut counts = lock(&self.0);
        if counts.most.is_some_and(|most| counts.all >= most) {
            return Err("there are as many as max_connections allows");
        }
        counts.all += 1;
        Ok(Admitted { stream, gate: self.clone(), address: None })
    }
}

/// A socket that is counted until it is dropped.
#[derive(Debug)]
pub(super) struct Admitted {
    stream: TcpStream,
    gate: Gate,
    address: Option<Host>,
}

impl Handle for Admitted {
    fn number(&self) -> i32 {
        self.stream.as_raw_fd()
    }

    fn count_for(&mut self, peer: IpAddr) -> Result<(), &'static str> {
        let address = match peer.to_canonical() {
            IpAddr::V4(address) => Host::V4(address),
            IpAddr::V6(address) => Host::V6(((address.to_bits() >> 64) as u64).to_be_bytes()),
        };
        let mut counts = lock(&self.gate.0);
        let present = counts.by_address.get(&address).copied().unwrap_or(0);
        if counts.most_for_one.is_some_and(|most| present >= most) {
            return Err("its address has as many as max_connections_per_address allows");
        }
        counts.by_address.insert(address, present + 1);
        self.address = Some(address);
        Ok(())
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let mut counts = lock(&self.gate.0);
        counts.all -= 1;
        match self.address.map(|address| counts.by_address.entry(address)) {
            Some(Entry::Occupied(count)) if *count.get() == 1 => drop(count.remove()),
            Some(Entry::Occupied(mut count)) => *count.get_mut() -= 1,
            _ => {}
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
