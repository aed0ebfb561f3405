//! The protobuf messages. Fields that we never fill are left out, and `()` is every empty message.

use std::time::SystemTime;

use prost::Message;
use zf_store::Snapshot;

/// Asks about a checkpoint by its name, or removes a directory by its path.
#[derive(Clone, PartialEq, Message)]
pub struct Named {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct CreateDirectory {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(uint32, tag = "2")]
    pub mode: u32,
    #[prost(uint32, tag = "3")]
    pub uid: u32,
    #[prost(uint32, tag = "4")]
    pub gid: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Created {
    #[prost(bool, tag = "1")]
    pub is_new: bool,
}

/// To a reader of one checkpoint, a list of one is the same bytes.
#[derive(Clone, PartialEq, Message)]
pub struct Checkpoints {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Checkpoint>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Checkpoint {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, tag = "3")]
    pub created_at: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct StreamStats {
    #[prost(uint32, tag = "1")]
    pub interval_ms: u32,
}

#[derive(Clone, PartialEq, Message)]
#[rustfmt::skip]
pub struct Stats {
    #[prost(message, tag = "1")] pub timestamp: Option<Timestamp>,
    #[prost(uint64, tag = "2")] pub files_created: u64,
    #[prost(uint64, tag = "3")] pub files_deleted: u64,
    #[prost(uint64, tag = "4")] pub files_renamed: u64,
    #[prost(uint64, tag = "5")] pub directories_created: u64,
    #[prost(uint64, tag = "6")] pub directories_deleted: u64,
    #[prost(uint64, tag = "7")] pub directories_renamed: u64,
    #[prost(uint64, tag = "8")] pub links_created: u64,
    #[prost(uint64, tag = "9")] pub links_deleted: u64,
    #[prost(uint64, tag = "10")] pub links_renamed: u64,
    #[prost(uint64, tag = "11")] pub read_operations: u64,
    #[prost(uint64, tag = "12")] pub write_operations: u64,
    #[prost(uint64, tag = "13")] pub bytes_read: u64,
    #[prost(uint64, tag = "14")] pub bytes_written: u64,
    #[prost(uint64, tag = "18")] pub gc_runs: u64,
    #[prost(uint64, tag = "19")] pub total_operations: u64,
    #[prost(uint64, tag = "20")] pub used_bytes: u64,
    #[prost(uint64, tag = "21")] pub used_inodes: u64,
    #[prost(uint64, tag = "22")] pub max_bytes: u64,
    #[prost(message, tag = "28")] pub segment_gc: Option<SegmentGc>,
}

#[derive(Clone, PartialEq, Message)]
#[rustfmt::skip]
pub struct SegmentGc {
    #[prost(bool, tag = "1")] pub has_run: bool,
    #[prost(uint64, tag = "3")] pub appended_bytes: u64,
    #[prost(uint64, tag = "4")] pub live_bytes: u64,
    #[prost(uint64, tag = "5")] pub reclaimable_bytes: u64,
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { seconds: since.as_secs() as i64, nanos: since.subsec_nanos() as i32 }
    }
}

impl FromIterator<Snapshot> for Checkpoints {
    fn from_iter<I: IntoIterator<Item = Snapshot>>(snapshots: I) -> Self {
        let describe =
            |Snapshot { id, name, created }| Checkpoint { id: id.to_string(), name, created_at: Some(created.into()) };
        Self { all: snapshots.into_iter().map(describe).collect() }
    }
}
