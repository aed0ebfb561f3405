//! File data: which frames hold which bytes. A write never reads data; it only trims the extents that it covers.

use std::ops::{ControlFlow, Range};

use smallvec::SmallVec;
use zf_log::{Effect, FrameRef};

use crate::access::Credentials;
use crate::attrs::{Attrs, InodeId, Kind, Stat};
use crate::change::{Edit, frame_ends};
use crate::error::{Errno, Result, require};
use crate::pages::{Extent, Extents};
use crate::txn::Txn;

pub(super) const MAX_FILE_LEN: u64 = i64::MAX as u64;
/// The most extents that one record takes out of a hole. The rest are swept as a chore.
const PUNCH_STEP: usize = 1024;

/// The most pieces that one read yields, so that a file of tiny extents costs bounded time and memory at a go.
const MOST_PIECES: usize = 4096;
const LONGEST_RUN: u64 = 64 << 20;

/// Part of the answer to a read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Zeroes(usize),
    /// A range of the frame's data.
    Data(FrameRef, Range<usize>),
}

impl Piece {
    pub fn byte_count(&self) -> usize {
        match self {
            Self::Zeroes(len) => *len,
            Self::Data(_, range) => range.len(),
        }
    }
}

/// What fallocate is to do with a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub zero: bool,
    pub keep_size: bool,
}

/// An extent with its place in the file.
#[derive(Clone, Copy)]
struct Mapped {
    end: u64,
    extent: Extent,
}

impl Mapped {
    fn start(&self) -> u64 {
        self.end - u64::from(self.extent.len)
    }

    /// The part within `range`, if there is one.
    fn clip(&self, range: Range<u64>) -> Option<Self> {
        let (start, end) = (self.start().max(range.start), self.end.min(range.end));
        (start < end).then(|| {
            let skip = self.extent.skip + (start - self.start()) as u16;
            Self { end, extent: Extent { skip, len: (end - start) as u16, ..self.extent } }
        })
    }
}

fn file_range(offset: u64, len: u64) -> Result<Range<u64>> {
    let end = offset.checked_add(len).ok_or(Errno::INVAL)?;
    require(end <= MAX_FILE_LEN, Errno::FBIG)?;
    Ok(offset..end)
}

