//! Reading a segment back after a restart, and telling a torn tail from corruption.
//!
//! A batch counts only if it authenticates. Each says how far the log was durable when it was written, so a crash can
//! explain a torn or missing batch only beyond all those positions. Anything else is corruption.

use aws_lc_rs::aead::LessSafeKey;
use serde::de::DeserializeOwned;

use crate::aligned::BLOCK_LEN;
use crate::frame::FrameRef;
use crate::keys::{KeyRing, TAG_LEN};
use crate::layout::{RecordHeader, SEGMENT_HEADER_LEN, SEGMENT_MAGIC, Trailer, UnknownVersion};
use crate::log::Placed;
use crate::position::{Epoch, Position, SegmentNo};
use crate::tail::SegmentKind;

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(transparent)]
    Version(#[from] UnknownVersion),
    #[error("the log is damaged at position {damaged}, although it was durable up to {synced}")]
    Corrupt { damaged: Position, synced: Position },
}

/// A record of an intact batch.
pub struct ScannedRecord<B> {
    pub body: B,
    /// Positioned relative to `placed.payload`, as they were when the record was appended.
    pub frames: Vec<FrameRef>,
    pub placed: Placed,
}

impl<B: DeserializeOwned> ScannedRecord<B> {
    pub(crate) fn decode(metadata: &[u8], placed: Placed) -> Self {
        let (frames, body) = postcard::from_bytes(metadata).expect("authentic metadata of this format version parses");
        Self { body, frames, placed }
    }
}

/// Walks the batches of one segment.
pub struct SegmentScan<'a> {
    bytes: &'a [u8],
    keys: &'a KeyRing,
    key: &'a LessSafeKey,
    kind: SegmentKind,
    segment: SegmentNo,
    /// The start of the next batch: in the next segment, once this one has ended.
    position: Position,
}

impl<'a> SegmentScan<'a> {
    /// Scans `bytes`, the segment that holds `from`, from that batch boundary on.
    pub fn new(
        kind: SegmentKind,
        bytes: &'a [u8],
        from: Position,
        keys: &'a KeyRing,
        epoch: Epoch,
    ) -> Result<Self, ScanError> {
        let segment = from.segment();
        if let Some(version) = bytes.strip_prefix(SEGMENT_MAGIC).and_then(<[u8]>::first_chunk) {
            UnknownVersion::check(u32::from_le_bytes(*version), || format!("log segment {}", segment.0))?;
        }
        let key = keys.key(epoch).expect("the key ring has every epoch");
        Ok(Self { bytes, keys, key, kind, segment, position: from })
    }

    /// The end of the intact batches so far.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The records of the next batch, or `None` if there is no intact one.
    pub fn next_batch<B: DeserializeOwned>(&mut self) -> Option<Vec<ScannedRecord<B>>> {
        if self.position.segment() != self.segment {
            return None;
        }
        let mut offset = (self.position.offset() as usize).max(SEGMENT_HEADER_LEN);
        let (mut records, mut tags) = (Vec::new(), Vec::new());
        while let Some(header) = RecordHeader::decode(self.bytes.get(offset..)?.first_chunk()?) {
            let record = self.record(&header, offset, &mut tags)?;
            offset = record.placed.end.offset() as usize;
            records.push(record);
        }
        let offset = Trailer::offset_after(offset);
        let trailer = self.trailer(offset)?;
        if !trailer.covers(self.key, &tags) {
            return None;
        }
        self.position = if trailer.ends_segment { self.segment.next().start() } else { self.at(offset + Trailer::LEN) };
        Some(records)
    }

    /// Fails if this segment proves that the log was durable beyond `end`, where the intact batches stop.
    pub fn check_ends_at(&self, end: Position) -> Result<(), ScanError> {
        let synced = (BLOCK_LEN - Trailer::LEN..self.bytes.len())
            .step_by(BLOCK_LEN)
            .rev()
            .find_map(|offset| self.trailer(offset))
            .map(|trailer| trailer.synced);
        match synced {
            Some(synced) if synced > end => Err(ScanError::Corrupt { damaged: end, synced }),
            _ => Ok(()),
        }
    }

    fn record<B: DeserializeOwned>(
        &self,
        header: &RecordHeader,
        offset: usize,
        tags: &mut Vec<u8>,
    ) -> Option<ScannedRecord<B>> {
        let sealed = self.bytes.get(offset + RecordHeader::LEN..)?.get(..header.sealed_len as usize)?;
        tags.extend_from_slice(sealed.last_chunk::<TAG_LEN>()?);
        let record = ScannedRecord::decode(&header.open(self.key, sealed)?, header.place(self.at(offset)));

        let payload_start = record.placed.payload.since(self.segment.start()) as usize;
        let payload = self.bytes.get(payload_start..)?.get(..header.payload_len as usize)?;
        // An object cannot be torn, so a damaged frame in one is no reason to drop the batch: only its reads fail.
        for frame in record.frames.iter().filter(|_| self.kind == SegmentKind::File) {
            frame.decrypt(self.keys, payload.get(frame.position.0 as usize..)?.get(..frame.stored_len())?)?;
        }
        Some(record)
    }

    fn trailer(&self, offset: usize) -> Option<Trailer> {
        Trailer::open(self.key, self.bytes.get(offset..)?.first_chunk()?, self.at(offset))
    }

    fn at(&self, offset: usize) -> Position {
        self.segment.start() + offset
    }
}
