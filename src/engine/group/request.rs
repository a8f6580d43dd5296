//! What a protocol asks of a consumer group, and what it is told.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use thiserror::Error;
use uuid::Uuid;

use crate::batch::Offset;
use crate::engine::stream::{PartitionId, Stream, StreamId};
use crate::engine::{Incarnation, Reply, Request, TxnError};

/// The longest name of a group, or of anything in one. Every client can be told a name so long.
pub const LONGEST_NAME: usize = i16::MAX as usize;

pub type GroupResult = Result<GroupReply, GroupError>;

/// Each has exactly one reply, but for `Abandon` and those of tethered members.
#[derive(Debug)]
pub enum GroupRequest {
    /// Replies with `Invited`, or with `Joined` once the generation is complete.
    Join(Join),
    /// The connection that asked for this member to join has gone.
    Abandon(String),
    /// Replies with `Synced` once the leader has made the assignments.
    Sync(SyncUp),
    /// Keeps a classic member's session. Replies with `Done`.
    Heartbeat(Claim),
    /// Removes classic members, whatever their generation. Replies with `Each`.
    Leave(Vec<Claim>),
    /// Joins a managed group or stays in it, and replies with `Directed`; or leaves, with `Done`.
    Report(Report),
    /// Makes the caller a tethered member, and replies with `Done`. Until it leaves, which it must
    /// even if it was refused, it is also sent `Granted` and `Recalled`, possibly before that reply.
    Enter(Entrance),
    /// From such a member. Replies with `Done` if it leaves.
    Headway(Headway),
    /// Replies with `Each`.
    Commit(Commit),
    /// The offsets of these partitions, or else all that there are. Replies with `Offsets`.
    Fetch(Claim, Option<Vec<PartitionId>>),
    /// Replies with `Each`.
    DeleteOffsets(Vec<PartitionId>),
    /// Replies with `Described`.
    Describe,
    /// Replies with `Done`.
    Delete,
}

impl GroupRequest {
    pub fn to(self, group: &str) -> Request {
        Request::Group(Box::new((group.to_owned(), self)))
    }
}

#[derive(Debug)]
pub enum GroupReply {
    Done,
    /// In the order of the request.
    Each(Vec<Result<(), GroupError>>),
    /// The member must join again under its new id.
    Invited,
    Joined(Joined),
    Synced(Synced),
    Directed(Direction),
    /// A tethered member is to read these partitions, each from that offset.
    Granted(Vec<(u32, Offset)>),
    /// It is to yield these.
    Recalled(Vec<u32>),
    /// In the order of the request, or else of the partitions.
    Offsets(Vec<Fetched>),
    Described(Description),
    /// Those of one core, each with its name.
    Listed(Vec<(String, Summary)>),
}

impl Reply {
    /// The reply to a [`GroupRequest`], or to a request for a list of groups.
    pub fn of_group(self) -> GroupResult {
        match self {
            Reply::Group(result) => *result,
            other => unreachable!("a group does not answer with {other:?}"),
        }
    }
}

/// Who a client says it is in a group.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// Empty if it is no member.
    pub member: String,
    pub instance: Option<String>,
    /// A classic group's generation, or a managed member's epoch.
    pub epoch: Option<i32>,
}

impl Claim {
    pub(super) fn is_outsider(&self) -> bool {
        self.member.is_empty() && self.instance.is_none() && self.epoch.is_none()
    }
}

/// It is on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub client: String,
    pub host: IpAddr,
    /// A **static** member has one, and keeps its place under it when it restarts.
    pub instance: Option<String>,
}

impl Profile {
    pub(super) fn weight(&self) -> usize {
        self.client.len() + self.instance.as_ref().map_or(0, String::len)
    }
}

#[derive(Debug)]
pub struct Join {
    pub member: String,
    pub standing: Standing,
    /// What the members are, such as consumers. All must say the same.
    pub protocol_type: String,
    pub terms: Terms,
    /// As the leader, it can be told to keep the assignments that there are.
    pub can_skip_assignment: bool,
}

