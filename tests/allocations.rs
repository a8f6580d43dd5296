//! Counts what a real broker allocates while messages pass through it.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tercet::unstable::codec::mqtt::*;
use tercet::unstable::mesh::{Core, Placement, Slot};
use tercet::{Broker, Config};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

thread_local! {
    static IS_SHARD: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Counts on the threads that run shards, which it knows by their names.
struct Counting;

fn is_shard() -> bool {
    IS_SHARD.get().unwrap_or_else(|| {
        let mut name = [0u8; 16];
        // SAFETY: the kernel writes at most 16 bytes, and the call allocates nothing.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        // A new thread has its parent's name at first, so only a "yes" is remembered.
        let is_shard = name.starts_with(b"tercet-") && name[7].is_ascii_digit();
        IS_SHARD.set(is_shard.then_some(true));
        is_shard
    })
}

// SAFETY: every call goes to the system's allocator unchanged. Growing goes through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_shard() {
            ALLOCATIONS.fetch_add(1, Relaxed);
            BYTES.fetch_add(layout.size(), Relaxed);
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations, and their bytes, that shards make during `work`.
fn count(work: impl FnOnce()) -> (usize, usize) {
    let before = (ALLOCATIONS.load(Relaxed), BYTES.load(Relaxed));
    work();
    (ALLOCATIONS.load(Relaxed) - before.0, BYTES.load(Relaxed) - before.1)
}

struct Fixture {
    broker: Broker,
    version: Version,
    clients: usize,
    _directory: tempfile::TempDir,
    _alone: MutexGuard<'static, ()>,
}

impl Fixture {
    fn new(version: Version) -> Self {
        let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let (_directory, mut config) = (tempfile::tempdir().unwrap(), Config::default());
        (config.data_dir, config.cores) = (_directory.path().into(), 2.try_into().ok());
        (config.mqtt, config.kafka, config.amqp, config.http) =
            (vec!["0".parse().unwrap()], vec![], vec![], vec![]);
        // The figures allocate as time passes, whether or not there are messages.
        config.sys_interval = Duration::ZERO;
        let mut broker = None;
        let (allocations, _) = count(|| broker = Some(Broker::start(config).unwrap()));
        assert!(allocations > 0, "the shards' allocations are not being counted");
        Self { broker: broker.unwrap(), version, clients: 0, _directory, _alone }
    }

    fn connect(&mut self, core: u8, filter: Option<&str>) -> TcpStream {
        self.clients += 1;
        let placement = Placement::even(Core(core), 2);
        let id = (0..)
            .map(|n| format!("{}-{n}", self.clients))
            .find(|id| placement.owns(Slot::of_name(id)))
            .unwrap();
        let mut socket = TcpStream::connect(self.broker.addresses().mqtt.unwrap()).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let filters =
            filter.map(|filter| Subscription { filter, options: SubscribeOptions::default() });
        let subscribe = Subscribe {
            packet_id: PacketId::FIRST,
            properties: Properties::EMPTY,
            filters: filters.as_slice().into(),
        };
        let packets =
            [Packet::Connect(Connect::new(self.version, &id)), Packet::Subscribe(subscribe)];
        for packet in &packets[..1 + filters.as_slice().len()] {
            socket.write_all(&self.encode(*packet)).unwrap();
            let mut head = [0; 2];
            socket.read_exact(&mut head).unwrap();
            socket.read_exact(&mut vec![0; head[1].into()]).unwrap();
        }
        socket
    }

    fn encode(&self, packet: Packet<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        packet.encode(self.version, &mut bytes).unwrap();
        bytes
    }

    fn publish(&self, topic: &str, payload: &[u8]) -> Vec<u8> {
        let mut block = Vec::new();
        Property::UserProperty("unit", "celsius").encode(&mut block).unwrap();
        self.encode(Packet::Publish(Publish {
            topic,
            payload,
            properties: Properties::from_encoded(&block),
            ..Default::default()
        }))
    }
}

/// At QoS 0 a subscriber gets the very bytes that were published.
fn relay(packets: &[u8], publisher: &mut TcpStream, subscribers: &mut [TcpStream]) {
    publisher.write_all(packets).unwrap();
    let mut received = vec![0; packets.len()];
    for subscriber in subscribers {
        subscriber.read_exact(&mut received).unwrap();
        assert!(received == packets);
    }
}

#[test]
fn the_steady_qos_0_path_allocates_nothing_for_each_message() {
    for version in [Version::V311, Version::V5] {
        let mut fixture = Fixture::new(version);
        let wanted = [(0, "site/#"), (1, "site/+/temp"), (1, "#")];
        let mut subscribers = wanted.map(|(core, filter)| fixture.connect(core, Some(filter)));
        let mut publisher = fixture.connect(0, None);

        // One at a time, each message is a turn of its own. In bursts, the topics keep changing.
        for (burst, rounds) in [(1, 2000), (500, 200)] {
            let mut run = |first: usize| {
                for round in first..first + rounds {
                    let topics = (0..burst).map(|n| format!("site/{:06}/temp", round * burst + n));
                    let packets: Vec<u8> =
                        topics.flat_map(|topic| fixture.publish(&topic, &[7; 64])).collect();
                    relay(&packets, &mut publisher, &mut subscribers);
                }
            };
            run(0);
            let (allocations, _) = count(|| run(rounds));
            // The pools may still grow by a buffer or two when the timing shifts.
            assert!(allocations < 64, "{allocations} allocations for {} messages", burst * rounds);
        }
    }
}

#[test]
fn a_large_payload_exists_once_however_many_subscribers_get_it() {
    const PAYLOAD: usize = 64 << 10;
    let mut fixture = Fixture::new(Version::V5);
    let mut subscribers: Vec<_> = (0..100).map(|n| fixture.connect(n % 2, Some("t"))).collect();
    let mut publisher = fixture.connect(0, None);
    // Small ones fill the pools with buffers that a copy of the payload would have to outgrow.
    for _ in 0..10 {
        relay(&fixture.publish("t", b"small"), &mut publisher, &mut subscribers);
    }

    let packet = fixture.publish("t", &[7; PAYLOAD]);
    let (_, bytes) = count(|| relay(&packet, &mut publisher, &mut subscribers));
    assert!((PAYLOAD..2 * PAYLOAD).contains(&bytes), "{bytes} bytes were allocated");
}

#[test]
fn a_declared_length_takes_no_memory_until_its_bytes_come() {
    let mut fixture = Fixture::new(Version::V311);
    let (mut liar, mut honest) = (fixture.connect(0, None), fixture.connect(0, Some("t")));
    let mut publisher = fixture.connect(0, None);
    let (_, bytes) = count(|| {
        liar.write_all(b"\x30\xf0\xff\xff\x07\x00\x01t just under 16 MiB are declared").unwrap();
        for _ in 0..10 {
            relay(&fixture.publish("t", b""), &mut publisher, std::slice::from_mut(&mut honest));
        }
    });
    assert!(bytes < 32 << 10, "{bytes} bytes were allocated");
}
