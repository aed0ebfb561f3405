//! Reading records from bytes that are still arriving.
//!
//! Unlike a scan it does not wait for a batch's trailer. The connection has vouched for the bytes and their order.

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::keys::KeyRing;
use crate::layout::{RecordHeader, SEGMENT_HEADER_LEN};
use crate::log::Placed;
use crate::pieces::Pieces;
use crate::position::{Epoch, Position};
use crate::scan::ScannedRecord;

/// Part of a [`crate::Mirror`] as it was at one moment.
pub struct Excerpt {
    pieces: Pieces,
    position: Position,
    end: Position,
    epoch: Epoch,
}

/// A record with its metadata decrypted.
pub(crate) struct Opened {
    pub header: RecordHeader,
    pub metadata: Vec<u8>,
    pub placed: Placed,
}

impl Excerpt {
    pub(crate) fn new(pieces: Pieces, position: Position, end: Position, epoch: Epoch) -> Self {
        Self { pieces, position, end, epoch }
    }

    /// All records before this have been read.
    pub fn position(&self) -> Position {
        self.position
    }

    /// `None` at the end, where part of a record may be left.
    pub fn next_record<B: DeserializeOwned>(&mut self, keys: &KeyRing) -> Option<ScannedRecord<B>> {
        self.open_next(keys).map(|record| ScannedRecord::decode(&record.metadata, record.placed))
    }

    pub(crate) fn open_next(&mut self, keys: &KeyRing) -> Option<Opened> {
        let (start, bytes) = loop {
            let start = self.position.max(self.position.segment().start() + SEGMENT_HEADER_LEN);
            let bytes = self.pieces.read(start, RecordHeader::LEN);
            if RecordHeader::begins_with(*bytes.first()?) {
                break (start, bytes);
            }
            // What follows the last record is padding and a trailer, and a bucket's segment is one batch.
            self.position = start.segment().next().start();
        };
        let header = RecordHeader::decode(bytes.first_chunk()?).expect("its first byte was checked");
        let placed = Some(header.place(start)).filter(|placed| placed.end <= self.end)?;
        let sealed = self.pieces.read(start + RecordHeader::LEN, header.sealed_len as usize);
        let key = keys.key(self.epoch).expect("the key ring has the leader's epoch");
        let metadata = header.open(key, &sealed).expect("the leader sealed what it has sent");
        self.position = placed.end;
        Some(Opened { header, metadata, placed })
    }

    pub(crate) fn payload(&self, record: &Opened) -> Bytes {
        self.pieces.read(record.placed.payload, record.header.payload_len as usize)
    }
}