/// Where a joining member's id is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The client gave it.
    Known,
    /// It was made for this request.
    New,
    /// The same, and the client is to learn it before it joins, so that no retry makes another member.
    ToBeInvited,
}

/// What a classic member brings. It is on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub profile: Profile,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// The best first.
    pub offers: Vec<Offer>,
    pub reads: Reads,
}

/// A way to divide the work that a member knows, and what the leader needs to know for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub protocol: String,
    #[serde(with = "serde_bytes")]
    pub metadata: Vec<u8>,
}

/// What the metadata of a member's offers says that it reads. The order is on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reads {
    Streams(BTreeSet<String>),
    /// It is a consumer whose metadata cannot be read.
    Unknown,
    /// It is not a consumer.
    Opaque,
}

#[derive(Debug)]
pub struct Joined {
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub skips_assignment: bool,
    /// Only the leader is told them.
    pub members: Vec<ClassicMember>,
}

#[derive(Debug)]
pub struct SyncUp {
    pub claim: Claim,
    /// Each is checked if it is given.
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// From the leader, by member.
    pub assignments: Vec<(String, Vec<u8>)>,
}

#[derive(Debug)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Vec<u8>,
}

/// A managed member's heartbeat. What it leaves out has not changed.
#[derive(Debug)]
pub struct Report {
    pub member: String,
    pub intent: Intent,
    pub profile: Profile,
    pub rack: Option<String>,
    pub rebalance_timeout: Option<Duration>,
    pub streams: Option<BTreeSet<String>>,
    /// An empty one is none.
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
    /// The partitions that it has, by stream.
    pub owned: Option<Vec<(Uuid, Vec<u32>)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// It has no partitions, whether or not it was a member.
    Join,
    /// At this epoch.
    Stay(i32),
    Leave,
    /// A static member stops, and its instance keeps its partitions for a session's time.
    StepOut,
}

/// The order is on disk, and is that of preference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Assignor {
    #[default]
    Uniform,
    Range,
}

impl Assignor {
    pub const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }
}

/// It is on disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subscription {
    pub streams: BTreeSet<String>,
    pub pattern: Option<String>,
}

/// Partitions, by stream.
pub type Assignment = Vec<(Arc<Stream>, Vec<u32>)>;

#[derive(Debug)]
pub struct Direction {
    pub epoch: i32,
    /// When to report next.
    pub interval: Duration,
    /// All that the member is to have, unless it knows that.
    pub assignment: Option<Assignment>,
}

#[derive(Debug)]
pub struct Entrance {
    pub member: String,
    pub profile: Profile,
    pub stream: StreamId,
    /// For each partition, where to begin unless the group has an offset there.
    pub starts: Vec<Offset>,
}

#[derive(Debug)]
pub struct Headway {
    pub stream: StreamId,
    /// How many the stream has, as far as the member knows.
    pub partitions: u32,
    /// Offsets to commit.
    pub reached: Vec<(u32, Offset)>,
    pub yielded: Vec<u32>,
    pub is_leaving: bool,
}

#[derive(Debug)]
pub struct Commit {
    pub claim: Claim,
    /// Whether the client could be told that its member epoch is stale.
    pub knows_epochs: bool,
    /// The offsets count only if this producer's open transaction commits.
    pub transaction: Option<Incarnation>,
    /// In place of the usual time for which they are kept.
    pub retention: Option<Duration>,
    pub offsets: Vec<(PartitionId, Bookmark)>,
}

/// Where a group goes on reading a partition. It is on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub offset: Offset,
    /// This and the metadata are the client's, and are only handed back.
    pub leader_epoch: Option<i32>,
    pub metadata: String,
}

impl From<Offset> for Bookmark {
    fn from(offset: Offset) -> Self {
        Self { offset, leader_epoch: None, metadata: String::new() }
    }
}

#[derive(Debug)]
pub struct Fetched {
    pub partition: PartitionId,
    pub bookmark: Option<Bookmark>,
    /// An open transaction may move it.
    pub is_pending: bool,
}