impl Txn<'_> {
    /// Replaces `pieces` with the file's bytes from `offset` on, and returns whether they are all that was asked
    /// for. Frames never change, so the pieces stay a true picture of this moment while they are fetched.
    pub fn read(&mut self, ino: InodeId, offset: u64, count: u32, pieces: &mut Vec<Piece>) -> Result<bool> {
        pieces.clear();
        let file = self.file(ino)?;
        let end = offset.saturating_add(count.into()).min(file.attrs.size);
        let (swept_start, swept_end) = file.attrs.sweep.unwrap_or((u64::MAX, u64::MAX));
        let mut at = offset;
        for range in [offset..end.min(swept_start), offset.max(swept_end)..end] {
            self.overlapping(ino, range.clone(), |mapped| {
                let part = mapped.clip(range.clone()).expect("it overlaps");
                if part.start() > at {
                    pieces.push(Piece::Zeroes((part.start() - at) as usize));
                }
                let Extent { frame, skip, len } = part.extent;
                pieces.push(Piece::Data(frame, usize::from(skip)..usize::from(skip + len)));
                at = part.end;
                if pieces.len() < MOST_PIECES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            if pieces.len() >= MOST_PIECES {
                return Ok(false);
            }
        }
        if at < end {
            pieces.push(Piece::Zeroes((end - at) as usize));
        }
        Ok(true)
    }

    /// The first offset from `offset` on that is not in a hole, or `u64::MAX`.
    pub fn next_data(&mut self, ino: InodeId, offset: u64) -> Result<u64> {
        self.file(ino)?;
        let (first, mut found) = (offset.saturating_add(1), u64::MAX);
        self.shard(ino)?.scan::<Extents>(ino, &first..=&first, |&end, &extent| {
            found = Mapped { end, extent }.start().max(offset);
            ControlFlow::Break(())
        })?;
        Ok(found)
    }

    /// The first bytes from `offset` on that are not in a hole, or else an empty range at the end of the file. More data
    /// may follow at once, since the cost is bounded.
    pub fn run_of_data(&mut self, ino: InodeId, offset: u64) -> Result<Range<u64>> {
        let file = self.file(ino)?;
        self.await_sweep(&file)?;
        let start = self.next_data(ino, offset)?.min(file.attrs.size);
        let (mut end, mut extents) = (start, 0);
        self.overlapping(ino, start..(start + LONGEST_RUN).min(file.attrs.size), |mapped| {
            if mapped.start() > end || extents == MOST_PIECES {
                return ControlFlow::Break(());
            }
            (end, extents) = (mapped.end, extents + 1);
            ControlFlow::Continue(())
        })?;
        Ok(start..end)
    }

    /// Writes `frames`, which must be those of the mutation's payload. Returns their length.
    pub fn write(&mut self, who: &Credentials, ino: InodeId, offset: u64, frames: &[FrameRef]) -> Result<u32> {
        let file = self.file(ino)?;
        let len: u32 = frames.iter().map(|frame| u32::from(frame.plain_len())).sum();
        let range = file_range(offset, len.into())?;
        if len == 0 {
            return Ok(0);
        }
        self.await_sweep(&file)?;

        let mut attrs = file.attrs;
        self.change(ino, Edit::PutFrames { offset });
        let (freed, _) = match offset < attrs.size {
            true => self.unmap(ino, range.clone(), frame_ends(offset, frames), usize::MAX)?,
            false => (0, range.end),
        };
        (self.growth, self.freed) = (u64::from(len) - freed, freed);
        attrs.allocated += self.growth;
        attrs.size = attrs.size.max(range.end);
        attrs.touch(self.now());
        who.drop_privileges_on_write(&mut attrs);
        self.change(ino, Edit::SetAttrs(attrs));
        Ok(len)
    }

    /// Puts `frames` in the place of `old`, the same bytes as a read at `offset` found them. The file stays as it is
    /// for clients. Fails with EAGAIN if any of those bytes has been written or removed since: the client wins.
    pub fn relocate(
        &mut self,
        ino: InodeId,
        offset: u64,
        old: &[Piece],
        frames: &[FrameRef],
        effect: Effect,
    ) -> Result<()> {
        let len: u32 = frames.iter().map(|frame| u32::from(frame.plain_len())).sum();
        let mut current = Vec::with_capacity(old.len());
        self.read(ino, offset, len, &mut current)?;
        require(current == old && self.inode(ino)?.attrs.sweep.is_none(), Errno::AGAIN)?;

        self.effect = effect;
        self.change(ino, Edit::PutFrames { offset });
        let (freed, _) = self.unmap(ino, offset..offset + u64::from(len), frame_ends(offset, frames), usize::MAX)?;
        assert_eq!(freed, u64::from(len), "only data is moved, never a hole");
        Ok(())
    }

    /// A log never overwrites in place, so nothing can be reserved: allocating only checks the quota and sets the size.
    pub fn fallocate(&mut self, who: &Credentials, ino: InodeId, offset: u64, len: u64, how: Allocation) -> Result<()> {
        let file = self.file(ino)?;
        require(len > 0, Errno::INVAL)?;
        let range = file_range(offset, len)?;
        self.await_sweep(&file)?;

        let mut attrs = file.attrs;
        if !how.keep_size {
            // However the file's data lies, at least this much of the range is not backed yet.
            let unbacked = len.saturating_sub(attrs.allocated).max(range.end.saturating_sub(attrs.size.max(offset)));
            self.growth = unbacked;
        }
        if how.zero {
            self.effect = Effect::Shrinks;
            self.punch(ino, &mut attrs, range.clone())?;
        }
        if !how.keep_size {
            attrs.size = attrs.size.max(range.end);
        }
        attrs.touch(self.now());
        who.drop_privileges_on_write(&mut attrs);
        self.update(&file, Some(attrs));
        Ok(())
    }

    /// Makes `range` a hole, and notes that in `attrs`, which the caller stores.
    pub(crate) fn punch(&mut self, ino: InodeId, attrs: &mut Attrs, range: Range<u64>) -> Result<()> {
        let (freed, reached) = self.unmap(ino, range.clone(), std::iter::empty(), PUNCH_STEP)?;
        self.freed += freed;
        // When everything goes, the count is 0 at once, and later steps of the sweep leave it there.
        let everything = range.start == 0 && range.end >= attrs.size;
        attrs.allocated = if everything { 0 } else { attrs.allocated.saturating_sub(freed) };
        attrs.sweep = (reached < range.end).then_some((reached, range.end));
        Ok(())
    }

    fn file(&mut self, ino: InodeId) -> Result<Stat> {
        let stat = self.stat(ino)?;
        require(!stat.attrs.is_dir(), Errno::ISDIR)?;
        require(stat.attrs.kind == Kind::File, Errno::INVAL)?;
        Ok(stat)
    }

    fn overlapping(
        &mut self,
        ino: InodeId,
        range: Range<u64>,
        mut visit: impl FnMut(Mapped) -> ControlFlow<()>,
    ) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        self.shard(ino)?.scan::<Extents>(ino, &(range.start + 1)..=&range.end, |&end, &extent| {
            let mapped = Mapped { end, extent };
            let more = mapped.start() < range.end && visit(mapped).is_continue() && end < range.end;
            if more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    }

    /// Takes `range` out of up to `limit` extents. `new_keys` are those that the record puts within the range.
    /// Returns the bytes freed, and the offset up to which the range is clear.
    fn unmap(
        &mut self,
        ino: InodeId,
        range: Range<u64>,
        new_keys: impl Iterator<Item = u64>,
        limit: usize,
    ) -> Result<(u64, u64)> {
        let mut new_keys = new_keys.peekable();
        let mut remainders: SmallVec<Mapped, 2> = SmallVec::new();
        // Runs of old keys with no new key among them.
        let mut removals: SmallVec<(u64, u64), 4> = SmallVec::new();
        let (mut freed, mut visited, mut reached, mut in_run) = (0, 0, range.end, false);
        self.overlapping(ino, range.clone(), |old| {
            freed += old.clip(range.clone()).map_or(0, |part| u64::from(part.extent.len));
            remainders.extend([old.clip(0..range.start), old.clip(range.end..u64::MAX)].into_iter().flatten());
            while new_keys.next_if(|&key| key < old.end).is_some() {
                in_run = false;
            }
            if old.end <= range.end && new_keys.peek() != Some(&old.end) {
                match removals.last_mut() {
                    Some((_, last)) if in_run => *last = old.end,
                    _ => removals.push((old.end, old.end)),
                }
                in_run = true;
            }
            visited += 1;
            if visited < limit {
                return ControlFlow::Continue(());
            }
            reached = old.end.min(range.end);
            ControlFlow::Break(())
        })?;
        for Mapped { end, extent } in remainders {
            self.change(ino, Edit::PutExtent { end, extent });
        }
        for (first, last) in removals {
            self.change(ino, Edit::RemoveExtents { first, last });
        }
        Ok((freed, reached))
    }
}
