//! Makes the data directory in `tests/fixtures`, and shows that the real broker opens it.
//!
//! `TERCET_REMAKE_FIXTURE=1 cargo test --test simulator fixture` makes it anew.

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, iter};

use tempfile::TempDir;
use tercet::unstable::auth::{AccessEdit, Declared};
use tercet::unstable::buffer::round_to_block;
use tercet::unstable::codec::mqtt::{
    Ack, Connect, Packet, PacketId, Properties, Publish, Qos, ReasonCode, Version, Will,
};
use tercet::unstable::engine::{Death, History, QueueKind, QueueSpec, TopicSubscription};
use tercet::unstable::log::{
    Directory, FileName, Image, Kind, LaneReader, LogHead, Manifest, Segment,
};
use tercet::{Anonymous, WhenFull};

use crate::script::access::{PASSWORD, logged_in, user};
use crate::script::mqtt::{Mqtt, lasting};
use crate::support::fixture::{self, AUDIT, COMPACTED, JOURNALED, ORDERS, PARTITIONS, SEGMENTED};
use crate::support::groups::{Classic, Groups, Managed, outsider};
use crate::support::kafka::{Kafka, Record, ResponseError};
use crate::support::transactor::{Transactor, committed};
use crate::world::{World, settings, small_sizes};

const LEDGER: (&str, i32) = ("ledger", 0);
const RETAINED: Publish<'_> = Publish {
    dup: false,
    qos: Qos::AtMostOnce,
    retain: true,
    topic: "door/1",
    packet_id: None,
    properties: Properties::EMPTY,
    payload: b"open",
};

/// A session that has one message in flight, one that waits, and one in a shared subscription. The
/// last is the will of a client that is there until the stop, with a QoS 2 publish unreleased.
fn leave_sessions(world: &mut World) {
    let mut away = Mqtt::accepted(world, lasting(Version::V5, "away", u32::MAX), false);
    away.subscribe(world, "mail/+", Qos::AtLeastOnce);
    away.subscribe(world, "$share/workers/jobs", Qos::AtLeastOnce);
    let (qos, properties) = (Qos::AtLeastOnce, Properties::EMPTY);
    let will = Some(Will { qos, retain: false, properties, topic: "jobs", payload: b"will" });
    let connect = Connect { will, ..lasting(Version::V5, "sender", u32::MAX) };
    let mut sender = Mqtt::accepted(world, connect, false);
    sender.publish(world, "mail/1", b"in flight", Qos::ExactlyOnce);
    assert_eq!(sender.outcome(world), ReasonCode::Success);
    away.message(world);
    away.vanish(world);
    sender.hand_over(
        world,
        Publish { qos, topic: "mail/2", payload: b"waiting", ..Publish::default() },
    );
}

/// A deleted stream, and a transaction that is aborted, one that is committed and one that is open.
fn leave_transactions(world: &mut World) {
    world.create("ledger", 1, &[("retention.ms", "-1")]).unwrap();
    world.create("deleted", 1, &[]).unwrap();
    world.delete("deleted").unwrap();
    let mut producer = Transactor::init(world, "teller", 900_000).unwrap();
    for (value, verdict) in [("aborted", Some(false)), ("committed", Some(true)), ("open", None)] {
        producer.write(world, LEDGER, value).unwrap();
        verdict.into_iter().for_each(|is_commit| producer.end(world, is_commit).unwrap());
    }
}

/// A group of each protocol with one member, and an offset that an open transaction would move.
fn leave_groups(world: &mut World) {
    let member = Classic::new("classic", "orders").alone(world, b"share");
    member.me.commit(world, ORDERS, 1).unwrap();
    let producer = Transactor::init(world, "reader", 900_000).unwrap();
    outsider("classic").commit_in(world, &producer, ORDERS, 2).unwrap();
    Managed::new("managed", "member", &["orders"]).heartbeat(world).unwrap();
}

fn queue_spec() -> QueueSpec {
    QueueSpec {
        filters: vec!["tasks/#".into()],
        max_bytes: Some(1 << 20),
        when_full: Some(WhenFull::Refuse),
        max_age: Some(Duration::from_secs(99 * 365 * 24 * 60 * 60)),
        ack_timeout: Some(Duration::from_secs(60)),
        delivery_limit: NonZeroU32::new(5),
        dead_letter: Some("failed".into()),
        ..QueueSpec::default()
    }
}