#[derive(Clone, Debug)]
pub struct Summary {
    pub state: State,
    pub members: usize,
    /// A classic group's, which is empty if it has only ever had offsets. A managed group has none.
    pub protocol_type: Option<String>,
    /// Its members are tethered. Kafka clients see them as a classic group.
    pub is_tethered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    /// A classic group waits for its members to join.
    Joining,
    /// It waits for its leader's assignments.
    Syncing,
    /// A managed group has changed since its partitions were last divided.
    Assigning,
    /// Some of its members do not yet have their shares.
    Reconciling,
    Stable,
}

#[derive(Debug)]
pub struct Description {
    pub summary: Summary,
    /// A classic group's generation, or the epoch of a managed group's latest division.
    pub epoch: i32,
    /// A managed group's assignor, or the protocol of a classic group that is stable.
    pub strategy: String,
    pub members: Members,
}

#[derive(Debug)]
pub enum Members {
    Classic(Vec<ClassicMember>),
    Managed(Vec<ManagedMember>),
    Tethered(Vec<TetheredMember>),
}

#[derive(Debug)]
pub struct TetheredMember {
    pub id: String,
    pub profile: Profile,
    pub stream: Arc<Stream>,
    pub partitions: Vec<u32>,
}

#[derive(Debug)]
pub struct ClassicMember {
    pub id: String,
    pub profile: Profile,
    pub metadata: Vec<u8>,
    pub assignment: Vec<u8>,
}

#[derive(Debug)]
pub struct ManagedMember {
    pub id: String,
    pub profile: Profile,
    pub rack: Option<String>,
    /// `None` while it has stepped out.
    pub epoch: Option<i32>,
    pub subscription: Subscription,
    pub assigned: Assignment,
    pub target: Assignment,
}

#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum GroupError {
    #[error("a group's name is 1 to {LONGEST_NAME} bytes")]
    BadName,
    #[error("a name is longer than {LONGEST_NAME} bytes")]
    NameTooLong,
    #[error("there is no such group")]
    NotFound,
    #[error("the group uses the other group protocol, which can change only while it is empty")]
    OtherProtocol,
    #[error("the group has Kafka members, and takes others only once they have left")]
    KafkaMembers,
    #[error("the group has MQTT or AMQP members, and takes Kafka clients only once they have left")]
    TetheredMembers,
    #[error("the group has members")]
    NotEmpty,
    #[error("the group has no such member")]
    UnknownMember,
    #[error("another member has taken the instance id")]
    FencedInstance,
    #[error("a member that has not left has the instance id")]
    InstanceInUse,
    #[error("the group is in another generation")]
    WrongGeneration,
    #[error("the member has another epoch, and must give up its partitions and join again")]
    FencedEpoch,
    #[error("the member has another epoch")]
    StaleEpoch,
    #[error("a member of this group must know of member epochs")]
    EpochsUnknown,
    #[error("the group is rebalancing")]
    Rebalancing,
    #[error("the member has no protocol in common with the group")]
    NoCommonProtocol,
    #[error("a session's timeout is from 6 seconds to 30 minutes")]
    BadSessionTimeout,
    #[error("the pattern is not valid: {0}")]
    BadPattern(String),
    #[error("there is no such stream or partition")]
    NoSuchPartition,
    #[error("the offset's metadata is too long")]
    MetadataTooLong,
    #[error("a member of the group reads the stream")]
    Subscribed,
    #[error("{0}")]
    Full(&'static str),
    #[error(transparent)]
    Transaction(#[from] TxnError),
    #[error("the broker is starting, or its disk is failing")]
    Unavailable,
    #[error("the access list does not allow it")]
    Denied,
}

pub(super) fn check_names<'a>(
    names: impl IntoIterator<Item = &'a String>,
) -> Result<(), GroupError> {
    let fit = names.into_iter().all(|name| name.len() <= LONGEST_NAME);
    if fit { Ok(()) } else { Err(GroupError::NameTooLong) }
}
