//! Buffers that direct I/O accepts.

use bytes::{Buf, Bytes, BytesMut};

/// The unit of disk writes, and the alignment of their offsets and memory.
pub const BLOCK_LEN: usize = 4096;

/// An empty buffer that starts on a block boundary and holds `capacity` bytes without moving.
pub fn aligned_buffer(capacity: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(capacity + BLOCK_LEN);
    let lead = buffer.as_ptr().align_offset(BLOCK_LEN);
    buffer.resize(lead, 0);
    buffer.advance(lead);
    buffer
}

/// Whatever `fill` appends to a vector, as whole aligned blocks. It may append up to `capacity` bytes.
pub(crate) fn aligned_blocks(capacity: usize, fill: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut buffer: Vec<u8> = Vec::with_capacity(capacity.next_multiple_of(BLOCK_LEN) + BLOCK_LEN);
    let lead = buffer.as_ptr().align_offset(BLOCK_LEN);
    buffer.resize(lead, 0);
    fill(&mut buffer);
    buffer.resize(lead + (buffer.len() - lead).next_multiple_of(BLOCK_LEN), 0);
    let mut blocks = Bytes::from(buffer);
    blocks.advance(lead);
    assert!(blocks.as_ptr().align_offset(BLOCK_LEN) == 0, "the buffer outgrew its capacity and moved");
    blocks
}