fn subscription_spec() -> QueueSpec {
    let (selector, not_from) = (Some("size > 1".into()), Some("client".into()));
    let subscription = TopicSubscription { is_durable: true, is_shared: true, selector, not_from };
    let (kind, filters) = (QueueKind::Subscription(subscription), vec!["news".into()]);
    QueueSpec { kind, filters, ..QueueSpec::default() }
}

/// A queue with every setting and a message that has failed once, its dead letter, and a subscription.
fn leave_queues(world: &mut World) {
    world.create_queue("tasks", queue_spec());
    world.create_queue("client/news", subscription_spec());
    let mut worker = Mqtt::on(world, 0, "worker");
    for payload in [b"bad", b"new"] {
        let qos = Qos::AtLeastOnce;
        worker.hand_over(world, Publish { qos, topic: "tasks/1", payload, ..Publish::default() });
    }
    worker.subscribe(world, "$queue/tasks", Qos::AtLeastOnce);
    let id = worker.message(world).packet_id.unwrap();
    worker.send(world, Packet::PubAck(Ack::new(id, ReasonCode::UnspecifiedError)));
    worker.message(world);
    worker.vanish(world);
}

fn assert_queues_resume(world: &mut World) {
    assert_eq!(world.describe_queue("tasks").0.spec, queue_spec());
    assert_eq!(world.describe_queue("client/news").0.spec, subscription_spec());
    assert_eq!(world.peek("tasks"), [(b"new".into(), History { deliveries: 1, death: None })]);
    let rejected = History { deliveries: 0, death: Some(Death::Rejected) };
    assert_eq!(world.peek("failed"), [(b"bad".into(), rejected)]);
}

fn assert_groups_resume(world: &mut World) {
    assert_eq!(world.describe_classic("classic").members[0].member_assignment, "share");
    assert_eq!(world.fetch_offset("classic", ORDERS, false), Ok(1));
    let unstable = world.fetch_offset("classic", ORDERS, true);
    assert_eq!(unstable, Err(ResponseError::UnstableOffsetCommit));
    let member = &world.describe_managed("managed").unwrap().members[0];
    assert_eq!(member.assignment.topic_partitions[0].partitions, [0]);
}

fn assert_transactions_resume(world: &mut World) {
    assert_eq!(committed(world, LEDGER, 1000), (vec!["committed".into()], 4));
    Transactor::init(world, "teller", 1000).unwrap();
    assert_eq!(committed(world, LEDGER, 1000), (vec!["committed".into()], 6));
}

fn assert_sessions_resume(world: &mut World) {
    let mut away = Mqtt::accepted(world, lasting(Version::V5, "away", u32::MAX), true);
    let mut seen: Vec<_> = away.take_all(world).iter().map(|m| (m.payload, m.dup)).collect();
    seen.sort();
    assert_eq!(seen, [(&b"in flight"[..], true), (b"waiting", false), (b"will", false)]);
    let mut sender = Mqtt::accepted(world, lasting(Version::V5, "sender", u32::MAX), true);
    let known = Ack::new(PacketId::FIRST, ReasonCode::Success);
    sender.send(world, Packet::PubRel(known));
    assert_eq!(sender.next(world), Packet::PubComp(known));
}

/// The rules leave all else that the fixture holds to anonymous clients.
fn leave_access(world: &mut World) {
    let ann = user("ann").with_client("hers").unwrap();
    world.edit_access([ann, user("root").admin(true)].map(AccessEdit::AddUser));
    world.add_rules(&[
        "allow publish,subscribe topic #",
        "allow publish,subscribe,administer stream *",
        "allow subscribe,administer group *",
        "allow publish transaction *",
        "deny publish topic {user} ann",
    ]);
    Mqtt::accepted(world, logged_in(lasting(Version::V5, "owned", u32::MAX), "ann"), false)
        .disconnect(world);
}

