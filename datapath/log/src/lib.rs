//! The log: one ordered stream in which every mutation is one record.
//!
//! A [`Sealer`] turns file data into frames and metadata into a record, outside any shared lock. [`Log::append`]
//! gives the record its [`Position`]. Whoever drives storage takes [`Batch`]es and reports them stored, which moves
//! the [`Gate`]. After a restart, [`SegmentScan`] reads the records back. In a pair the same bytes also
//! cross a [`Channel`] to the standby's [`Mirror`], and may go into a [`Journal`] on each node. Nothing here does I/O.

mod aligned;
mod bell;
mod channel;
mod checks;
mod compress;
mod encode;
mod excerpt;
mod frame;
mod gate;
mod journal;
mod keys;
mod latency;
mod layout;
mod log;
mod mirror;
mod pieces;
mod position;
mod scan;
mod seal;
mod storage;
mod tail;
mod window;

pub use aligned::{BLOCK_LEN, aligned_buffer};
pub use bell::{Bell, Rings};
pub use channel::{Channel, ChannelError, Inbound, Outbound, Side};
pub use checks::{Check, CheckNo, Denials, Finding, Leave};
pub use compress::Compression;
pub use encode::{DecodeError, encode_into};
pub use excerpt::Excerpt;
pub use frame::{DamagedFrame, FRAME_LEN, FrameRef, Opener, Payload, Run};
pub use gate::{Authority, Claim, Commit, Gate, Need};
pub use journal::{Entry, JOURNAL_MAGIC, Journal, JournalId, Journalable, Journaled, journal_header, scan_journal};
pub use keys::{KeyRing, MasterKey, Purpose, Salt, Signature};
pub use latency::Latencies;
pub use layout::{FORMAT_VERSION, UnknownVersion};
pub use log::{Batch, Effect, Log, LogOptions, Placed, REMOVAL_SPACE, Refusal, Traffic};
pub use mirror::{Accepted, Feed, Label, Mirror, MirrorError, MirrorProgress};
pub use position::{Epoch, Position, SEGMENT_LEN, SegmentNo};
pub use scan::{ScanError, ScannedRecord, SegmentScan};
pub use seal::{Record, Sealer};
pub use storage::{Reach, ReadPin, Readers, Remote, Span, Storage, Urgency};
pub use tail::SegmentKind;
