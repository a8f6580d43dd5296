//! The data directory in `tests/fixtures`: what it holds, and copies of it to open and to damage.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tempfile::TempDir;
use tercet::unstable::batch::Producer;
use tercet::{Action, Broker, Builder, Config, Resource, Rule};

use super::kafka::{self, Partition, Record};

pub const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

/// In the order of their numbers, from 1.
pub const STREAMS: [&str; 4] = ["events", "orders", "audit", "latest"];
/// Offsets 0 to 5 are in a closed segment and 6 to 9 in an open one, two in each extent. The rest
/// are in the journal.
pub const SEGMENTED: Partition = ("events", 0);
pub const JOURNALED: Partition = ("events", 1);
/// Written by an idempotent producer.
pub const ORDERS: Partition = ("orders", 0);
/// Collects `ORDERS`.
pub const AUDIT: Partition = ("audit", 0);
pub const COMPACTED: Partition = ("latest", 0);
pub const PARTITIONS: [Partition; 5] = [SEGMENTED, JOURNALED, ORDERS, AUDIT, COMPACTED];

/// Every record that a reader finds.
pub fn records(partition: Partition<'_>) -> Vec<Record> {
    match partition {
        SEGMENTED => (0..12).map(|at| Record::sized(at, if at < 10 { 1550 } else { 9 })).collect(),
        JOURNALED => (0..3).map(|at| Record::new(at, format!("event {at}"))).collect(),
        ORDERS | AUDIT => (0..2).map(order).collect(),
        _ => vec![Record::keyed(2, "a", Some("new")), Record::keyed(3, "b", None)],
    }
}

fn order(offset: i64) -> Record {
    Record::new(offset, format!("order {offset}"))
}

pub fn order_batch(sequence: i32) -> Bytes {
    let producer = Producer { id: 7, epoch: 0, base_sequence: sequence };
    kafka::batch(&[order(sequence.into())], -1, Some(producer))
}

/// Every file under `root`, by its relative path.
pub fn contents(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut files, mut directories) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(directory) = directories.pop() {
        for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                directories.push(path);
            } else {
                files.insert(path.strip_prefix(root).unwrap().into(), fs::read(&path).unwrap());
            }
        }
    }
    files
}

pub fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub fn copy_of(root: impl AsRef<Path>) -> TempDir {
    let copy = TempDir::new().unwrap();
    contents(root.as_ref()).iter().for_each(|(name, bytes)| write(&copy.path().join(name), bytes));
    copy
}

/// An embedded broker, and a client of it.
pub fn open(directory: &Path, cores: usize) -> Result<(Broker, TcpStream), tercet::Error> {
    let mut config = Config::default();
    (config.data_dir, config.cores) = (directory.into(), NonZeroUsize::new(cores));
    config.kafka = vec!["0".parse().unwrap()];
    (config.mqtt, config.amqp, config.http) = (vec![], vec![], vec![]);
    // The fixture has users and rules, and damage may take any of them.
    config.allow_anonymous = tercet::Anonymous::Loopback;
    let everything = [(Resource::Topic, "#"), (Resource::Stream, "*"), (Resource::Group, "*")];
    let rules = everything.into_iter().flat_map(|(resource, pattern)| {
        [Action::Publish, Action::Subscribe, Action::Administer]
            .map(|action| Rule::allow(action, resource, pattern))
    });
    let broker = rules.flatten().fold(Broker::builder().config(config), Builder::rule).start()?;
    let client = kafka::connect(broker.addresses().kafka.unwrap());
    Ok((broker, client))
}