fn assert_access_resumes(world: &mut World) {
    for id in ["hers", "owned"] {
        assert_eq!(
            Mqtt::connect_with(world, Connect::new(Version::V5, id)).1.reason,
            ReasonCode::NotAuthorized
        );
    }
    let mut ann = Mqtt::accepted(world, logged_in(lasting(Version::V5, "owned", 1), "ann"), true);
    ann.publish(world, "ann", b"", Qos::AtLeastOnce);
    assert_eq!(ann.outcome(world), ReasonCode::NotAuthorized);
    assert_eq!(world.kafka_line().log_in("root", PASSWORD), Ok(()));
}

fn open_world(cores: usize) -> World {
    let mut settings = settings(cores);
    settings.access = Declared { anonymous: Anonymous::Loopback, ..Declared::default() }.into();
    World::new(0, settings)
}

fn make(root: &Path) {
    let mut world = open_world(2);
    world.settings.sizes = small_sizes();
    world.settings.sizes.journal_file = 8 << 10;
    world.start().unwrap();
    let forever = ("retention.ms", "-1");
    world.create("events", 2, &[forever, ("segment.bytes", "12288")]).unwrap();
    world.create("orders", 1, &[forever]).unwrap();
    world.create("audit", 1, &[forever, ("mq.filters", "orders")]).unwrap();
    world.create("latest", 1, &[("cleanup.policy", "compact"), ("segment.ms", "1000")]).unwrap();

    let (segmented, journaled) = (fixture::records(SEGMENTED), fixture::records(JOURNALED));
    segmented[..10].chunks(2).for_each(|pair| world.append(SEGMENTED, pair).unwrap());
    world.append(JOURNALED, &journaled[..1]).unwrap();
    world.produce(ORDERS, fixture::order_batch(0)).unwrap();
    let superseded = [Record::keyed(0, "a", Some("old")), Record::keyed(1, "b", Some("old"))];
    world.append(COMPACTED, &superseded).unwrap();
    world.append(COMPACTED, &fixture::records(COMPACTED)).unwrap();
    let mut device = Mqtt::on(&mut world, 0, "device");
    device.send(&mut world, Packet::Publish(RETAINED));
    world.run_for(Duration::from_secs(5));
    leave_groups(&mut world);

    // A start leaves a short journal, to which the rest is a tail. No checkpoint may release any of it.
    world.stop();
    world.settings.sizes.checkpoint = 1 << 20;
    world.start().unwrap();
    world.append(SEGMENTED, &segmented[10..]).unwrap();
    journaled[1..].chunks(1).for_each(|record| world.append(JOURNALED, record).unwrap());
    world.produce(ORDERS, fixture::order_batch(1)).unwrap();
    leave_transactions(&mut world);
    leave_queues(&mut world);
    leave_sessions(&mut world);
    leave_access(&mut world);
    world.run_for(Duration::from_millis(100));
    world.stop();

    for (file, _) in world.disk.files() {
        let bytes = world.disk.read(file);
        let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        fixture::write(&root.join(file.to_string()), &bytes[..round_to_block(used)]);
    }
}

fn image_of(root: &Path) -> Image {
    let read = |file: FileName| fs::read(root.join(file.to_string())).unwrap();
    let manifest = Manifest::decode(&read(FileName::Manifest)).unwrap();
    let names = fixture::contents(&root.join("journal")).into_keys();
    let files: Vec<_> =
        names.filter_map(|name| FileName::parse(Directory::Journal, name.to_str()?)).collect();
    let mut image = Image::default();
    for lane in 0..manifest.lanes {
        let mut reader = LaneReader::new(&manifest, lane, files.iter().copied());
        while let Some(file) = reader.wanted().unwrap() {
            reader.read(&read(file).into()).unwrap();
        }
        for commit in reader.commits() {
            commit.entries().for_each(|entry| image.apply(entry, &commit.body));
        }
    }
    image
}

/// A new kind does not compile until it has a place here, and then the fixture must hold it.
fn every_kind() -> impl Iterator<Item = Kind> {
    iter::successors(Some(Kind::LogHead), |kind| match kind {
        Kind::LogHead => Some(Kind::Segment),
        Kind::Segment => Some(Kind::Stream),
        Kind::Stream => Some(Kind::Producer),
        Kind::Producer => Some(Kind::RoutingCursor),
        Kind::RoutingCursor => Some(Kind::ForwardMark),
        Kind::ForwardMark => Some(Kind::Retained),
        Kind::Retained => Some(Kind::Backlog),
        Kind::Backlog => Some(Kind::Session),
        Kind::Session => Some(Kind::Subscription),
        Kind::Subscription => Some(Kind::Unreleased),
        Kind::Unreleased => Some(Kind::SharedSubscription),
        Kind::SharedSubscription => Some(Kind::Relayed),
        Kind::Relayed => Some(Kind::RelayCount),
        Kind::RelayCount => Some(Kind::SlotMark),
        Kind::SlotMark => Some(Kind::LastDeleted),
        Kind::LastDeleted => Some(Kind::Aborted),
        Kind::Aborted => Some(Kind::Transaction),
        Kind::Transaction => Some(Kind::Queue),
        Kind::Queue => Some(Kind::Group),
        Kind::Group => Some(Kind::CommittedOffset),
        Kind::CommittedOffset => Some(Kind::PendingOffset),
        Kind::PendingOffset => Some(Kind::ClassicMember),
        Kind::ClassicMember => Some(Kind::ManagedMember),
        Kind::ManagedMember => Some(Kind::Holding),
        Kind::Holding => Some(Kind::User),
        Kind::User => Some(Kind::Rule),
        Kind::Rule => None,
    })
}

fn assert_complete_and_readable(root: &Path) {
    let Image { table, appends } = image_of(root);
    for kind in every_kind() {
        assert!(table.from(&[]).any(|(key, _)| key[0] == kind as u8), "it has no {kind:?}");
    }
    let segments = table.all::<Segment>().unwrap();
    let closed: Vec<_> = segments.iter().map(|(id, at)| (id.log.family, at.closed)).collect();
    assert_eq!(closed, [(1, true), (1, false), (4, true)]);
    assert!(table.all::<LogHead>().unwrap().iter().any(|(_, head)| !head.tombstones.is_empty()));
    assert!(!appends.is_empty());

    let world = &mut open_world(3);
    for (path, bytes) in fixture::contents(root) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let directories = [Directory::Root, Directory::Journal, Directory::Segments];
        world
            .disk
            .put(directories.into_iter().find_map(|at| FileName::parse(at, name)).unwrap(), bytes);
    }
    world.start().unwrap();
    world.run_for(Duration::from_millis(100));
    let mut subscriber = Mqtt::on(world, 0, "subscriber");
    subscriber.subscribe(world, "#", Qos::AtLeastOnce);
    assert_eq!(subscriber.message(world), RETAINED);
    assert_sessions_resume(world);
    assert_queues_resume(world);
    assert_transactions_resume(world);
    assert_groups_resume(world);
    assert_access_resumes(world);

    for cores in [1, 3] {
        let copy = fixture::copy_of(root);
        let (_broker, mut client) = fixture::open(copy.path(), cores).unwrap();
        assert_eq!(client.produce(ORDERS, fixture::order_batch(1)), Ok(1), "a retry is known");
        let skipping = client.produce(ORDERS, fixture::order_batch(3));
        assert_eq!(skipping, Err(ResponseError::OutOfOrderSequenceNumber));
        for partition in PARTITIONS {
            assert_eq!(client.records(partition), Ok(fixture::records(partition)));
        }
        assert_eq!((client.bounds(ORDERS), client.bounds(AUDIT)), (Ok((0, 2)), Ok((0, 2))));
    }
}

#[test]
fn the_stored_fixture_has_every_kind_of_state_and_opens() {
    let root = Path::new(fixture::PATH);
    if env::var_os("TERCET_REMAKE_FIXTURE").is_some() {
        fs::remove_dir_all(root).ok();
        make(root);
    }
    assert_complete_and_readable(root);
}

#[test]
fn a_fixture_made_anew_has_every_kind_of_state_and_opens() {
    let root = TempDir::new().unwrap();
    make(root.path());
    assert_complete_and_readable(root.path());
}
